# docs/development.md says what each target needs.

GOLANGCI_LINT_VERSION := v2.15.0
GREMLINS_VERSION := v0.6.0
APIDIFF_VERSION := v0.0.0-20261121134650-e1094eeca1b5

TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/pawl/bin
GOLANGCI_LINT := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
export GREMLINS := $(TOOLS)/gremlins-$(GREMLINS_VERSION)/gremlins
export APIDIFF := $(TOOLS)/apidiff-$(APIDIFF_VERSION)/apidiff

NESTED := classify/sdktest tools/bench

# The packages that keep the promises: delivery, positions, the stream with its shells, and the cores of both sources.
PACKAGES := internal/delivery/... internal/positions/... internal/stream/... pipeline checkpoint \
	internal/tail pipeline/pgsource/internal/merge pipeline/pgsource/internal/notice

.PHONY: test test-nested test-newest e2e chaos chaos-short sim mutants mutation bench bench-kcat bench-mirror bench-cdc bench-streams chaos-cdc build lint api api-record dist check-install

test:
	go test -race ./...

test-nested:
	for module in $(NESTED); do go test -C $$module ./... || exit; done

test-newest:
	tools/scripts/test-newest-clients.sh

e2e:
	go test -race -tags e2e -count=1 -skip EachTopicEndsUp -p 1 -timeout 20m ./internal/testsupport/pgtest ./e2e/postgres ./examples/outbox ./examples/manual ./e2e/kafka ./e2e/connect ./e2e/compat ./e2e/cdc ./e2e/monitoring
	go test -tags e2e -count=1 -parallel 3 -run EachTopicEndsUp ./e2e/cdc # pawl runs as a process, so -race would only slow the test

# For instance: make chaos CHAOS='-seed 7 -pipeline relay'
chaos:
	go test -tags e2e -count=1 -v -timeout 40m ./e2e/chaos -records 100000000 -faults 1000 -duration 15m $(CHAOS)

chaos-cdc:
	go test -tags e2e -count=1 -v -timeout 30m -run 'Chaos|EachTopic' ./e2e/cdc -rounds 4 -brokers 3 $(CHAOS)

chaos-short:
	go test -tags e2e -count=1 -v ./e2e/chaos $(CHAOS)

# For instance: make sim SIM='-seed 553 -schedules 1'
sim:
	GOGC=800 go test -count=1 -v -timeout 0 -run Schedules ./internal/testsupport/sim -schedules 1000000 $(SIM)

mutants:
	go run ./tools/mutants

# For instance: make mutation PACKAGES=internal/delivery/ledger
mutation: $(GREMLINS)
	tools/scripts/mutation/run.sh $(PACKAGES)

bench:
	go run -C tools/bench .

bench-kcat:
	go run -C tools/bench ./kcat

bench-mirror:
	go run -C tools/bench ./mirror
	go run -C tools/bench ./mirror -features

# These two need Linux.
bench-cdc:
	go test -tags e2e -run '^$$' -bench . -benchtime 1x -timeout 30m ./e2e/cdc

bench-streams:
	go test -tags e2e -run '^$$' -bench . -benchtime 1x -timeout 30m ./e2e/scale

build:
	go build ./...
	go vet -tags e2e ./...
	for module in $(NESTED); do go vet -C $$module ./... || exit; done

lint: $(GOLANGCI_LINT)
	for module in . $(NESTED); do (cd $$module && $(GOLANGCI_LINT) run ./...) || exit; done

api: $(APIDIFF)
	tools/scripts/api.sh check

api-record:
	tools/scripts/api.sh record

dist:
	tools/scripts/dist.sh

check-install: dist
	tools/scripts/check-install.sh

$(GOLANGCI_LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

$(APIDIFF):
	GOBIN=$(@D) go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)

$(GREMLINS):
	GOBIN=$(@D) go install github.com/go-gremlins/gremlins/cmd/gremlins@$(GREMLINS_VERSION)
