#!/usr/bin/env bash
# api.sh record writes api.txt. api.sh check fails if api.txt is out of date, or if the
# API is incompatible with that of a commit in scripts/releases.
set -euo pipefail
cd "$(dirname "$0")/.."
module=$(go list -m)

list() {
  # shellcheck disable=SC2046 # one word for each package
  go run ./tools/api $(go list -f '{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}' ./... |
    grep -vE '/(internal|e2e)(/|$)' | sed "s|^$module|.|")
}

if [[ ${1:-} == record ]]; then
  list >api.txt
  exit
fi
list | diff -u api.txt - || {
  echo "api.txt is out of date. Whatever is exported is kept for good; if you mean that, run: make api-record" >&2
  exit 1
}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$APIDIFF" -m -w "$work/now" "$module"
for commit in $(<scripts/releases); do
  mkdir "$work/$commit"
  git archive "$commit" | tar -x -C "$work/$commit"
  (cd "$work/$commit" && "$APIDIFF" -m -w "$work/then" "$module")
  breaks=$("$APIDIFF" -m -incompatible "$work/then" "$work/now" 2>"$work/log") || {
    cat "$work/log" >&2
    exit 1
  }
  # No program can name a type under internal/, so it may move from one such package to another.
  breaks=$(sed -E 's#/internal/[a-z/]+\.#/internal.#g' <<<"$breaks" | sed -E '/: changed from (.*) to \1$/d')
  # Nor can it name, and so compare, the unexported struct that a package's options fill in.
  breaks=$(sed -E '/\.settings: old is comparable, new is not$/d' <<<"$breaks")
  [[ -z $breaks ]] || {
    printf 'The API is incompatible with that of commit %s:\n%s\n' "$commit" "$breaks" >&2
    exit 1
  }
done
echo "api: compatible"
