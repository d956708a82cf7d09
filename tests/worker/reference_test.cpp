// The host reference against values worked by hand.

#include <atomic>
#include <limits>
#include <numbers>
#include <numeric>
#include <set>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "compiler/worker/validate/parallel.hpp"
#include "compiler/worker/validate/reference/reference.hpp"
#include "tests/support/devices.hpp"

namespace kernmill::worker {
namespace {

using Values = std::vector<double>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// A pattern that starts with these values: it looks for a seed that gives each a choice of its own.
Pattern pattern_of(const Values& values) {
  for (uint32_t seed = 0;; ++seed) {
    Pattern pattern{.choices = Values(Pattern::kMaxChoices), .seed = seed};
    std::set<size_t> used;
    for (size_t i = 0; i < values.size(); ++i) {
      used.insert(pattern.choice(i));
      pattern.choices[pattern.choice(i)] = values[i];
    }
    if (used.size() == values.size()) return pattern;
  }
}

/// The elements of all the outputs, one after another.
std::vector<Interval> results_of(const std::string& members, const Patterns& patterns) {
  const Workload workload = workload_from("{" + members + "}");
  const Structure structure(workload.graph());
  const Reference reference(structure, patterns, {});
  std::vector<Interval> results;
  for (const Graph::Output& output : workload.graph().outputs()) {
    for (int64_t i = 0; i < product(output.tensor.shape).value(); ++i)
      results.push_back(reference.element(output, i));
  }
  return results;
}

struct Worked {
  std::string workload;
  std::map<std::string, Values> inputs;
  Values expected;
};

const Values kNine{1, 2, 3, 4, 5, 6, 7, 8, 9};

const std::vector<Worked> kWorked{
    {R"j("op": "dense", "inputs": {"x": [2, 2], "w": [3, 2], "bias": [3], "s": [2, 1]}, "epilogue": "relu(out) * s")j",
     {{"x", {1, 2, 3, 4}}, {"w", {1, 0, 0, 1, -1, -1}}, {"bias", {10, 20, 5}}, {"s", {1, 2}}},
     {11, 22, 2, 26, 48, 0}},
    {R"("op": "matmul", "inputs": {"a": [2, 2, 1], "b": [2, 3]}, "transpose_a": true)",
     {{"a", {1, 2, 3, 4}}, {"b", {1, 2, 3, 4, 5, 6}}},
     {9, 12, 15, 19, 26, 33}},
    {R"("op": "matmul", "inputs": {"a": [1, 2], "b": [3, 2]}, "transpose_b": true)",
     {{"a", {1, 10}}, {"b", {1, 2, 3, 4, 5, 6}}},
     {21, 43, 65}},
    {R"("op": "matmul", "inputs": {"a": [1, 0], "b": [0, 2]})", {{"a", {}}, {"b", {}}}, {0, 0}},
    {R"("op": "conv2d", "inputs": {"x": [1, 1, 3, 3], "w": [1, 1, 2, 2]}, "stride": 2, "padding": [1, 1, 0, 0])",
     {{"x", kNine}, {"w", {1000, 100, 10, 1}}},
     {1, 23, 407, 5689}},
    {R"("op": "conv2d", "inputs": {"x": [1, 1, 3, 2], "w": [2, 1, 2, 1], "bias": [2]}, "groups": 2,
        "dilation": 2, "layout": "nhwc")",
     {{"x", {1, 2, 3, 4, 5, 6}}, {"w", {10, 1, 100, 1}}, {"bias", {0.5, -0.5}}},
     {15.5, 205.5}},
    {R"("op": "conv2d_transpose", "inputs": {"x": [1, 1, 1, 2], "w": [1, 2, 1, 3]}, "stride": [1, 2],
        "padding": [0, 1], "output_padding": [0, 1])",
     {{"x", {1, 10}}, {"w", {1, 2, 3, 4, 5, 6}}},
     {2, 13, 20, 30, 5, 46, 50, 60}},
    {R"("op": "conv2d_grad", "inputs": {"x": [1, 1, 1, 6], "w": [1, 1, 1, 3]}, "stride": 2, "outputs": ["dx"])",
     {{"dy", {1, 10}}, {"w", {1, 2, 3}}},
     {1, 2, 13, 20, 30, 0}},
    {R"("op": "conv2d_grad", "inputs": {"x": [2, 1, 1, 3], "w": [1, 1, 1, 3]}, "stride": 2, "padding": [0, 1],
        "outputs": ["dw"])",
     {{"x", {1, 2, 3, 4, 5, 6}}, {"dy", {1, 10, 100, 1000}}},
     {5020, 6431, 502}},
    {R"("op": "pool2d", "inputs": {"x": [1, 1, 3, 3]}, "kernel": 2, "ceil_mode": true)",
     {{"x", kNine}},
     {5, 6, 8, 9}},
    {R"("op": "pool2d", "inputs": {"x": [1, 1, 1, 4]}, "mode": "avg", "kernel": [1, 3], "stride": 2,
        "padding": [0, 1], "ceil_mode": true)",
     {{"x", {1, 2, 3, 4}}},
     {1, 3, 2}},
    {R"("op": "pool2d", "inputs": {"x": [1, 3, 3, 1]}, "mode": "avg", "kernel": 2, "padding": [1, 1, 0, 0],
        "count_include_pad": false, "layout": "nhwc")",
     {{"x", kNine}},
     {1, 2.5, 5.5, 7}},
    // The middle window lies wholly in the padding.
    {R"("op": "pool2d", "inputs": {"x": [1, 1, 1, 2]}, "kernel": [1, 2], "stride": 1, "dilation": 3,
        "padding": [0, 2])",
     {{"x", {kNan, -2}}},
     {-2, -kInfinity, kNan}},
    {R"("op": "pool2d", "inputs": {"x": [1, 1, 1, 2]}, "kernel": [1, 2], "stride": 1, "dilation": 3,
        "padding": [0, 2], "mode": "avg")",
     {{"x", {1, 2}}},
     {1, 0, 0.5}},
    {R"("op": "pool2d", "inputs": {"x": [1, 1, 1, 2]}, "kernel": [1, 2], "stride": 1, "dilation": 3,
        "padding": [0, 2], "mode": "avg", "count_include_pad": false)",
     {{"x", {1, 2}}},
     {2, kNan, 1}},
    {R"("op": "softmax", "inputs": {"x": [3, 2]})",
     {{"x", {-kInfinity, 7, -kInfinity, -kInfinity, 1, kInfinity}}},
     {0, 1, kNan, kNan, kNan, kNan}},
    {R"("op": "rms_norm", "inputs": {"x": [1, 2]})", {{"x", {1, kInfinity}}}, {0, kNan}},
    {R"j("op": "elementwise", "inputs": {"a": [2, 1], "b": [2]}, "expr": "where(a > b, a, log(b))")j",
     {{"a", {-2, 3}}, {"b", {1, -1}}},
     {0, kNan, 3, 3}},
    {R"j("op": "reduce", "inputs": {"x": [2, 2, 2], "y": [2]}, "expr": "x * y", "axes": [0, 2], "reduction": "mean")j",
     {{"x", {1, 2, 3, 4, 5, 6, 7, 8}}, {"y", {1, 10}}},
     {21.5, 32.5}},
    {R"("op": "reduce", "inputs": {"x": [3, 2]}, "axes": [0], "reduction": "max")",
     {{"x", {-3, 1, -1, kNan, -2, 5}}},
     {-1, kNan}},
    {R"("op": "softmax", "inputs": {"x": [2, 2]}, "axis": 0)",
     {{"x", {1000, 0, 1000, 1.0986122886681098}}},
     {0.5, 0.25, 0.5, 0.75}},
    {R"("op": "softmax", "inputs": {"x": [2]}, "log": true)",
     {{"x", {3, 3}}},
     {-std::numbers::ln2, -std::numbers::ln2}},
    {R"("op": "layer_norm", "inputs": {"x": [2, 2], "scale": [2], "bias": [2]}, "epsilon": 16)",
     {{"x", {1, 7, 4, 4}}, {"scale", {10, 20}}, {"bias", {1, 2}}},
     {-5, 14, 1, 2}},
    {R"("op": "rms_norm", "inputs": {"x": [1, 2]}, "epsilon": 75)", {{"x", {1, 7}}}, {0.1, 0.7}},
    {R"("op": "transpose", "inputs": {"x": [1, 2, 3]}, "perm": [2, 0, 1])",
     {{"x", {1, 2, 3, 4, 5, 6}}},
     {1, 4, 2, 5, 3, 6}},
    // Views: overlapping rows, and a stride of 0.
    {R"("op": "matmul", "inputs": {"a": {"shape": [2, 2], "strides": [1, 1]}, "b": {"shape": [2, 2], "strides": [3, 0]}})",
     {{"a", {1, 2, 3}}, {"b", {10, kNan, kNan, 100}}},
     {210, 210, 320, 320}},
    {R"("op": "dense", "inputs": {"x": [2], "w": [3, 2]})",
     {{"x", {1, 10}}, {"w", {1, 2, 3, 4, 5, 6}}},
     {21, 43, 65}},
    {R"("op": "conv1d", "inputs": {"x": [1, 2, 3], "w": [1, 2, 2]}, "padding": 1)",
     {{"x", {1, 2, 3, 4, 5, 6}}, {"w", {1000, 100, 10, 1}}},
     {104, 1245, 2356, 3060}},
    {R"("op": "conv1d", "inputs": {"x": [1, 1, 2], "w": [1, 1, 2]}, "padding": 1)",
     {{"x", {1, 2}}, {"w", {kInfinity, 1}}},
     {kNan, kInfinity, kInfinity}},
    {R"("op": "conv3d_grad", "inputs": {"x": [1, 1, 3, 1, 2], "w": [1, 1, 2, 1, 2]}, "outputs": ["dx", "dw", "dbias"])",
     {{"x", {1, 2, 3, 4, 5, 6}}, {"w", {1, 2, 3, 4}}, {"dy", {1, 10}}},
     {1, 2, 13, 24, 30, 40, 31, 42, 53, 64, 11}},
    {R"("op": "pool3d", "inputs": {"x": [1, 1, 2, 2, 2]}, "kernel": [2, 1, 2], "outputs": ["out", "indices"])",
     {{"x", {1, 7, 3, 4, 7, 6, 5, 2}}},
     {7, 5, 1, 6}},
    {R"("op": "pool1d_grad", "inputs": {"x": [1, 1, 4]}, "kernel": 2, "stride": 1)",
     {{"dy", {1, 10, 100}}, {"indices", {1, 1, 3}}},
     {0, 11, 0, 100}},
    {R"("op": "argmax", "inputs": {"x": [3, 3]}, "axis": 1)",
     {{"x", {1, 5, 5, 9, kNan, kNan, -0.0, 0, -1}}},
     {1, 1, 0}},
    {R"("op": "argmin", "inputs": {"x": [2, 2]})", {{"x", {3, 2, 1, 1}}}, {2}},
    {R"("op": "reduce", "inputs": {"x": [2, 2]}, "axes": [1], "reduction": "min", "dtype": "int8")",
     {{"x", {5, 7, -3, -128}}},
     {5, -128}},
    {R"("op": "reduce", "inputs": {"x": [2]}, "dtype": "int8")", {{"x", {100, 100}}}, {-56}},
    {R"("op": "batch_norm", "inputs": {"x": [2, 2]}, "epsilon": 16, "outputs": ["out", "mean", "variance"])",
     {{"x", {1, 4, 7, 4}}},
     {-0.6, 0, 0.6, 0, 4, 4, 9, 0}},
    {R"("op": "group_norm", "inputs": {"x": [1, 4], "bias": [4]}, "groups": 2, "epsilon": 0)",
     {{"x", {1, 3, 8, 2}}, {"bias", {10, 20, 30, 40}}},
     {9, 21, 31, 39}},
    {R"("op": "cumsum", "inputs": {"x": [3, 2]}, "axis": 0)",
     {{"x", {1, 2, 3, 4, 5, 6}}},
     {1, 2, 4, 6, 9, 12}},
    {R"("op": "cumsum", "inputs": {"x": [3]}, "reverse": true, "exclusive": true)",
     {{"x", {1, 2, 4}}},
     {6, 4, 0}},
    {R"("op": "gather", "inputs": {"x": [3], "index": {"shape": [4], "dtype": "int64"}})",
     {{"x", {10, 20, 30}}, {"index", {2, -3, 3, -4}}},
     {30, 10, 0, 0}},
    {R"("op": "scatter_add", "inputs": {"x": [3], "index": {"shape": [4], "dtype": "int32"}, "src": [4]})",
     {{"x", {100, 200, 300}}, {"index", {2, 0, -1, 3}}, {"src", {1, 2, 4, 8}}},
     {102, 200, 305}},
    {R"("op": "scatter", "inputs": {"x": [3], "index": {"shape": [4], "dtype": "int32"}, "src": [4]})",
     {{"x", {100, 200, 300}}, {"index", {2, 0, -1, 3}}, {"src", {1, 2, 4, 8}}},
     {2, 200, 4}},
    {R"("op": "cast", "inputs": {"x": [4]}, "to": "int8")",
     {{"x", {-1.9, 300, kNan, -kInfinity}}},
     {-1, 127, 0, -128}},
    {R"("op": "graph", "inputs": {"x": [2, 3], "t": {"shape": [2, 3], "strides": [1, 2]}}, "outputs": {"a": 1, "b": 3},
        "nodes": [{"op": "reshape", "inputs": {"x": "x"}, "shape": [3, 2]}, {"op": "reduce", "inputs": {"x": 0}, "axes": [0]},
                  {"op": "reshape", "inputs": {"x": "t"}, "shape": [3, 2]}, {"op": "reduce", "inputs": {"x": 2}, "axes": [0]}])",
     {{"x", {1, 2, 3, 4, 5, 6}}, {"t", {1, 2, 3, 4, 5, 6}}},
     {9, 12, 10, 11}},
    // A product of computed operands, of which one is an output too.
    {R"("op": "graph", "inputs": {"x": [2, 2]}, "outputs": {"a": "sums", "b": 2},
        "nodes": [{"op": "cumsum", "inputs": {"x": "x"}, "name": "sums"},
                  {"op": "matmul", "inputs": {"a": "sums", "b": "sums"}},
                  {"op": "reduce", "inputs": {"y": 1, "x": "x"}, "expr": "y - x", "axes": [1], "reduction": "max"}])",
     {{"x", {1, 2, 3, 4}}},
     {1, 3, 3, 7, 22, 54}},
};

