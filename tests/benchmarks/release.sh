#!/usr/bin/env bash
# usage: release.sh released_program current_program [word...]
# Runs two builds of everyday.cpp on the cases whose names contain one of the words, or on all, and prints CSV. The builds
# take turns, and the least time of each counts. A build that fails or runs out of time leaves its columns empty.
set -euo pipefail
export LC_ALL=C

declare -A programs=([released]=$1 [current]=$2)
rounds=3
seconds_allowed=20

all=$("${programs[current]}")
for word in "${@:3}"; do
  if [[ $all != *"$word"* ]]; then
    echo "run: no case has '$word' in its name; there are: ${all//$'\n'/ }" >&2
    exit 2
  fi
done
mapfile -t cases < <(grep -F -f <(printf '%s\n' "${@:3}") <<<"$all")

# usage: measure case
# Prints a line for each run: the name of the build, and the program's output.
measure() {
  local round build output builds=(released current) start=$SECONDS
  # Further rounds would add little to a case that takes seconds.
  for ((round = 0; round < rounds && SECONDS - start < 3; ++round)); do
    for build in "${builds[@]}"; do
      if output=$(timeout "$seconds_allowed" "${programs[$build]}" "$1"); then
        echo "$build $output"
      elif (($? == 124)); then
        echo "# $1: the $build build was stopped after $seconds_allowed s" >&2
      fi
    done
  done
}

status=0
echo case,release_seconds,seconds,times_as_fast,relative_difference,release_first_call_seconds,first_call_seconds
for name in "${cases[@]}"; do
  measure "$name" | awk -v name="$name" '
    function shown(format, value) { return value ? sprintf(format, value) : "" }
    !warm[$1] || $2 < warm[$1] { warm[$1] = $2 }
    !first[$1] || $3 < first[$1] { first[$1] = $3 }
    { for (i = 4; i <= NF; ++i) entry[$1, i] = $i; fields = NF }
    END {
      if (warm["released"] && warm["current"]) {
        for (i = 4; i <= fields; ++i) {
          distance += (entry["current", i] - entry["released", i]) ^ 2
          size += entry["released", i] ^ 2
        }
        ratio = warm["released"] / warm["current"]
        difference = sprintf("%.1e", sqrt(distance / size))
      }
      printf "%s,%s,%s,%s,%s,%s,%s\n", name, shown("%.3e", warm["released"]), shown("%.3e", warm["current"]),
        shown("%.2f", ratio), difference, shown("%.2e", first["released"]), shown("%.2e", first["current"])
      exit !warm["current"]
    }' || status=1
done
exit "$status"
