// The rules that need no run: signatures, deadlines, and who wins a paired benchmark.

#include <vector>

#include <gmock/gmock.h>

#include "compiler/worker/validate/gates.hpp"
#include "compiler/worker/validate/timing.hpp"
#include "tests/support/devices.hpp"

namespace kernmill::worker {
namespace {

using testing::DoubleNear;
using Values = std::vector<double>;

TEST(Signature, AcceptsOnlyWhatCanHoldTheArgument) {
  EXPECT_TRUE(accepts({"float const*"}, true, DType::float32));
  EXPECT_TRUE(accepts({"float4*"}, true, DType::float32));
  EXPECT_TRUE(accepts({"ushort*"}, true, DType::bfloat16));
  EXPECT_TRUE(accepts({"unsigned long long"}, false, DType::int64));
  EXPECT_TRUE(accepts({"Pixel*"}, true, DType::uint8));
  EXPECT_FALSE(accepts({"__half*"}, true, DType::bfloat16));
  EXPECT_FALSE(accepts({"double*"}, true, DType::float32));
  EXPECT_FALSE(accepts({"int*"}, true, DType::float32));
  EXPECT_FALSE(accepts({"long"}, true, DType::int64));
  EXPECT_FALSE(accepts({"__local float*"}, true, DType::float32));
  EXPECT_FALSE(accepts({.bytes = 8}, false, DType::int32));
}

TEST(RunTimeout, FollowsTheSpeedOfAGpu) {
  const Workload product =
      workload_from(R"({"op": "matmul", "inputs": {"a": [2000, 2000], "b": [2000, 2000]}})");
  const auto timeout = [&](int64_t units, int64_t clock_mhz) {
    return run_timeout_seconds(product, {.limits = {.units = units, .clock_mhz = clock_mhz}}, std::nullopt);
  };
  EXPECT_GT(timeout(8, 300), 80) << "an emulated GPU does 0.2 GFLOP/s";
  EXPECT_LT(timeout(132, 1980), 10);
}

TEST(PairedBenchmark, IsWonOnlyBeyondItsOwnNoise) {
  const DeviceInfo gpu;
  const Values steady{100, 100.2, 99.9, 100.1, 100, 150, 100};
  const compiler::PairedTimes clear = compare_paired_times(gpu, steady, {97, 97.1, 97, 96.9, 140, 97, 97});
  EXPECT_TRUE(clear.candidate_wins);
  EXPECT_THAT(clear.candidate_us, DoubleNear(97, 1e-9));
  EXPECT_FALSE(compare_paired_times(gpu, steady, {97, 108, 90, 104, 93, 110, 96}).candidate_wins);
  EXPECT_FALSE(compare_paired_times(gpu, steady, steady).candidate_wins);
  EXPECT_FALSE(compare_paired_times(gpu, {0, 0}, {0, 0}).candidate_wins);
}

TEST(PairedBenchmark, OnABusyCpuIsDecidedByTheUndisturbedRuns) {
  const DeviceInfo cpu{.is_cpu = true};
  const Values incumbent{10, 31, 10, 22, 10, 40, 11, 25, 10, 19};
  const compiler::PairedTimes paired =
      compare_paired_times(cpu, incumbent, {28, 4, 17, 4.1, 35, 4, 21, 4.2, 16, 4});
  EXPECT_TRUE(paired.candidate_wins);
  EXPECT_EQ(paired.incumbent_us, 10);
  EXPECT_EQ(paired.candidate_us, 4);
  EXPECT_FALSE(
      compare_paired_times(cpu, incumbent, {28, 9.8, 17, 10, 35, 10, 21, 9.9, 16, 10}).candidate_wins);
}

}  // namespace
}  // namespace kernmill::worker
