#!/usr/bin/env bash
# Runs the GPU tests and benchmarks on a machine that has a GPU and PyTorch, goes on past failures,
# and leaves every log and profile in one folder.
# Usage: gpu_check.sh PROGRAMS_DIR OUT_DIR [STEP...]
# PROGRAMS_DIR holds netlap and netlap_tests, which may have been built elsewhere.
# Unless it is a build folder, the tests of the wheel are skipped if NETLAP_WHEEL names none.
set -uo pipefail
cd "$(dirname "$0")/.."
programs=$(realpath "$1")
out=$2
shift 2
mkdir -p "$out"
source scripts/gpu_env.sh
export NETLAP=$programs/netlap PYTHONUNBUFFERED=1
workers=$((($(nproc) * 3 + 3) / 4))

# Runs a GoogleTest command as several processes, since the tests mostly wait for NVRTC.
in_shards() {
  local shard jobs=() status=0
  for ((shard = 0; shard < workers; ++shard)); do
    GTEST_TOTAL_SHARDS=$workers GTEST_SHARD_INDEX=$shard "$@" --gtest_brief=1 &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job" || status=1; done
  return $status
}

step_unit() { in_shards "$programs/netlap_tests" --gtest_filter='*/gpu:Gpu*:-LongRuns*'; }

# These watch the card's free memory, so they run alone.
step_long() { "$programs/netlap_tests" --gtest_filter='LongRuns*/gpu'; }

# Tuning and long runs are left out: under the sanitizer they would take many minutes.
step_sanitizer() {
  in_shards compute-sanitizer --error-exitcode 1 "$programs/netlap_tests" \
    --gtest_filter='*/gpu:-*Tuned*:LongRuns*' &&
    compute-sanitizer --error-exitcode 1 "$NETLAP" run resnet50 --device cuda --precision fp16 --tune off
}

step_python() {
  local parallel=()
  python3 -c 'import xdist' 2>/dev/null && parallel=(-n "$workers" --dist worksteal)
  OMP_NUM_THREADS=2 python3 -m pytest -m gpu -q -rfEs --durations=5 "${parallel[@]}" \
    --ignore-glob='*/test_rank*.py'
}

# NCCL ranks that share a card spin on it, which makes all other tests several times slower.
step_ranks() { python3 -m pytest -m gpu -q -rfEs tests/python/test_rank*.py; }

step_bench() { python3 bench/gpu_peer.py --out "$out/bench"; }

status=0
for step in ${*:-unit long sanitizer python ranks bench}; do
  start=$SECONDS
  "step_$step" >"$out/$step.log" 2>&1 && result=passed || { result=FAILED status=1; }
  echo "$step: $result in $((SECONDS - start)) s; see $out/$step.log"
done
exit $status