TEST(Reference, GivesTheValuesWorkedByHand) {
  for (const Worked& worked : kWorked) {
    Patterns patterns;
    for (const auto& [name, values] : worked.inputs) patterns[name] = pattern_of(values);
    Values found;
    for (const Interval& result : results_of(worked.workload, patterns)) found.push_back(result.value);
    EXPECT_THAT(found, testing::Pointwise(testing::NanSensitiveDoubleNear(1e-9), worked.expected))
        << worked.workload;
  }
}

TEST(Reference, LetsASumOverflowOnTheWayToAFiniteTotal) {
  const Interval total = results_of(R"("op": "reduce", "inputs": {"x": [3]}, "expr": "x * 3e38")",
                                    {{"x", pattern_of({1, 1, -1})}})
                             .front();
  EXPECT_TRUE(total.admits(3e38, DType::float32));
  EXPECT_TRUE(total.admits(kInfinity, DType::float32));
  EXPECT_FALSE(total.admits(kNan, DType::float32));
}

constexpr int64_t kLarge = (int64_t{1} << 60) + 1;

/// The values of pattern_of() are positions in `integers`.
Pattern integer_pattern(const std::vector<int64_t>& integers) {
  Values positions(integers.size());
  std::iota(positions.begin(), positions.end(), 0);
  Pattern pattern = pattern_of(positions);
  std::vector<int64_t> choices;
  choices.reserve(pattern.choices.size());
  for (const double position : pattern.choices) choices.push_back(integers.at(static_cast<size_t>(position)));
  pattern.set_integers(choices);
  return pattern;
}

