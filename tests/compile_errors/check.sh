#!/usr/bin/env bash
# usage: check.sh source compiler [flag...]
# Passes if the source fails to compile with the text on its first line, `// error: <text>`.
set -euo pipefail

source=$1
shift

fail() {
  echo "$source: $1" >&2
  exit 1
}

expected=$(sed -n '1s|^// error: ||p' "$source")
[[ -n $expected ]] || fail "the first line must be '// error: <text>'"

if output=$(LC_ALL=C "$@" -std=c++20 -fsyntax-only "$source" 2>&1); then
  fail "compiled, but must fail with: $expected"
fi
[[ $output == *"$expected"* ]] || fail "must fail with: $expected"$'\n'"$output"
