// Which regions a graph becomes. It needs no device.

#include "compiler/region/fusion.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "compiler/region/pieces.hpp"
#include "compiler/region/segmented_gemm.hpp"
#include "compiler/space.hpp"
#include "core/error.hpp"
#include "tests/families/pretend_devices.hpp"
#include "tests/families/region_cases.hpp"
#include "tests/support/devices.hpp"

namespace kernmill::compiler::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Region region_of(std::string_view json) {
  std::vector<Fused> regions = fuse(workload_from(json).graph());
  EXPECT_EQ(regions.size(), 1) << json;
  return std::move(regions.at(0).region);
}

Shape along(const Loops& loops, const std::function<Size(size_t)>& of) {
  Shape values;
  for (const size_t loop : loops) values.push_back(of(loop).value());
  return values;
}

Shape extents(const Region& region, const Loops& loops) {
  return along(loops, [&](size_t loop) { return region.extents[loop]; });
}

std::string misfit_of(std::string_view json) {
  try {
    output_groups(workload_from(json));
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::invalid_workload);
    return error.what();
  }
  return "it fits";
}

TEST(Fusion, TurnsAChainOfViewsIntoOneStepForEachLoop) {
  const Region region = region_of(R"({"op": "graph", "inputs": {"x": [6, 40]}, "outputs": {"y": 3}, "nodes": [
      {"op": "slice", "inputs": {"x": "x"}, "axis": 1, "start": 8},
      {"op": "reshape", "inputs": {"x": 0}, "shape": [6, 4, 8]},
      {"op": "transpose", "inputs": {"x": 1}, "perm": [1, 0, 2]},
      {"op": "reshape", "inputs": {"x": 2}, "shape": [24, 8]}]})");
  ASSERT_EQ(region.reads.size(), 1);
  const Access& read = region.reads[0];
  EXPECT_TRUE(read.is_plain());
  EXPECT_EQ(read.address.offset, 8);
  EXPECT_THAT(extents(region, region.kept), ElementsAre(4, 6, 8));
  EXPECT_THAT(along(region.kept, [&](size_t loop) { return read.address.step(loop); }),
              ElementsAre(8, 40, 1));
}

TEST(Fusion, ChecksOnlyTheCoordinatesThatMayLeaveTheirAxes) {
  const Region padded = region_of(
      R"({"op": "pad", "inputs": {"x": [4, "T"]}, "pads": [[1, 1], [0, 0]], "ranges": {"T": [5, 8]}})");
  ASSERT_EQ(padded.reads.at(0).bounds.size(), 1);
  EXPECT_EQ(padded.reads[0].bounds[0].extent, 4);

  const Region lookup = region_of(R"({"op": "embedding", "inputs": {"w": [100, 16], "index": [7]}})");
  EXPECT_THAT(lookup.reads.back().indices, ElementsAre(Access::Index{16, 100}));
}

TEST(Fusion, OrdersTheLoopsAsTheResultLiesInMemory) {
  const Region region = region_of(
      R"({"op": "elementwise", "inputs": {"x": [3, 5]}, "expr": "-x", "out": {"strides": [1, 3]}})");
  EXPECT_THAT(extents(region, region.kept), ElementsAre(5, 3));
}

TEST(Fusion, SharesANormsStatisticsWithItsOtherResults) {
  const Region region = region_of(
      R"({"op": "group_norm", "inputs": {"x": [2, 6, 5]}, "groups": 3, "outputs": ["out", "mean", "variance"]})");
  EXPECT_EQ(region.reductions.size(), 1);
  EXPECT_EQ(region.reads.size(), 1);
  EXPECT_THAT(extents(region, region.reduced), ElementsAre(2, 5));
  EXPECT_EQ(region.written(true).size(), 2);
}

TEST(Fusion, FindsAGemmBehindViewsButNotBehindArithmetic) {
  const auto product_after = [](std::string_view first) {
    return region_of(
        std::string(
            R"({"op": "graph", "inputs": {"x": [8, 8], "w": [4, 8]}, "outputs": {"y": 1}, "nodes": [)") +
        std::string(first) + R"(, {"op": "dense", "inputs": {"x": 0, "w": "w"}}]})");
  };
  EXPECT_TRUE(product_after(R"({"op": "transpose", "inputs": {"x": "x"}, "perm": [1, 0]})").gemm);
  EXPECT_FALSE(product_after(R"({"op": "elementwise", "inputs": {"x": "x"}, "expr": "x * x"})").gemm);
}

