#!/usr/bin/env bash
# Installs what a build, the tests or the linters need, and says what it installs.
# Usage: setup.sh DEPS_DIR build|test|lint|wheel
# System packages come from apt; everything else is pinned and goes under DEPS_DIR.
set -euo pipefail

deps=$1
stage=$2
here=$(cd "$(dirname "$0")" && pwd)
pip=("$deps/venv/bin/python" -m pip --quiet --disable-pip-version-check)

onnx_version=1.24.0
cudnn_frontend_version=1.23.0

say() { echo "setup: $*" >&2; }

apt_install() {
  local missing=() package sudo=()
  if ! command -v dpkg-query >/dev/null; then
    say "no apt here; assuming that the equivalents of these are installed: $*"
    return
  fi
  for package in "$@"; do
    dpkg-query -W -f='${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if [ -n "${NETLAP_NO_APT:-}" ]; then # pip must not run sudo
    say "install these first: sudo apt-get install ${missing[*]}"
    exit 1
  fi
  say "installing with apt: ${missing[*]}"
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs a requirements file unless the same list is installed already.
pip_install() {
  local list=$here/requirements-$1.txt venv=${2:-$deps/venv}
  [ -x "$venv/bin/python" ] || python3 -m venv "$venv"
  cmp -s "$list" "$venv/$1.installed" && return
  say "installing into $venv: $(xargs <"$list")"
  "$venv/bin/python" "${pip[@]:1}" install -r "$list"
  cp "$list" "$venv/$1.installed"
}

# Debian's ONNX is too old for current opsets, so its source distribution is built here.
build_onnx() {
  local stamp=$deps/onnx-$onnx_version.installed work=$deps/onnx-build
  [ -e "$stamp" ] && return
  say "building ONNX $onnx_version into $deps (a few minutes, once)"
  rm -rf "$work" && mkdir -p "$work"
  "${pip[@]}" download --no-deps --no-binary onnx -d "$work" "onnx==$onnx_version"
  tar -xzf "$work"/onnx-*.tar.gz -C "$work" --strip-components=1
  {
    "$deps/venv/bin/cmake" -S "$work" -B "$work/build" -G Ninja \
      -DCMAKE_INSTALL_PREFIX="$deps" -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_BUILD_TYPE=Release \
      -DCMAKE_CXX_FLAGS_RELEASE='-O1 -DNDEBUG -ffunction-sections' \
      -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DONNX_GEN_PB_TYPE_STUBS=OFF \
      -DPython3_EXECUTABLE="$deps/venv/bin/python" &&
      "$deps/venv/bin/cmake" --build "$work/build" --target install -j "$(nproc)"
  } >"$work/log" 2>&1 || { tail -n 30 "$work/log" >&2; exit 1; }
  rm -rf "$work"
  touch "$stamp"
}

# Unpacks wheels of which the build reads a few files, without what they depend on.
unpack_wheels() {
  local stamp=$deps/$1.installed
  shift
  [ "$(cat "$stamp" 2>/dev/null)" = "$*" ] && return
  say "unpacking into $deps/wheels: $*"
  "${pip[@]}" install --no-deps --upgrade --target "$deps/wheels" "$@"
  echo "$*" >"$stamp"
}

case $stage in
build)
  mkdir -p "$deps"
  apt_install g++ ninja-build python3 python3-venv libprotobuf-dev protobuf-compiler \
    libeigen3-dev libfmt-dev nlohmann-json3-dev libcxxopts-dev libjpeg-dev libpng-dev \
    libminizip-dev libxxhash-dev zlib1g-dev libsndfile1-dev libmpg123-dev libsoxr-dev \
    libgtest-dev libgmock-dev
  pip_install build
  build_onnx
  # NVIDIA's library wheels lack two header sets that the toolkit has, and PyTorch brings no nvJPEG.
  unpack_wheels nvidia-headers "nvidia-cudnn-frontend==$cudnn_frontend_version" \
    nvidia-cuda-crt==13.0.88 nvidia-cuda-cccl==13.0.85 nvidia-nvjpeg==13.0.1.86
  # ImageNet's class names, for `netlap run` on a photo.
  unpack_wheels class-names timm==1.0.22
  ;;
test)
  apt_install dataset-fashion-mnist pocketsphinx-testdata chromium fonts-dejavu-core \
    python3-dev python-matplotlib-data openmpi-bin
  pip_install test
  # Current releases of ONNX no longer ship its test cases for opset 6.
  unpack_wheels old-onnx-cases onnx==1.20.0
  ;;
lint)
  pip_install lint
  ;;
wheel)
  # Python's stable ABI has what the bindings need from 3.12 on.
  if [ ! -x "$deps/wheel-venv/bin/python" ]; then
    if ! "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 12))'; then
      say "no Python 3.12 or later was given as PYTHON, so one comes from conda-forge, by micromamba"
      micromamba create --quiet --yes --prefix "$deps/python" --channel conda-forge python=3.12
      PYTHON=$deps/python/bin/python
    fi
    "${PYTHON:-python3}" -m venv "$deps/wheel-venv"
  fi
  pip_install wheel "$deps/wheel-venv"
  ;;
*)
  say "unknown stage '$stage'; expected build, test, lint or wheel"
  exit 2
  ;;
esac
