// The inputs of each pass, the choice of samples, and the rules that say when a result is right.

#include <algorithm>
#include <array>
#include <set>

#include <gmock/gmock.h>

#include "compiler/worker/validate/coordinates.hpp"
#include "compiler/worker/validate/samples.hpp"
#include "compiler/worker/validate/test_case.hpp"
#include "tests/support/devices.hpp"

namespace kernmill::worker {
namespace {

using testing::HasSubstr;
using testing::Optional;

TEST(TestCase, IsNotConclusiveWhereAnyResultWouldPass) {
  const auto is_conclusive = [](const std::string& text) {
    return TestCase(
               workload_from(R"({"op": "elementwise", "inputs": {"x": [3]}, "expr": ")" + text + R"("})"),
               false)
        .is_conclusive();
  };
  EXPECT_TRUE(is_conclusive("1 / x"));
  EXPECT_TRUE(is_conclusive("x * nan"));
  EXPECT_FALSE(is_conclusive("where(x, 1, 1) / (sin(1) - sin(1))"));
}

TEST(Tolerance, IsNotWidenedByResultsThatOverflow) {
  const TestCase test_case(
      workload_from(
          R"j({"op": "elementwise", "inputs": {"x": [999]}, "expr": "where(x > 1, exp(200 * x), x)"})j"),
      false);
  EXPECT_LT(test_case.passes().back().expectations.front().root_mean_square(), 2);
}

TEST(Tolerance, IsTheSameForAConvolutionAsForAnyFloat32) {
  const Workload workload =
      workload_from(R"({"op": "conv2d", "inputs": {"x": [1, 1, 3, 3], "w": [1, 1, 3, 3]}})");
  EXPECT_EQ(tolerance_for(workload, workload.outputs().front()), info_of(DType::float32).tolerance);
}

TEST(Offsets, AscendAndCoverTheAwkwardGroups) {
  constexpr int64_t kRows = 1000;
  const Workload workload = workload_from(
      R"({"op": "grouped_matmul", "inputs": {"a": [1000, 4], "b": [64, 4, 4], "offsets": [64]}})");
  const auto offsets = [test = TestData(workload)](Data data) {
    const Pattern pattern = test.patterns(data).at("offsets");
    std::vector<int64_t> values(64);
    for (size_t i = 0; i < values.size(); ++i) values[i] = pattern.integer_of(pattern.choice(i));
    return values;
  };
  EXPECT_TRUE(std::ranges::is_sorted(offsets(Data::real)));
  EXPECT_EQ(offsets(Data::real).back(), kRows);

  const std::vector<int64_t> exact = offsets(Data::exact);
  EXPECT_TRUE(std::ranges::is_sorted(exact));
  EXPECT_NE(std::ranges::adjacent_find(exact), exact.end());
  EXPECT_TRUE(std::ranges::any_of(exact, [](int64_t offset) { return offset % 2 == 1; }));
  EXPECT_LT(exact.back(), kRows);

  const std::vector<int64_t> bad = offsets(Data::special);
  EXPECT_FALSE(std::ranges::is_sorted(bad));
  EXPECT_LT(std::ranges::min(bad), 0);
  EXPECT_GT(std::ranges::max(bad), kRows);
}

TEST(ExactPass, ShowsOneLostTermOfALongSumEvenInBfloat16) {
  const TestCase test_case(
      workload_from(R"({"op": "reduce", "inputs": {"x": [500000]}, "dtype": "bfloat16"})"), false);
  const Pass& pass = test_case.passes().front();
  const Pattern& x = pass.patterns.at("x");
  const auto check = [&](int64_t first, int64_t end) {
    double sum = 0;
    for (int64_t i = first; i < end; ++i) sum += x.at(i);
    return pass.expectations.front().check_samples(std::array{bits_of(DType::bfloat16, sum)});
  };
  EXPECT_EQ(check(0, 500'000), std::nullopt);
  EXPECT_THAT(check(0, 499'999), Optional(HasSubstr("out is")));
  EXPECT_THAT(check(1, 500'000), Optional(HasSubstr("out is")));
}

TEST(RealPass, TurnsToPositiveInputsWhereOthersGiveOnlyNan) {
  const TestCase test_case(
      workload_from(R"j({"op": "reduce", "inputs": {"x": [4, 99]}, "expr": "log(x)", "axes": [1]})j"), false);
  EXPECT_EQ(test_case.passes().back().data, Data::positive);
  EXPECT_EQ(test_case.passes().back().expectations.front().share_not_finite(), 0);
}

TEST(Samples, ReachTheCornersAndTileEdgesOfAHugeTensor) {
  const Shape shape{65536, 32769};
  const std::vector<int64_t> indices = sample_indices(shape, 2000, 1);
  EXPECT_THAT(indices,
              testing::IsSupersetOf({int64_t{0}, shape[1] - 1, 65535 * shape[1], element_count(shape) - 1}));
  EXPECT_EQ(indices.back(), element_count(shape) - 1);
  for (const int64_t row : {127, 128, 65536 - 128}) {
    EXPECT_TRUE(std::ranges::any_of(indices, [&](int64_t index) { return index / shape[1] == row; })) << row;
  }
  EXPECT_THAT(sample_indices({2, 2}, 8, 1), testing::ElementsAre(0, 1, 2, 3));
}

const Pass& pass_of(const TestCase& test_case, Data data) {
  const auto pass = std::ranges::find(test_case.passes(), data, &Pass::data);
  return test_case.passes().at(pass - test_case.passes().begin());
}

TEST(IndexInputs, CoverTheirAxisFromEitherEndAndLeaveItOnlyInTheSpecialPass) {
  const TestCase test_case(workload_from(R"({"op": "embedding",
      "inputs": {"w": [300, 8], "index": {"shape": [5000], "dtype": "int64"}}})"),
                           false);
  for (const Pass& pass : test_case.passes()) {
    const std::vector<int64_t>& values = pass.patterns.at("index").integers;
    std::set<int64_t> rows;
    for (const int64_t value : values) rows.insert(value < 0 ? value + 300 : value);
    EXPECT_TRUE(std::ranges::any_of(values, [](int64_t value) { return value < 0 && value >= -300; }));
    if (pass.data == Data::special) {
      EXPECT_THAT(values, testing::IsSupersetOf({int64_t{300}, int64_t{-301}, int64_t{1} << 32, INT64_MIN}));
    } else {
      EXPECT_EQ(std::tuple(*rows.begin(), *rows.rbegin(), rows.size()), std::tuple(0, 299, 300));
    }
  }
  EXPECT_EQ(test_case.passes().size(), 3);
}

TEST(Samples, GoWhereIndicesSendAnything) {
  for (
      const char* json :
      {R"({"op": "embedding_grad", "inputs": {"w": [500000, 16], "index": {"shape": [32], "dtype": "int32"}}})",
       R"({"op": "pool2d_grad", "inputs": {"x": [8, 8, 224, 224]}, "kernel": 3, "stride": 2})"}) {
    const TestCase test_case(workload_from(json), false);
    const Expectation& expectation = test_case.passes().back().expectations.front();
    EXPECT_GT(expectation.root_mean_square(), 0.1) << json;
  }
}

TEST(Samples, AreManyWhereTheyShareACostlyRow) {
  const Workload workload =
      workload_from(R"({"op": "graph", "inputs": {"x": [32, 64, 28, 28], "w": [64, 64, 3, 3]},
      "nodes": [{"op": "conv2d", "inputs": {"x": "x", "w": "w"}}, {"op": "batch_norm", "inputs": {"x": 0}}],
      "outputs": {"y": 1}})");
  const TestData data(workload);
  const Patterns patterns = data.patterns(Data::real);
  const Reference reference(data.structure(), patterns, {});
  const Samples samples = choose_samples(reference, workload.graph().outputs().front(), {}, 300'000, 1);
  std::set<int64_t> channels;
  for (const int64_t index : samples.indices)
    channels.insert(unravel(index, workload.outputs().front().shape)[1]);
  EXPECT_GT(samples.indices.size(), 500);
  EXPECT_THAT(channels, testing::ElementsAre(0, 63));
}

TEST(SpecialPass, GivesIntegersTheirWholeRange) {
  const TestCase test_case(workload_from(R"j({"op": "elementwise", "expr": "where(m, x, y)", "dtype": "int64",
      "inputs": {"m": {"shape": [99], "dtype": "bool"}, "x": [99], "y": {"shape": [99], "dtype": "uint8"}}})j"),
                           false);
  const Patterns& special = pass_of(test_case, Data::special).patterns;
  EXPECT_THAT(special.at("x").integers,
              testing::IsSupersetOf({INT64_MIN, INT64_MAX, (int64_t{1} << 53) + 1}));
  EXPECT_EQ(std::ranges::min(special.at("y").choices), 0);
  EXPECT_EQ(std::ranges::max(special.at("y").choices), 255);
  for (const Pass& pass : test_case.passes())
    EXPECT_THAT(pass.patterns.at("m").choices, testing::ElementsAre(0, 1));
}

TEST(SpecialPass, KeepsTheScalesOfBlocksFinite) {
  const TestCase test_case(workload_from(R"({"op": "scaled_matmul", "inputs": {"a": [296, 232],
      "b": {"shape": [232, 16], "dtype": "int8"}, "a_scale": [296, 2], "b_scale": [2, 1]}})"),
                           false);
  const Pass& special = pass_of(test_case, Data::special);
  for (const char* name : {"a_scale", "b_scale"})
    EXPECT_THAT(special.patterns.at(name).choices, testing::ElementsAre(1, -1)) << name;
  EXPECT_GT(special.expectations.front().share_not_finite(), 0);
}

TEST(TestData, FollowsThePrimitivesOfAGraph) {
  const TestCase test_case(workload_from(R"({"op": "graph", "dtype": "bfloat16", "outputs": {"y": 2},
      "inputs": {"x": [9000, 4], "r": [9000]},
      "nodes": [{"op": "transpose", "inputs": {"x": "x"}, "perm": [1, 0]},
                {"op": "elementwise", "inputs": {"a": 0, "r": "r"}, "expr": "a + r"},
                {"op": "layer_norm", "inputs": {"x": 1}}]})"),
                           false);
  const Pattern& thinned = pass_of(test_case, Data::exact).patterns.at("x");
  EXPECT_LT(thinned.keep, Pattern::kKeepAll / 100);
  for (const int64_t offset : {0, 3, 4 * 8999, 4 * 8999 + 3}) EXPECT_NE(thinned.at(offset), 0) << offset;
  EXPECT_GT(pass_of(test_case, Data::offset).patterns.at("x").at(0), 2900);
  EXPECT_LT(pass_of(test_case, Data::special).expectations.front().share_not_finite(), 1);
}

TEST(TestCase, IsNotConclusiveWhereOneElementWouldTakeTheHostTooLong) {
  const TestCase test_case(
      workload_from(R"({"op": "graph", "inputs": {"x": [4096, 4096]}, "outputs": {"y": 1},
      "nodes": [{"op": "matmul", "inputs": {"a": "x", "b": "x"}}, {"op": "reduce", "inputs": {"x": 0}}]})"),
      false);
  EXPECT_FALSE(test_case.is_conclusive());
}

TEST(Placement, TellsElementsFromGaps) {
  for (const Shape& strides : {Shape{1, 2, 6}, Shape{40, 1, 4}, Shape{3, 50, 7}, Shape{16, 4, 1}}) {
    const TensorDesc result{"out", DType::float32, {2, 3, 4}, strides};
    const Placement placement(result);
    std::vector<bool> is_element(result.span());
    for (int64_t index = 0; index < 24; ++index) {
      const int64_t offset = dot(unravel(index, result.shape), strides);
      is_element[offset] = true;
      EXPECT_EQ(placement.offset_of(index), offset);
      EXPECT_EQ(placement.index_at(offset), index);
    }
    EXPECT_EQ(placement.has_gaps(), result.span() > 24);
    for (int64_t offset = 0; offset < result.span(); ++offset) {
      EXPECT_EQ(placement.index_at(offset).has_value(), is_element[offset]);
      const Placement::Run run = placement.run_at(offset);
      ASSERT_GT(run.length, 0);
      for (int64_t i = 0; i < run.length; ++i) ASSERT_EQ(is_element.at(offset + i), !run.is_gap) << offset;
    }
  }
}

}  // namespace
}  // namespace kernmill::worker
