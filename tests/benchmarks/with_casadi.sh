#!/usr/bin/env bash
# usage: with_casadi.sh program (control | mpc) [compare]
# Runs `program`, which is control.cpp or mpc.cpp already built. With `compare`, the rows of CasADi's solver follow.
set -euo pipefail

"$1"
if [[ ${3:-} == compare ]]; then "$(dirname "$0")/peers/run" "--$2"; fi