TEST(Reference, IsExactOnIntegersThatNoDoubleHolds) {
  const Patterns patterns{{"x", integer_pattern({kLarge, kLarge + 1, -kLarge})},
                          {"w", integer_pattern({3, 1, 2})}};
  const auto last = [&](const std::string& members) {
    const Interval result = results_of(members + R"(, "dtype": "int64")", patterns).back();
    EXPECT_TRUE(result.is_point()) << members;
    return result.integer;
  };
  EXPECT_EQ(last(R"("op": "dense", "inputs": {"x": [3], "w": [1, 3]})"), 2 * kLarge + 1);
  EXPECT_EQ(last(R"("op": "reduce", "inputs": {"x": [3]})"), kLarge + 1);
  EXPECT_EQ(last(R"("op": "reduce", "inputs": {"x": [3]}, "reduction": "max")"), kLarge + 1);
  EXPECT_EQ(last(R"("op": "argmax", "inputs": {"x": [3]})"), 1);
  EXPECT_EQ(last(R"("op": "cumsum", "inputs": {"x": [2]})"), 2 * kLarge + 1);
  EXPECT_EQ(last(R"("op": "elementwise", "inputs": {"x": [1]}, "expr": "x * 16")"), 16);
}

TEST(Reference, LetsEitherOfTwoCloseRealsWinAnArgmax) {
  const auto winner = [](const Values& x) {
    return results_of(R"j("op": "graph", "inputs": {"x": [4]}, "outputs": {"y": 1},
        "nodes": [{"op": "elementwise", "inputs": {"x": "x"}, "expr": "tanh(x)"}, {"op": "argmax", "inputs": {"x": 0}}])j",
                      {{"x", pattern_of(x)}})
        .front();
  };
  EXPECT_TRUE(winner({0, 1, 2, 0}).is_point());
  const Interval close = winner({0, 8, 9, 0});
  EXPECT_EQ(std::tie(close.integer, close.low, close.high), std::tuple(2, 1, 2));
}

