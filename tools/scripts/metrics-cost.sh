#!/usr/bin/env bash
# metrics-cost.sh [ROUNDS [RECORDS [ENGINE]]] measures what the histograms, the byte count, the lag and
# their scrapes cost. No option turns them off, so it builds BenchmarkRelay a second time with the
# functions that keep them emptied. The two builds take turns, and it prints each one's median.
set -euo pipefail
cd "$(dirname "$0")/../.."
rounds=${1:-15} records=${2:-1000000} engines=${3:-franz sarama}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

replacements=
for function in ') countTraffic(' '(h \*statusHolder) committed(' '(o \*Output) Report('; do
  file=$(grep -l "^func .*$function" producer/*.go pipeline/*.go)
  copy=$work/${file//\//_}
  [[ -e $copy ]] || { cp "$file" "$copy" && replacements+=",\"$PWD/$file\":\"$copy\""; }
  sed -i.bak "/^func .*$function/s/{\$/{ return/" "$copy"
  ! cmp -s "$copy" "$copy.bak" || { echo "cannot empty $function in $file" >&2 && exit 1; }
done
echo "{\"Replace\":{${replacements#,}}}" >"$work/overlay.json"
go test -tags e2e -c -o "$work/with" ./e2e/monitoring
go test -tags e2e -c -o "$work/without" -overlay "$work/overlay.json" ./e2e/monitoring

# run BUILD ENGINE appends one run's nanoseconds for each record to the build's results.
run() {
  local scrape=100ms
  [[ $1 == with ]] || scrape=0
  "$work/$1" -test.run '^$' -test.bench "Relay/$2" -test.benchtime "${records}x" -scrape "$scrape" |
    awk '/ns\/op/ { print $3 }' >>"$work/$1.$2"
}
quartiles() { sort -n "$1" | awk '{ v[NR] = $1 } END { print v[int((NR + 1) / 2)], v[int((NR + 3) / 4)], v[NR + 1 - int((NR + 3) / 4)] }'; }

for engine in $engines; do
  for ((round = 0; round < rounds; round++)); do
    if ((round % 2)); then builds=(with without); else builds=(without with); fi
    for build in "${builds[@]}"; do run "$build" "$engine"; done
  done
  echo "$engine $(quartiles "$work/with.$engine") $(quartiles "$work/without.$engine")" | awk '{
    printf "%s: %.0f ns a record with (quartiles %.0f to %.0f), %.0f without (%.0f to %.0f): %.1f%% of throughput\n",
      $1, $2, $3, $4, $5, $6, $7, 100 * (1 - $5 / $2) }'
done
