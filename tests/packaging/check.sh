#!/usr/bin/env bash
# usage: check.sh find_package|add_subdirectory|fetch_content|plain
# Builds and runs consumer/ outside the checkout. CMakeLists.txt sets the environment.
set -euxo pipefail

method=$1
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
  "$CMAKE" -S . -B build -DMETHOD="$method" -DEXPECT_IPOPT="$HAS_IPOPT" "$@"
  "$CMAKE" --build build --parallel 1
}

case $method in
  find_package)
    "$CMAKE" -S costate -B costate/build -DCOSTATE_BUILD_EXAMPLES=OFF -DCOSTATE_BUILD_TESTS=OFF
    "$CMAKE" --install costate/build --prefix "$scratch/installed"
    # The package must need neither its source nor its first location.
    rm -rf costate
    mv installed moved
    build_consumer -DCMAKE_PREFIX_PATH="$scratch/moved"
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