TEST(Reference, AddsLongRowsInPartsAsItWouldInOrder) {
  const Pattern x{.choices = {1, -2, 3, 5}, .seed = 1, .keep = 1 << 24};
  const std::vector<Interval> sums =
      results_of(R"("op": "cumsum", "inputs": {"x": [3000]}, "reverse": true)", {{"x", x}});
  double sum = 0;
  for (int64_t i = 3000; i-- > 0;) ASSERT_EQ(sums[i].value, sum += x.at(i)) << i;

  // The first 5 comes in a later part than the first.
  const Pattern rare{.choices = {5}, .seed = 4, .keep = 1 << 11};
  int64_t first = 0;
  while (rare.at(first) == 0) ++first;
  ASSERT_GT(first, 1 << 20);
  const std::string members = R"("op": "argmax", "inputs": {"x": [)" + std::to_string(first + 9) + "]}";
  EXPECT_EQ(results_of(members, {{"x", rare}}).front().integer, first);
}

TEST(ParallelFor, RunsEachTaskOnceWhereTasksCallItToo) {
  constexpr int64_t kEach = 20;
  std::vector<std::atomic<int>> runs(kEach * kEach * kEach);
  parallel_for(kEach, [&](int64_t i) {
    parallel_for(kEach, [&](int64_t j) {
      parallel_for(kEach, [&](int64_t k) { ++runs[(((i * kEach) + j) * kEach) + k]; });
    });
  });
  for (const std::atomic<int>& count : runs) ASSERT_EQ(count, 1);
}

TEST(Reference, ComputesWhatTwoNodesShareOnce) {
  // Each level reads the one before it twice.
  std::string nodes = R"({"op": "cumsum", "inputs": {"x": "x"}})";
  for (int level = 0; level < 50; ++level) {
    nodes += fmt::format(R"(, {{"op": "elementwise", "inputs": {{"a": {0}}}, "expr": "-a"}},
        {{"op": "elementwise", "inputs": {{"a": {0}, "b": {1}}}, "expr": "a - b"}})",
                         2 * level, 2 * level + 1);
  }
  const std::string graph =
      R"("op": "graph", "inputs": {"x": [2]}, "outputs": {"y": 100}, "nodes": [)" + nodes + "]";
  EXPECT_EQ(results_of(graph, {{"x", pattern_of({1, 2})}}).back().value, 0x3p50);
}

}  // namespace
}  // namespace kernmill::worker
