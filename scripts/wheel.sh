#!/usr/bin/env bash
# Makes one manylinux wheel for Python 3.12 and later from a finished build. It holds every system
# library that netlap uses, apart from glibc's and the C++ runtime. Usage: wheel.sh DEPS_DIR BUILD_DIR
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH=$1/wheel-venv/bin:$1/venv/bin:$PATH
build=$(realpath "$2")
work=$build/manylinux
rm -rf "$work"/{plain,unpacked,whole}

pip wheel --quiet --disable-pip-version-check --no-deps --no-build-isolation -w "$work/plain" \
  -Cwheel.py-api=cp312 -Ccmake.define.NETLAP_BUILD="$build" -Cbuild-dir="$work/build" .
wheel unpack -d "$work/unpacked" "$work"/plain/*.whl >/dev/null
package=$(echo "$work"/unpacked/netlap-*)
strip --strip-unneeded "$package"/netlap/libnetlap.so*

# netlap opens these by name when it reads audio, so auditwheel cannot see that they are needed.
patchelf --set-rpath '$ORIGIN' "$package"/netlap/libnetlap.so*
for library in libsndfile.so.1 libmpg123.so.0 libsoxr.so.0; do
  cp -L "$(c++ -print-file-name=$library)" "$package/netlap/"
done

# The libraries' licences go with them.
licences=$(echo "$package"/*.dist-info)/licenses
ldd "$package"/netlap/lib*.so* | awk '$2 == "=>" { print $3 }' | cat - <(ls "$package"/netlap/lib{sndfile,soxr}*) |
  sed 's|.*/|*/|' | sort -u | xargs dpkg-query -S | cut -d: -f1 | sort -u |
  grep -Ev '^(libc6|libgcc|libstdc|lib32|libx32)' | while read -r name; do
  install -D -m 644 "/usr/share/doc/$name/copyright" "$licences/$name"
done

mkdir "$work/whole"
wheel pack -d "$work/whole" "$package" >/dev/null
auditwheel repair --wheel-dir dist "$work"/whole/*.whl 2>"$work/log" || { cat "$work/log" >&2; exit 1; }
ls dist/netlap-*.whl
