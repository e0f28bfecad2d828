#!/usr/bin/env bash
# Installs pawl as a user would, outside the checkout, and runs it: from dist/, and by
# the README's own commands from a git URL. Run `make dist` first.
set -euo pipefail
cd "$(dirname "$0")/../.."
repo=$PWD
module=$(go list -m)
work=$(mktemp -d)
database=$(mktemp -d)
trap 'pg pg_ctl stop -m immediate &>/dev/null || true; chmod -R u+w "$work"; rm -rf "$work" "$database"' EXIT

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

# pg PROGRAM ARGS... runs one of PostgreSQL's programs, which refuse to run as root.
pg() {
  local as=()
  ((EUID != 0)) || as=(runuser -u nobody --)
  (cd "$database" && ${as[@]+"${as[@]}"} env PATH="$postgres_bin:$PATH" PGDATA=data PGHOST="$database" PGUSER=postgres LC_ALL=C "$@")
}
postgres_bin=${PAWL_POSTGRES_BIN:-$(printf '%s\n' /usr/lib/postgresql/*/bin | tail -1)}

# start_postgres runs a server with a table of three rows, on a socket in its own folder.
start_postgres() {
  ((EUID != 0)) || chown nobody "$database"
  pg initdb --username=postgres --auth=trust --encoding=UTF8 --no-sync >/dev/null
  pg pg_ctl start --log=log -o "-c wal_level=logical -c fsync=off -c listen_addresses= -k $database" >/dev/null
  pg psql -qc 'CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1), (2), (3)'
}

# capture runs "pawl cdc" until its snapshot is complete, prints its output, and retires the stream.
capture() {
  local stream=(--postgres "postgres://postgres@/postgres?host=$database" --topic-prefix shop) deadline=$((SECONDS + 120))
  : >cdc.log
  "$GOBIN/pawl" cdc "${stream[@]}" --embedded &>cdc.log &
  until grep -q 'the snapshot is complete' cdc.log || ! kill -0 $! || ((SECONDS > deadline)); do sleep 0.1; done
  kill $! || true
  wait $! || fail "pawl cdc failed: $(<cdc.log)"
  cat cdc.log
  expect '^slot pawl_shop: dropped$' "$GOBIN/pawl" cdc drop "${stream[@]}"
}

# use requires that pawl, installed in GOBIN and required by the module here, works.
use() {
  expect '^pawl version v[0-9]' "$GOBIN/pawl" --version
  expect '0 missing' "$GOBIN/pawl" relay "$repo/examples/orders.jsonl" --topic orders --embedded --verify
  expect '^pawl_shop stopped: 3 records acknowledged' capture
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
example=$(readme go 3)
[[ -n $example && $(<examples/loop/main.go) == *"$example"* ]] || fail "the README's example is not in examples/loop/main.go"

echo "The README's first command delivers the file, and the second time sends nothing."
go build -o "$work/broker" ./tools/broker
git clone -q . "$work/clone"
# With -trimpath the build cache serves every copy of the source, dist/ included.
export CGO_ENABLED=0 GOFLAGS="$(go env GOFLAGS) -trimpath"
first=$(readme sh 1 | grep -v '^make test') # .ci/run has run that
(cd "$work/clone" && expect '0 missing' bash -ec "$first" && expect ' 0 (records|lines)' bash -ec "$first")

start_postgres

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