TEST(Fusion, FindsAGemmWhoseKIsSeveralAxesOfAnOperand) {
  const Region region = region_of(
      R"({"op": "graph", "inputs": {"dy": [2, 3, 5, 8], "x": [30, 4]}, "outputs": {"dw": 1}, "nodes": [
      {"op": "reshape", "inputs": {"x": "dy"}, "shape": [30, 8]},
      {"op": "matmul", "inputs": {"a": 0, "b": "x"}, "transpose_a": true}]})");
  EXPECT_TRUE(region.gemm);
}

TEST(Fusion, KeepsTheRowsOfAGroupedProductInOrderBehindAViewOfItsResult) {
  const Region region = region_of(
      R"({"op": "graph", "inputs": {"x": [6, 8], "w": [3, 5, 8], "ends": {"shape": [3], "dtype": "int32"}}, "outputs": {"y": 3}, "nodes": [
      {"op": "transpose", "inputs": {"x": "w"}, "perm": [0, 2, 1]},
      {"op": "grouped_matmul", "inputs": {"a": "x", "b": 0, "offsets": "ends"}},
      {"op": "reshape", "inputs": {"x": 1}, "shape": [2, 3, 5]},
      {"op": "transpose", "inputs": {"x": 2}, "perm": [1, 2, 0]}]})");
  ASSERT_TRUE(region.segmented);
  EXPECT_THAT(extents(region, region.kept), ElementsAre(3, 5, 2));
  EXPECT_THAT(extents(region, region.segmented->outer[0]), ElementsAre(2, 3));
  EXPECT_EQ(region.segmented->operands[1].outer_step, 8);
}

TEST(Fusion, UnrollsAConcatenationSoThatItsPiecesShareTheirLoads) {
  const Region parts = with_pieces_unrolled(region_of(kRotaryEmbedding)).value();
  EXPECT_THAT(extents(parts, parts.kept), ElementsAre(5, 3, 16));
  ASSERT_EQ(parts.writes.size(), 2);
  const Expressions nodes = nodes_of(parts.written(true));
  // Each half of x, cos and sin.
  EXPECT_EQ(std::ranges::count(nodes, Op::load, &Expression::op), 6);
  EXPECT_EQ(std::ranges::count(nodes, Op::where, &Expression::op), 0);
  // A negation needs no rounding, and the store rounds the result.
  EXPECT_EQ(std::ranges::count(nodes, Op::cast, &Expression::op), 0);

  EXPECT_FALSE(with_pieces_unrolled(
      region_of(R"({"op": "pad", "inputs": {"x": [4, 196]}, "pads": [[0, 0], [1, 0]]})")));
}

TEST(Fusion, GivesACrossEntropyOnePassInEachDirection) {
  EXPECT_THAT(region_of(kCrossEntropy).reductions,
              ElementsAre(testing::Field(&Reduction::kind, Reduction::Kind::softmax)));
  EXPECT_THAT(region_of(kCrossEntropyGradient).reductions, testing::IsEmpty());
}

TEST(Fusion, GivesOutputsWithOtherRowsRegionsOfTheirOwn) {
  EXPECT_THAT(output_groups(workload_from(
                  R"({"op": "graph", "inputs": {"x": [6, 6]}, "outputs": {"rows": 0, "columns": 1, "y": 2},
      "nodes": [{"op": "reduce", "inputs": {"x": "x"}, "axes": 1}, {"op": "cumsum", "inputs": {"x": "x"}},
                {"op": "elementwise", "inputs": {"x": "x"}, "expr": "-x"}]})")),
              ElementsAre(ElementsAre("columns", "y"), ElementsAre("rows")));
  EXPECT_THAT(
      output_groups(workload_from(
          R"({"op": "conv1d_grad", "inputs": {"x": [2, 3, 3], "w": [2, 3, 3]}, "outputs": ["dx", "dw", "dbias"]})")),
      ElementsAre(ElementsAre("dx"), ElementsAre("dw"), ElementsAre("dbias")));
}

TEST(Fusion, SaysWhyAnOutputFitsNoRegion) {
  const std::string graph =
      R"({"op": "graph", "inputs": {"x": [1, 32, 32], "w": [32, 32, 1]}, "outputs": {"y": 1}, "nodes": [)";
  EXPECT_THAT(
      misfit_of(
          graph +
          R"({"op": "softmax", "inputs": {"x": "x"}}, {"op": "reduce", "inputs": {"x": 0}, "axes": 1}]})"),
      HasSubstr(
          R"(the output "y" does not fit in one kernel: its reductions do not all run along the same rows)"));
  EXPECT_THAT(
      misfit_of(
          graph +
          R"({"op": "elementwise", "inputs": {"x": "x"}, "expr": "-x"}, {"op": "conv1d", "inputs": {"x": 0, "w": "w"}}]})"),
      HasSubstr("operands must be inputs"));
  EXPECT_THAT(
      misfit_of(graph + R"({"op": "cumsum", "inputs": {"x": "x"}}, {"op": "softmax", "inputs": {"x": 0}}]})"),
      HasSubstr("a cumulative sum shares a kernel with no other reduction"));
}

