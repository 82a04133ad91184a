#!/bin/bash
# Builds the sdist, and from it a manylinux wheel.
#   tools/build_wheel.sh [FOLDER]    default: dist
set -euo pipefail
output=$(realpath -m "${1:-dist}")
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

python3 -m venv "$scratch/tools"
export PATH=$scratch/tools/bin:$PATH
pip install -q --disable-pip-version-check build auditwheel patchelf
python3 -m build -o "$scratch/built" . >"$scratch/log" 2>&1 || { cat "$scratch/log"; exit 1; }
auditwheel repair -w "$output" "$scratch"/built/*.whl
cp "$scratch"/built/*.tar.gz "$output"
