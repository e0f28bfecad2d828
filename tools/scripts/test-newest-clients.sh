#!/usr/bin/env bash
# Runs the sender's suite against the newest sarama and franz-go, which a user's module may
# resolve to. The engines lean on details of both. go.mod is left alone, and any arguments
# go to go test.
set -euo pipefail
cd "$(dirname "$0")/../.."
dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT
cp go.mod go.sum "$dir"
modfile=-modfile=$dir/go.mod

clients=(github.com/IBM/sarama github.com/twmb/franz-go)
go get "$modfile" "${clients[@]/%/@latest}"
go list "$modfile" -mod=mod -m "${clients[@]}"
go test "$modfile" -mod=mod -race -count=1 "$@" ./producer/... ./internal/delivery/... ./mocks ./e2e/sender
