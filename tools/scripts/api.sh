#!/usr/bin/env bash
# api.sh record writes api.txt. api.sh check fails if api.txt is out of date, or if a name
# that the manual of a commit in tools/scripts/releases shows has changed, and CHANGELOG.md does not say so.
set -euo pipefail
cd "$(dirname "$0")/../.."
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
  echo "api.txt is out of date. If you mean these changes, run: make api-record" >&2
  exit 1
}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$APIDIFF" -m -w "$work/now" "$module"
for commit in $(<tools/scripts/releases); do
  mkdir "$work/$commit"
  git archive "$commit" | tar -x -C "$work/$commit"
  (cd "$work/$commit" && "$APIDIFF" -m -w "$work/then" "$module")
  "$APIDIFF" -m -incompatible "$work/then" "$work/now" >"$work/breaks" 2>"$work/log" || {
    cat "$work/log" >&2
    exit 1
  }
  go run ./tools/breaks "$commit" "$work/$commit" <"$work/breaks"
done
echo "api: every change to what a manual has shown is in the changelog"
