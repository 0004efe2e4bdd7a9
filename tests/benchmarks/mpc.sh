#!/usr/bin/env bash
# usage: mpc.sh program mpc [compare]
# Runs `program`, which is mpc.cpp already built. With `compare`, the rows of FATROP follow.
set -euo pipefail

"$1"
if [[ ${3:-} == compare ]]; then "$(dirname "$0")/peers/run" --mpc; fi
