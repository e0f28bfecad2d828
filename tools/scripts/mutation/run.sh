#!/usr/bin/env bash
# run.sh PACKAGE... runs gremlins ($GREMLINS) on each. A package is a folder, and FOLDER/... takes in
# those below it. $TESTS replaces the tests that are listed here, and $MUTATION has more flags for gremlins.
set -euo pipefail
cd "$(dirname "$0")/../../.."

# These are tried on a mutant that its own package's tests let live. The quickest come first.
further_tests() {
  local sim=./internal/testsupport/sim
  case $1 in
  internal/delivery* | producer*) echo $sim ./producer ./producer/franz ./e2e/sender ;;
  internal/positions* | checkpoint*) echo $sim ./checkpoint ./pipeline ;;
  internal/stream* | internal/ordered* | pipeline) echo $sim ./e2e/search ./pipeline ;;
  internal/tail* | pipeline/filesource*) echo ./pipeline/filesource ;;
  pipeline/pgsource*) echo ./pipeline/pgsource ;;
  esac
}

export PAWL_ROOT=$PWD PAWL_GO PAWL_MODULE PAWL_WORK PAWL_PACKAGES PAWL_TESTS
PAWL_GO=$(command -v go)
PAWL_MODULE=$(go list -m)
PAWL_WORK=$(mktemp -d)
trap 'rm -rf "$PAWL_WORK"' EXIT

for pattern in "$@"; do
  pattern=${pattern#./}
  folder=${pattern%/...}
  [[ $pattern == "$folder" ]] && exclude=/ || exclude='^$'
  PAWL_PACKAGES=./$pattern PAWL_TESTS=${TESTS-$(further_tests "$folder")}
  echo "=== $pattern, with its own tests and then: $PAWL_TESTS"
  # The time limits are those of the script named go, so that of gremlins is out of reach.
  # shellcheck disable=SC2086 # one word for each flag
  PATH=$PWD/tools/scripts/mutation:$PATH "$GREMLINS" unleash --invert-logical --timeout-coefficient 1000 --exclude-files "$exclude" ${MUTATION:-} "./$folder"
done
