#!/usr/bin/env bash
# Fuzzes the ONNX importer under ASan and UBSan. Needs clang and a finished `make build`.
# Usage: tests/fuzz/importer.sh FOLDER_OF_SMALL_ONNX_FILES [libFuzzer options]
# Only the importer, the builder and the shape rules are instrumented, which keeps the build short.
set -euo pipefail

deps=${NETLAP_DEPS:-$HOME/.cache/netlap-build}
out=build/fuzz
flags=(-std=c++20 -gline-tables-only -I. -isystem "$deps/include" -DONNX_ML=1 -DONNX_NAMESPACE=onnx
  -D_GLIBCXX_ASSERTIONS -fno-sanitize-recover=all -fno-sanitize=vptr)

mkdir -p $out
objects=()
for source in tests/fuzz/importer.cpp models/network.cpp models/onnx/*.cpp \
  models/onnx/operators/*.cpp graph/builder*.cpp graph/canonicalize.cpp ops/{views,window}.cpp; do
  objects+=("$out/${source//\//_}.o")
  clang++ -fsanitize=fuzzer-no-link,address,undefined "${flags[@]}" -c "$source" -o "${objects[-1]}"
done
clang++ -fsanitize=fuzzer,address,undefined -Wl,--gc-sections -fuse-ld=lld "${objects[@]}" \
  build/{models,graph,ops,runtime}/libnetlap_*.a "$deps"/lib/libonnx{,_proto}.a -lprotobuf \
  -o $out/importer
ASAN_OPTIONS=allocator_may_return_null=1 exec $out/importer -artifact_prefix=$out/ -timeout=30 \
  -malloc_limit_mb=1000000 "$@"
