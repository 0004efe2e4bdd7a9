#!/usr/bin/env bash
# usage: check.sh find_package|add_subdirectory|fetch_content|plain header_only|compiled
# Builds and runs consumer/ outside the checkout. CMakeLists.txt sets the environment.
set -euxo pipefail

method=$1
form=$2
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
# Lets ccache match compilations from different temporary folders.
export CCACHE_BASEDIR=$scratch

cp -R "$root"/tests/packaging/consumer/. .
mkdir costate
cp -R "$root"/{CMakeLists.txt,LICENSE,cmake,examples,include,tests} costate

build_consumer() {
  "$CMAKE" -S . -B build -DMETHOD="$method" -DFORM="$form" -DEXPECT_IPOPT="$HAS_IPOPT" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "$@"
  # The library is optimised by default. The test then chooses -O0, which compiles sooner.
  grep -q -- '-O2 .*costate_units/engine' build/compile_commands.json
  "$CMAKE" build -DCMAKE_CXX_FLAGS=-O0
  if grep -q -- '-O2 ' build/compile_commands.json; then exit 1; fi
  "$CMAKE" --build build --parallel "$(nproc)"

  if [[ $form == header_only ]]; then
    # Nothing links the compiled form, so none of it may have been built.
    [[ -z $(find build -path '*costate_compiled*' -name '*.o') ]]
  elif ((HAS_IPOPT)); then
    build/ipopt_last
    build/ipopt_first
  fi
}

case $method in
  find_package)
    # As on a machine without Catch2. Nothing is built.
    "$CMAKE" -S costate -B costate/build -DCMAKE_DISABLE_FIND_PACKAGE_Catch2=ON
    "$CMAKE" --install costate/build --prefix "$scratch/installed"
    # The package must need neither its source nor its first location.
    rm -rf costate
    # The headers are then where the other methods have them, so that ccache knows their compilations.
    mv installed costate
    build_consumer -DCMAKE_PREFIX_PATH="$scratch/costate"
    ;;
  add_subdirectory)
    build_consumer
    ;;
  fetch_content)
    # A repository of its own works from a tarball too, and sees changes that are not committed.
    export GIT_CONFIG_GLOBAL=/dev/null
    mv costate origin
    git -C origin init --quiet --initial-branch=main
    git -C origin add .
    git -C origin -c user.name=test -c user.email=test@example.invalid commit --quiet --message=Snapshot
    build_consumer -DREPOSITORY="file://$scratch/origin"
    ;;
  plain)
    compile=(${CMAKE_CXX_COMPILER_LAUNCHER:+"$CMAKE_CXX_COMPILER_LAUNCHER"} "$CXX" -std=c++20 -Icostate/include -I"$EIGEN")
    "${compile[@]}" -c main.cpp
    # Units that disagree about Xbyak must still work together.
    "${compile[@]}" -DCOSTATE_NO_XBYAK -c decay.cpp
    mkdir build
    "$CXX" main.o decay.o -o build/consumer
    ;;
esac

build/consumer
