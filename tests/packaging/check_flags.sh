#!/usr/bin/env bash
# usage: check_flags.sh works|refused library flag...
# Links a program that has these flags to the compiled form, which lacks them. CMakeLists.txt sets the environment.
set -euo pipefail

outcome=$1
library=$2
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

build() {
  "$CXX" -std=c++20 -DCOSTATE_COMPILED -I"$here/../../include" -I"$EIGEN" "$@" "$library" -o "$scratch/program"
}

if [[ $outcome == works ]]; then
  build "${@:3}" "$here"/consumer/{main,decay}.cpp
  "$scratch/program"
elif output=$(build "${@:3}" "$here/smallest.cpp" 2>&1); then
  echo "The program linked, although its Eigen allocates differently from the library's." >&2
  exit 1
else
  echo "$output"
  [[ $output == *undefined*build_costate_with_the_same_avx_and_address_sanitizer_flags* ]]
fi
