#include "compiler/roofline.hpp"

#include <gtest/gtest.h>

#include "tests/cache/samples.hpp"

namespace kernmill::compiler {
namespace {

TEST(Roofline, KnowsWhichPeakBoundsAWorkload) {
  const auto line_of = [](const char* workload, const DeviceInfo& device) {
    return roofline_of(Workload::parse(parse_json(workload)), device, 1000);
  };
  const char* softmax = R"({"op": "softmax", "inputs": {"x": [1000, 209500]}})";
  EXPECT_EQ(line_of(softmax, cache::hopper()).bound, Roofline::Bound::memory);
  EXPECT_NEAR(line_of(softmax, cache::hopper()).fraction.value(), 0.5, 1e-9);
  EXPECT_FALSE(line_of(softmax, {.is_cpu = true, .limits = {.clock_mhz = 3000}}).fraction);

  const Roofline single =
      line_of(R"({"op": "matmul", "inputs": {"a": [2048, 2048], "b": [2048, 2048]}})", cache::hopper());
  EXPECT_EQ(single.bound, Roofline::Bound::compute);
  EXPECT_NEAR(single.peak_gflop_per_s.value(), 66'900, 100);
}

TEST(Roofline, TakesThePeakFromTheOperandsAndNotFromTheResult) {
  const auto peak_with = [](const char* a, const char* b) {
    Json workload =
        parse_json(R"({"op": "matmul", "inputs": {"a": {"shape": [8, 8]}, "b": {"shape": [8, 8]}}})");
    workload["inputs"]["a"]["dtype"] = a;
    workload["inputs"]["b"]["dtype"] = b;
    return roofline_of(Workload::parse(workload), cache::hopper(), 1).peak_gflop_per_s.value();
  };
  const double single = peak_with("float32", "float32");
  EXPECT_DOUBLE_EQ(peak_with("float16", "float32"), single);
  EXPECT_DOUBLE_EQ(peak_with("float16", "float8_e4m3"), 16 * single);
  EXPECT_DOUBLE_EQ(peak_with("float8_e4m3", "float8_e4m3"), 32 * single);
}

}  // namespace
}  // namespace kernmill::compiler
