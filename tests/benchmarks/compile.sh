#!/usr/bin/env bash
# usage: compile.sh library [include folder of another checkout]
# Times how long the README's program takes to compile and link at -O2, in each form, and prints CSV. `library` is
# costate::compiled, already built. The forms take turns, and the least processor time of each counts.
set -euo pipefail
export LC_ALL=C

library=$1
root=$(cd "$(dirname "$0")/../.." && pwd)
rounds=3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

awk '/^```$/ && inside { exit } inside; /^```cpp/ { inside = 1 }' "$root/README.md" >"$scratch/readme.cpp"
read -ra eigen < <(pkg-config --cflags eigen3)

# usage: measure form flag...
measure() {
  local TIMEFORMAT="$1 %U %S"
  { time "${CXX:-g++}" -std=c++20 -O2 "${eigen[@]}" "$scratch/readme.cpp" "${@:2}" -o "$scratch/readme" 2>&3; } 3>&2 2>>"$scratch/times"
  "$scratch/readme" >/dev/null
}

for ((round = 0; round < rounds; ++round)); do
  if (($# > 1)); then measure other -I"$2"; fi
  measure header_only -I"$root/include"
  measure compiled -I"$root/include" -DCOSTATE_COMPILED "$library"
done

# The ratio is to the first row.
echo form,seconds,ratio
awk '!($1 in best) { forms[++count] = $1; best[$1] = $2 + $3 }
     $2 + $3 < best[$1] { best[$1] = $2 + $3 }
     END { for (i = 1; i <= count; ++i) printf "%s,%.2f,%.3f\n", forms[i], best[forms[i]], best[forms[i]] / best[forms[1]] }' \
  "$scratch/times"
