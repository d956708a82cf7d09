// Tensors with a dtype, strides and an alignment of their own, and sizes with ranges.

#include "core/graph.hpp"
#include "tests/core/helpers.hpp"

namespace kernmill {
namespace {

std::string copy_of(const std::string& x, const std::string& rest = "") {
  return "'op': 'elementwise', 'expr': 'x', 'inputs': {'x': " + x + '}' + (rest.empty() ? "" : ", " + rest);
}

TEST(Descriptor, GivesEachTensorItsOwnLayout) {
  const Workload workload =
      workload_of(copy_of("{'shape': [4, 6], 'dtype': 'int8', 'strides': [0, 2], 'alignment': 1}",
                          "'dtype': 'bf16', 'out': {'strides': [1, 5]}"));
  EXPECT_EQ(*workload.input("x"), (TensorDesc{"x", DType::int8, {4, 6}, {0, 2}, 1}));
  EXPECT_EQ(workload.input("x")->bytes(), 11);
  EXPECT_EQ(workload.outputs().front(), (TensorDesc{"out", DType::bfloat16, {4, 6}, {1, 5}}));
  EXPECT_EQ(workload.outputs().front().bytes(), 2 * 29);
  EXPECT_EQ(effort_of(workload).bytes, 11 + 2 * 24);
  expect_parses_back(workload);
}

TEST(Descriptor, TwoSpellingsHaveOneKey) {
  expect_one_key({
      {copy_of("[4, 6]"), copy_of("{'shape': [4, 6], 'strides': [6, 1], 'alignment': 256, 'dtype': 'fp32'}",
                                  "'out': {'shape': [4, 6]}")},
      {copy_of("[4]", "'dtype': 'half'"),
       copy_of("{'shape': [4], 'dtype': 'half'}", "'out': {'dtype': 'half'}")},
      {copy_of("[4]", "'out': {'dtype': 'half'}"),
       copy_of("{'shape': [4], 'dtype': 'fp32'}", "'dtype': 'half'")},
      {copy_of("[1, 6]"), copy_of("{'shape': [1, 6], 'strides': [9223372036854775807, 1]}")},
      {copy_of("[0, 6]"), copy_of("{'shape': [0, 6], 'strides': [1, 0]}")},
      {copy_of("{'shape': [3, 1, 6], 'strides': [8, 0, 1]}"),
       copy_of("{'shape': [3, 1, 6], 'strides': [8, 77, 1]}")},
  });
}

TEST(Descriptor, OnlySizesAndStridesLeaveTheSizelessKeyAlone) {
  const auto sizeless = [](const std::string& x) { return workload_of(copy_of(x)).sizeless_key(); };
  const std::string padded = sizeless("{'shape': [4, 6], 'strides': [8, 1]}");
  EXPECT_EQ(padded, sizeless("{'shape': [9, 7], 'strides': [16, 1]}"));
  EXPECT_NE(padded, sizeless("[4, 6]"));
  EXPECT_NE(padded, sizeless("{'shape': [4, 6], 'strides': [8, 1], 'alignment': 4}"));
  EXPECT_NE(padded, sizeless("{'shape': [4, 6], 'strides': [8, 1], 'dtype': 'int32'}"));
}

TEST(Descriptor, AnotherBatchKeepsTheLayout) {
  const Workload workload =
      workload_of(copy_of("{'shape': [4, 6], 'strides': [1, 4]}", "'out': {'strides': [8, 1]}"));
  const Workload larger = workload.with_batch(10);
  EXPECT_EQ(larger.input("x")->strides, (Shape{1, 10}));
  EXPECT_EQ(larger.outputs().front().strides, (Shape{8, 1}));
  EXPECT_EQ(larger.with_batch(4).key(), workload.key());
}

TEST(Descriptor, RefusesWithThePlaceAndTheCause) {
  expect_refused({
      {copy_of("{}"), "/inputs/x/shape", "is missing"},
      {copy_of("{'shape': [4], 'stride': [1]}"), "/inputs/x/stride", "did you mean \"strides\""},
      {copy_of("{'shape': [4], 'dtype': 'uint32'}"), "/inputs/x/dtype", "must be one of"},
      {copy_of("{'shape': [4], 'strides': [1, 1]}"), "/inputs/x/strides", "one for each axis"},
      {copy_of("{'shape': [4], 'strides': [-1]}"), "/inputs/x/strides/0", "at least 0"},
      {copy_of("{'shape': [4, 4], 'strides': [9223372036854775807, 1]}"), "/inputs/x/strides",
       "past the limit"},
      {copy_of("{'shape': [4], 'alignment': 12}"), "/inputs/x/alignment", "a power of two"},
      {copy_of("{'shape': [4], 'alignment': 2}"), "/inputs/x/alignment", "at least 4"},
      {copy_of("[4]", "'out': [4]"), "/out", "an object"},
      {copy_of("[4]", "'out': {'shape': [5]}"), "/out/shape", "the result is [4], not [5]"},
      {copy_of("[4]", "'out': {'strides': [0]}"), "/out/strides", "overlap"},
      {copy_of("[4, 6]", "'out': {'strides': [5, 1]}"), "/out/strides", "needs at least 6"},
      {copy_of("[4, 6]", "'out': {'strides': [1e15, 1]}"), "/out/strides", "past the limit"},
  });
}

const std::string kT = "'ranges': {'T': [1, 64]}";

TEST(Ranges, ShapesAreFormulasAndTensorsAreTheLargest) {
  const Workload workload = workload_of(
      "'op': 'reshape', 'shape': [-1, 3], 'inputs': {'x': {'shape': ['T', 6], 'strides': [1, 'T']}}, " + kT);
  EXPECT_EQ(to_string(workload.graph().outputs().front().tensor.shape), "[T * 6 / 3, 3]");
  EXPECT_EQ(results_of(workload), "out: float32 [128, 3]");
  EXPECT_FALSE(workload.batch());
  expect_parses_back(workload);
  EXPECT_EQ(
      workload.at({{"T", int64_t{5}}}).key(),
      workload_of("'op': 'reshape', 'shape': [10, 3], 'inputs': {'x': {'shape': [5, 6], 'strides': [1, 5]}}")
          .key());
  for (const Config& sizes : {Config{}, Config{{"T", int64_t{65}}}})
    EXPECT_EQ(error_from([&] { workload.at(sizes); }).code(), ErrorCode::invalid_request);
}

TEST(Ranges, ASliceMayStartAtANamedSize) {
  const Workload workload = workload_of(
      "'op': 'slice', 'inputs': {'x': ['P + T']}, 'start': 'P', 'ranges': {'P': [1, 64], 'T': [1, 8]}");
  EXPECT_EQ(results_of(workload.at({{"P", int64_t{9}}, {"T", int64_t{2}}})), "out: float32 [2]");
  expect_parses_back(workload);
}

TEST(Ranges, ASliceMayCountANamedSizeFromTheEnd) {
  const Workload last =
      workload_of("'op': 'slice', 'inputs': {'x': [16]}, 'start': '-T', 'ranges': {'T': [2, 5]}");
  EXPECT_EQ(last.at({{"T", 3}}).outputs().front().shape, Shape{3});
}

TEST(Ranges, TwoSpellingsHaveOneKey) {
  expect_one_key({
      {copy_of("['T + 1']", kT), copy_of("['(T)+1']", "'ranges': {'T': {'min': 1, 'max': 64}}")},
      {copy_of("['T']", "'ranges': {'T': {'min': 8, 'max': 64, 'multiple_of': 8}}"),
       copy_of("['T']", "'ranges': {'T': {'min': 1, 'max': 70, 'multiple_of': 8}}")},
      {copy_of("[8]"), copy_of("['2 * N']", "'ranges': {'N': [4, 4]}")},
      {copy_of("[4, 'T']", kT), copy_of("['N', 'T']", "'ranges': {'N': [4, 4], 'T': [1, 64]}")},
      {copy_of("[4, 'T']", kT), copy_of("{'shape': [4, 'T'], 'strides': ['2 * T - T', 1]}", kT)},
  });
}

TEST(Ranges, RefusesWithThePlaceAndTheCause) {
  const std::string sum = '\'' + repeat("T + ", 90) + "T'";
  expect_refused({
      {copy_of("['T']"), "/inputs/x/0", "a whole number"},
      {copy_of("['U']", kT), "/inputs/x/0", "unknown size \"U\""},
      {copy_of("['T - 1']", kT), "/inputs/x/0", "may be 0, but must be at least 1"},
      {copy_of("['T % 2']", kT), "/inputs/x/0", "a size made with"},
      {copy_of("['64 / (T - 1)']", kT), "/inputs/x/0", "a divisor below 1"},
      {copy_of("['T * 1e15 * 1e15 / 1e15']", kT), "/inputs/x/0", "may pass the limit"},
      {copy_of("['T', 1e15]", kT), "/inputs/x", "past the limit"},
      {copy_of("[4]", "'ranges': {'T': [0, 4]}"), "/ranges/T/0", "from 1"},
      {copy_of("[4]", "'ranges': {'T': [5, 4]}"), "/ranges/T/1", "from 5"},
      {copy_of("[4]", "'ranges': {'T': 4}"), "/ranges/T", "[min, max]"},
      {copy_of("[4]", "'ranges': {'max': [1, 4]}"), "/ranges/max", "cannot name a size"},
      {copy_of("[4]", "'ranges': {'T': {'min': 5, 'max': 7, 'multiple_of': 4}}"), "/ranges/T/multiple_of",
       "no multiple"},
      {copy_of("[4, 6]", "'out': {'strides': ['T', 1]}, " + kT), "/out/strides", "with T=1: "},
      {"'op': 'matmul', 'inputs': {'a': [2, 'T'], 'b': [64, 2]}, " + kT, "/inputs/b", "is T and 64"},
      {"'op': 'pool1d', 'kernel': 1, 'inputs': {'x': [1, 2, 'T']}, " + kT, "/inputs/x", "needs a fixed size"},
      {"'op': 'slice', 'start': 1, 'inputs': {'x': ['T']}, " + kT, "/inputs", "may be 0"},
      // The canonical form would not parse.
      {"'op': 'graph', 'outputs': {'y': 1}, 'inputs': {'x': [" + sum + "]}, " + kT +
           ", 'nodes': [{'op': 'concatenate', 'inputs': {'a': 'x'}, 'order': [" + repeat("'a', ", 15) +
           "'a']}, {'op': 'reshape', 'inputs': {'x': 0}, 'shape': [-1]}]",
       "/nodes/0", "the formula of a size"},
  });
}

}  // namespace
}  // namespace kernmill
