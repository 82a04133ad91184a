#!/bin/sh
# Finds what is missing for building, testing, linting or compiling kernels.
#   tools/setup.sh check|install [build] [test] [lint] [fuzz] [package] [llvm] [nvrtc] [nvrtc-VERSION]
# `check` names it and fails. `install` says what it will install, then does: system packages
# with apt-get, and Python's wheels into the build folder. `nvrtc` needs the command built.
set -eu
: "${BUILD:=build}" "${CC:=cc}" "${CXX:=g++}" "${PYTHON:=python3}"
export PYTHONPATH="$BUILD/python${PYTHONPATH:+:$PYTHONPATH}"
packages='' wheels='' nvrtc='' nvrtc_folder=nvrtc

need() { case "$packages " in *" $1 "*) ;; *) packages="$packages $1" ;; esac }
program() { command -v "${1%% *}" >/dev/null || need "$2"; }
# shellcheck disable=SC2086 # CC and CPPFLAGS may hold several words
header() { echo "#include <$1>" | $CC ${CPPFLAGS:-} -E -x c - >/dev/null 2>&1 || need "$2"; }
importable() { $PYTHON -c "import $1" 2>/dev/null; }
wheel() { case "$wheels " in *" $1 "*) ;; *) wheels="$wheels $1" ;; esac }
module() { importable "$1" || wheel "$1"; }

action=$1
shift
for purpose; do
  case $purpose in
    build)
      program "$CC" gcc; program awk mawk
      [ -d dsl/generated ] || { program flex flex; program bison bison; } # a tarball has their output
      header stdio.h libc6-dev; header xxhash.h libxxhash-dev; header png.h libpng-dev
      program pkg-config pkg-config; pkg-config --exists freetype2 2>/dev/null || need libfreetype-dev
      [ -f "${FONT:-/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf}" ] || need fonts-dejavu-core ;;
    test)
      program "$CXX" g++; program "$PYTHON" python3; header cmocka.h libcmocka-dev; module numpy
      [ -f /usr/share/i18n/locales/tr_TR ] || need locales ;;
    lint)
      program clang-format clang-format; program clang-tidy clang-tidy; module ruff; module mypy ;;
    fuzz)
      program clang clang
      echo 'int LLVMFuzzerTestOneInput(void) { return 0; }' |
        clang -fsanitize=fuzzer,address -x c - -o /dev/null 2>/dev/null || need libclang-rt-dev ;;
    package)
      program cmake cmake; program pkg-config pkg-config; program groff groff-base; program git git ;;
    llvm)
      program clang-22 clang-22
      command -v ptxas >/dev/null || [ -x /usr/local/cuda/bin/ptxas ] ||
        [ -d "$BUILD/python/nvidia/cuda_nvcc" ] || wheel nvidia-cuda-nvcc-cu12 ;;
    nvrtc)
      # The CUDA 12 wheel, because drivers of both 12 and 13 load what it compiles. Someone who
      # names a copy of their own needs to hear what is wrong with it, not to get another.
      if [ -z "${FLASHMOD_NVRTC:-}" ] && "$BUILD/flashmod" info | grep -q '^NVRTC: *none'; then
        nvrtc=nvidia-cuda-nvrtc-cu12
      fi ;;
    nvrtc-12.*)
      nvrtc_folder=$purpose
      [ -d "$BUILD/$nvrtc_folder/nvidia" ] || nvrtc="nvidia-cuda-nvrtc-cu12==${purpose#nvrtc-}" ;;
    *) echo "$0: unknown purpose '$purpose'" >&2; exit 2 ;;
  esac
done
[ -z "$wheels$nvrtc" ] || importable pip || need python3-pip
[ -n "$packages$wheels$nvrtc" ] || exit 0

give_up() {
  [ -z "$packages" ] || echo "Missing, by their Debian and Ubuntu names:$packages" >&2
  [ -z "$wheels$nvrtc" ] || echo "Missing Python wheels:$wheels $nvrtc" >&2
  echo "$1" >&2
  exit 1
}
[ "$action" = install ] || give_up "Install them, or let 'make demo' or 'make test' do it."

if [ -n "$packages" ]; then
  command -v apt-get >/dev/null || give_up "There is no apt-get here, so install them by hand."
  as_root=''
  [ "$(id -u)" = 0 ] || as_root=$(command -v sudo) || give_up "Installing them takes root or sudo."
  echo "Installing with apt-get:$packages"
  # One unreachable source fails the update, though the others may have all that is needed.
  $as_root apt-get update -qq || echo "apt-get update failed; trying the lists at hand." >&2
  # shellcheck disable=SC2086
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $packages
fi

pip_install() {
  folder=$1
  shift
  echo "Installing with pip, into $folder: $*"
  PIP_ROOT_USER_ACTION=ignore $PYTHON -m pip install --quiet --disable-pip-version-check \
    --only-binary :all: --upgrade --target "$folder" "$@"
}
# shellcheck disable=SC2086
[ -z "$wheels" ] || pip_install "$BUILD/python" $wheels
[ -z "$nvrtc" ] || pip_install "$BUILD/$nvrtc_folder" "$nvrtc"
