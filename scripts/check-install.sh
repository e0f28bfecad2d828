#!/usr/bin/env bash
# Installs pawl as a user would, outside the checkout, and runs it: from dist/, and by
# the README's own commands from a git URL. Run `make dist` first.
set -euo pipefail
cd "$(dirname "$0")/.."
repo=$PWD
module=$(go list -m)
work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT

fail() {
  echo "check-install: $*" >&2
  exit 1
}

# expect PATTERN COMMAND... requires the command to succeed and to print a match.
expect() {
  local out
  out=$("${@:2}") || fail "${*:2} failed: $out"
  grep -Eq "$1" <<<"$out" || fail "${*:2} did not print '$1': $out"
}

# readme LANGUAGE N prints the README's Nth block of code in that language.
readme() {
  awk -v open="\`\`\`$1" -v n="$2" '$0 == "```" { on = 0 } on; $0 == open { on = ++seen == n }' "$repo/README.md"
}

# use requires that pawl, installed in GOBIN and required by the module here, works.
use() {
  expect '^pawl version v[0-9]' "$GOBIN/pawl" --version
  expect '0 missing' "$GOBIN/pawl" relay "$repo/examples/orders.jsonl" --topic orders --embedded --verify
  go build -o loop .
  expect '^records: 3$' "$work/broker" sh -c './loop apples pears && ./loop apples pears plums'
}

# fresh NAME starts a user's module, with a module cache that has never seen pawl.
fresh() {
  export GOMODCACHE=$work/$1/modules GOBIN=$work/$1/bin
  mkdir -p "$work/$1/app"
  cd "$work/$1/app"
  go mod init example.com/app 2>/dev/null
  cp "$repo/examples/loop/main.go" .
}

echo "The README's example is examples/loop."
example=$(readme go 2)
[[ -n $example && $(<examples/loop/main.go) == *"$example"* ]] || fail "the README's example is not in examples/loop/main.go"

echo "The README's first command delivers the file, and the second time sends nothing."
go build -o "$work/broker" ./tools/broker
git clone -q . "$work/clone"
# With -trimpath the build cache serves every copy of the source, dist/ included.
export CGO_ENABLED=0 GOFLAGS="$(go env GOFLAGS) -trimpath"
first=$(readme sh 1 | grep -v '^make test') # .ci/run has run that
(cd "$work/clone" && expect '0 missing' bash -ec "$first" && expect ' 0 (records|lines)' bash -ec "$first")

# Dependencies come from this machine's cache, where it has them.
GOPROXY=file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)
export GOPROXY

echo "The library and the command install from dist/."
(
  fresh package
  export GOPROXY=file://$repo/dist/proxy,$GOPROXY GONOSUMDB=$module
  version=$(<"$repo/dist/proxy/$module/@v/list")
  { go get "$module@$version" && go mod tidy && go install "$module/cmd/pawl@$version"; } 2>"$work/log" || fail "$(<"$work/log")"
  use
  expect "$version" "$repo/dist/$(go env GOOS)-$(go env GOARCH)/pawl" --version

  echo "producer, checkpoint and pipeline link only sarama, multierr and their dependencies."
  modules() { go list -deps -f '{{with .Module}}{{.Path}}{{end}}' "$@" | sort -u; }
  extra=$(comm -23 <(modules "$module"/{producer,checkpoint,pipeline}) <(modules github.com/IBM/sarama go.uber.org/multierr))
  [[ $extra == "$module" ]] || fail "they also link: $extra"
  ! grep -E 'franz-go|pgx|prometheus|opentelemetry|cobra' go.sum || fail "a user's go.sum has modules that the core does not need"
)

echo "They install from a git URL, by the README's commands."
(
  fresh git
  export GIT_CONFIG_GLOBAL=$work/gitconfig CLONE=$work/clone
  { bash -ec "$(readme sh 2)" && GOPRIVATE=$module go mod tidy; } 2>"$work/log" || fail "$(<"$work/log")"
  use
)
echo "check-install: ok"