TEST(Fusion, RefusesAChainOfStencilsBeforeItGrowsExponentially) {
  Json json = Json::parse(R"({"op": "graph", "inputs": {"x": [2, 2, 2, 2, 2, 2, 2, 2, 2, 2]}, "nodes": []})");
  Json last = "x";
  for (int step = 0; step < 60; ++step) {
    Shape perm{1, 2, 3, 4, 5, 6, 7, 8, 9, 0};
    std::swap(perm[0], perm[1 + (step % 7)]);
    json["nodes"].push_back({{"op", "transpose"}, {"inputs", {{"x", last}}}, {"perm", perm}});
    json["nodes"].push_back(
        {{"op", "elementwise"}, {"inputs", {{"a", last}, {"b", 2 * step}}}, {"expr", "a + b"}});
    last = (2 * step) + 1;
  }
  json["outputs"]["y"] = last;
  EXPECT_THAT(misfit_of(json.dump()), HasSubstr("more than 8192 operations"));
}

TEST(Fusion, RefusesAChainOfConvolutionsAtItsFirstLink) {
  Json json = Json::parse(R"({"op": "graph", "inputs": {"x": [1, 1, 1, 1]}, "nodes": []})");
  Json last = "x";
  for (int step = 0; step < 64; last = step++)
    json["nodes"].push_back({{"op", "conv2d"}, {"inputs", {{"x", last}, {"w", last}}}});
  json["outputs"]["y"] = last;
  EXPECT_THAT(misfit_of(json.dump()), HasSubstr("operands must be inputs"));
}

TEST(Fusion, EndsWhereTwoOutputsWantOtherSplitsOfOneAxis) {
  EXPECT_THAT(misfit_of(R"({"op": "graph", "inputs": {"x": [4, 1], "y": [4, 2, 3], "z": [4, 2, 5]},
      "outputs": {"a": 0, "b": 3, "c": 6}, "nodes": [{"op": "reduce", "inputs": {"x": "x"}, "axes": 1},
      {"op": "softmax", "inputs": {"x": "y"}}, {"op": "reshape", "inputs": {"x": 1}, "shape": [4, 6]},
      {"op": "reduce", "inputs": {"x": 2}, "axes": 1},
      {"op": "softmax", "inputs": {"x": "z"}}, {"op": "reshape", "inputs": {"x": 4}, "shape": [4, 10]},
      {"op": "reduce", "inputs": {"x": 5}, "axes": 1}]})"),
              HasSubstr("the same rows"));
}

TEST(Fusion, KeepsAKernelsParametersWithinWhatOpenClPromises) {
  Json json{{"op", "graph"}, {"nodes", Json::array()}};
  for (int k = 0; k < 64; ++k) {
    json["inputs"]["x" + std::to_string(k)] = Shape{8};
    json["outputs"]["y" + std::to_string(k)] = "x" + std::to_string(k);
  }
  EXPECT_THAT(output_groups(workload_from(json.dump())),
              ElementsAre(testing::SizeIs(48), testing::SizeIs(16)));
}

TEST(Fusion, KeepsVectorsOnStridedRows) {
  const auto source = [](const char* x) {
    const Workload workload = workload_from(std::string(R"({"op": "softmax", "inputs": {"x": )") + x + "}}");
    const auto space = space_for(workload, hopper(), {});
    return std::get<Candidate>(space->lower(space->proposals().at(0))).steps.at(0).source.text;
  };
  const auto loads_four = testing::ContainsRegex(R"(load_float32\(args[^;]*, 4, t[0-9]+\))");
  EXPECT_THAT(source(R"({"shape": [64, 512], "strides": [1024, 1]})"), loads_four);
  EXPECT_THAT(source(R"({"shape": [64, 512], "strides": [1025, 1]})"), testing::Not(loads_four));
  EXPECT_THAT(source(R"({"shape": [64, 512], "alignment": 4})"), testing::Not(loads_four));
}

}  // namespace
}  // namespace kernmill::compiler::test
