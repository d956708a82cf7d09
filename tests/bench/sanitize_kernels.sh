#!/bin/bash
# Runs the kernels' tests on a CUDA device, with the workers under compute-sanitizer, and prints its findings.
# racecheck takes some minutes.
#
#   tests/bench/sanitize_kernels.sh memcheck|racecheck [PROCESSES]
set -euo pipefail

tool=${1:?"name compute-sanitizer's tool: memcheck or racecheck"}
processes=${2:-4}
tests=$(realpath "$(dirname "$0")/../../build/tests")
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

export KERNMILL_TEST_WORKER=$logs/worker
printf '#!/bin/bash\nexec %q --launch-timeout 0 --report-api-errors no --tool %q --log-file %q %q "$@"\n' \
  "$(command -v compute-sanitizer)" "$tool" "$logs/found-%p" "$tests/kernmill_test_worker" >"$KERNMILL_TEST_WORKER"
chmod +x "$KERNMILL_TEST_WORKER"

running=()
run() {
  { "$tests/families_tests" --gtest_brief=1 "--gtest_filter=$1/cuda" && echo "Passed: $1 ${KERNMILL_SHARD:-}"; } &
  running+=($!)
}
for ((shard = 0; shard < processes; ++shard)); do
  KERNMILL_SHARDS=$processes KERNMILL_SHARD=$shard run '*/Kernels.AreRight'
done
KERNMILL_CASES=${KERNMILL_CASES:-12} run '*/RandomLayers.*'
KERNMILL_CASES=${KERNMILL_CASES:-6} run '*/HopperAttentionKernels.*'

status=0
for process in "${running[@]}"; do wait "$process" || status=1; done
if grep -hvE 'COMPUTE-SANITIZER|SUMMARY: 0 |before first instrumented API call' "$logs"/found-*; then status=1; fi
exit "$status"
