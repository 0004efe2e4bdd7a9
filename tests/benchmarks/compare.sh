#!/usr/bin/env bash
# usage: compare.sh program [workload...]
# Runs every peer and then `program`, which is bench.cpp already built, and prints their rows as one CSV. Each row of
# costate also says how many times as fast it is as the fastest peer on that workload.
set -euo pipefail
export LC_ALL=C

{
  "$(dirname "$0")/peers/run" "${@:2}"
  "$1" "${@:2}"
} | awk -F, '
  NR == 1 { print $0 ",solves,fastest_peer,times_as_fast" }
  $1 == "workload" { next }
  $2 == "costate" { printf "%s,%s,%.2f\n", $0, fastest[$1], seconds[$1] / $4 }
  $2 != "costate" {
    if (!fastest[$1] || $4 < seconds[$1]) { fastest[$1] = $2; seconds[$1] = $4 }
    print $0 ",,,"
  }
  { fflush() }'
