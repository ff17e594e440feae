#!/usr/bin/env bash
# Fuzzes one parser with libFuzzer under ASan and UBSan, for 30 minutes or until it finds something.
# Needs clang and a finished `make test`. The corpus and the finds are kept in build/fuzz/TARGET.
# Usage: tests/fuzz/run.sh onnx|numpy|json|image|idx|labels|manifest|options [libFuzzer options]
set -euo pipefail
cd "$(dirname "$0")/../.."

export NETLAP_FUZZ_TARGET=${1:?name a target}
shift
deps=${NETLAP_DEPS:-$HOME/.cache/netlap-build}
folder=build/fuzz/$NETLAP_FUZZ_TARGET

make -s -j "$(nproc)" -f tests/fuzz/fuzzer.mk DEPS="$deps"
[ -d "$folder/corpus" ] ||
  PYTHONPATH=tests/python "$deps/venv/bin/python" tests/fuzz/seeds.py "$NETLAP_FUZZ_TARGET" "$folder"

# A tensor of more than 32 MiB is refused as if memory were short; any other such block is a find.
export ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=32
export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1
cd "$folder"
exec ../fuzzer -timeout=0 -malloc_limit_mb=1000000000 -max_len=8192 -max_total_time=1800 "$@" corpus
