#!/usr/bin/env bash
# Builds the last commit into dist/: the module as a file proxy, and the command for
# each platform in PLATFORMS.
set -euo pipefail
cd "$(dirname "$0")/../.."

module=$(go list -m)
time=$(TZ=UTC git log -1 --date=format-local:%Y-%m-%dT%H:%M:%SZ --format=%cd)
version=$(git describe --tags --exact-match --match 'v[0-9]*' 2>/dev/null ||
  echo "v0.0.0-$(tr -dc 0-9 <<<"$time")-$(git rev-parse HEAD | cut -c1-12)")

rm -rf dist
proxy=dist/proxy/$module/@v
mkdir -p "$proxy"
echo "$version" >"$proxy/list"
printf '{"Version":"%s","Time":"%s"}\n' "$version" "$time" | tee "$proxy/$version.info" >"$proxy/../@latest"
git show HEAD:go.mod >"$proxy/$version.mod"

# A module's zip leaves out nested modules, and its checksum covers no folder entries.
source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
git archive --prefix="$module@$version/" HEAD | tar -x -C "$source"
find "$source/$module@$version" -mindepth 2 -name go.mod | while read -r nested; do rm -rf "$(dirname "$nested")"; done
dist=$PWD/dist
(cd "$source" && zip -qrD "$dist/../$proxy/$version.zip" .)

for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/arm64 darwin/amd64 windows/amd64}; do
  GOOS=${platform%/*} GOARCH=${platform#*/} CGO_ENABLED=0 go build -C "$source/$module@$version" \
    -trimpath -ldflags "-s -w -X main.version=$version" -o "$dist/${platform/\//-}/" ./cmd/pawl
done
echo "dist/ holds $module $version"
