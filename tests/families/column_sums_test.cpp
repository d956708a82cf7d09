// When the sums down a product's columns begin in its epilogue. kernels_test.cpp runs those kernels.

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "compiler/graph/operations.hpp"
#include "compiler/graph/partition.hpp"
#include "tests/families/column_sums_cases.hpp"
#include "tests/families/pretend_devices.hpp"
#include "tests/support/devices.hpp"

namespace kernmill::compiler::test {
namespace {

using testing::ElementsAre;

bool leaves_partial_sums(const char* workload, const Config& config, const Constraints& constraints = {}) {
  const auto candidate =
      std::get<Candidate>(space_for(workload_from(workload), hopper(), constraints)->lower(config));
  return std::ranges::any_of(candidate.buffers,
                             [](const Buffer& buffer) { return buffer.tensor.name == "sums of runs"; });
}

std::vector<std::string> calls_of(const Json& json, const DeviceInfo& device = hopper()) {
  const graph::Partition parts = graph::partition(Workload::parse(json), device, {});
  std::vector<std::string> calls;
  calls.reserve(parts.calls.size());
  for (const graph::Partition::Call& call : parts.calls)
    calls.push_back(graph::main_operator(parts.regions[call.region]));
  return calls;
}

/// A batch norm in training, as PyTorch spells it out.
Json normalised_convolution(int64_t batch) {
  Json json = Json::parse(
      R"json({"op": "graph", "dtype": "bfloat16", "inputs": {"x": [1, 56, 56, 64], "w": [256, 1, 1, 64]},
      "nodes": [{"op": "conv2d", "layout": "nhwc", "inputs": {"x": "x", "w": "w"}},
                {"op": "batch_norm", "axis": 3, "inputs": {"x": 0}},
                {"op": "elementwise", "inputs": {"v": [1, "variance"]}, "expr": "rsqrt(v + 1e-5)", "dtype": "float32"},
                {"op": "elementwise", "inputs": {"x": 0, "m": [1, "mean"], "s": 2}, "expr": "relu((x - m) * s)"}],
      "outputs": {"saved": 0, "y": 3}})json");
  json["inputs"]["x"][0] = batch;
  return json;
}

TEST(ColumnSums, BeginInTheEpilogueOfEachKernelOnTensorCores) {
  for (const auto& cases : {mma_column_sums_cases(), hopper_column_sums_cases()}) {
    for (const KernelCase& kernel : cases)
      EXPECT_TRUE(leaves_partial_sums(kernel.workload, kernel.config)) << kernel.name;
  }
}

TEST(ColumnSums, ReadTheResultWhereNoBlockHasWholeSumsOrThereIsNoScratch) {
  Config config = tma_config("tma_gemm", 1, 0);
  EXPECT_FALSE(leaves_partial_sums(kStatisticsOfConvolution, config, {.max_scratch_bytes = 0}));
  config["split_k"] = 2;
  EXPECT_FALSE(leaves_partial_sums(kStatisticsOfConvolution, config));
}

TEST(ColumnSums, JoinALargeProductOnTensorCores) {
  EXPECT_THAT(calls_of(normalised_convolution(32)), ElementsAre("conv2d", "elementwise"));
  EXPECT_THAT(calls_of(normalised_convolution(1)), ElementsAre("conv2d", "batch_norm"));
  EXPECT_THAT(calls_of(normalised_convolution(32), turing()), ElementsAre("conv2d", "batch_norm"));
}

TEST(ColumnSums, StayWithOthersThatGoThroughTheSameValue) {
  Json json = Json::parse(
      R"({"op": "graph", "dtype": "float16", "inputs": {"a": [8192, 64], "b": [64, 2048], "x": [8192, 2048]},
      "nodes": [{"op": "matmul", "inputs": {"a": "a", "b": "b"}, "dtype": "float16"},
                {"op": "reduce", "inputs": {"x": 0}, "axes": [0]},
                {"op": "reduce", "inputs": {"x": 0, "y": "x"}, "expr": "x * y", "axes": [0]}],
      "outputs": {"product": 0, "sum": 1}})");
  EXPECT_FALSE(graph::needs_partition(Workload::parse(json)));
  json["outputs"]["weighted"] = 2;
  EXPECT_THAT(calls_of(json), ElementsAre("matmul", "reduce"));
}

}  // namespace
}  // namespace kernmill::compiler::test
