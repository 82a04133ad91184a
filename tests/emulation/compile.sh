#!/bin/sh
# Compiles the kernel on standard input for the host, and prints the path of the shared object.
#   compile.sh 'COMPILER FLAGS...'
# Objects are kept by the hash of the preprocessed source, so an edit costs only the kernels that it
# changes, and every build folder shares them. Each lies beside the source that its reports name.
set -eu
compiler="$1 -g1 -x c++ -std=c++17 -fPIC -fno-exceptions -fno-rtti -fno-strict-aliasing"
compiler="$compiler -ffp-contract=off -w -Wno-psabi -I."
folder=${FLASHMOD_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/flashmod-tests}/emulated

mkdir -p "$folder"
scratch=$(mktemp -d "$folder/partial-XXXXXX")
trap 'rm -rf "$scratch"' EXIT
cat >"$scratch/source"
{ echo "$compiler" && $1 --version && $compiler -E -P "$scratch/source"; } >"$scratch/key"
kernel=$folder/$(sha256sum <"$scratch/key" | cut -c-32)

if [ ! -f "$kernel.so" ]; then
  mv "$scratch/source" "$kernel.cpp"
  $compiler -shared "$kernel.cpp" -lm -o "$scratch/object"
  mv "$scratch/object" "$kernel.so"
fi
touch "$kernel.cpp" "$kernel.so" # tools/run_tests.py removes what has long gone unused
printf %s "$kernel.so"
