// The host reference against values worked by hand, and the rules that say when a result is right.

#include <algorithm>
#include <limits>
#include <numbers>

#include <gmock/gmock.h>

#include "compiler/worker/validate/gates.hpp"
#include "compiler/worker/validate/test_case.hpp"
#include "compiler/worker/validate/timing.hpp"
#include "tests/support/devices.hpp"

namespace kernmill::worker {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Optional;
using Values = std::vector<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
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
};

TEST(Reference, GivesTheValuesWorkedByHand) {
  for (const Worked& worked : kWorked) {
    const Workload workload = workload_from("{" + worked.workload + "}");
    Patterns patterns;
    for (const auto& [name, values] : worked.inputs) patterns[name] = pattern_of(values);
    const Tensor& output = workload.outputs().front();
    const Formula formula = formula_for(workload, output, patterns);
    Values found;
    for (int64_t i = 0; i < element_count(output.shape); ++i) found.push_back(formula(i).value);
    EXPECT_THAT(found, testing::Pointwise(testing::NanSensitiveDoubleNear(1e-9), worked.expected))
        << worked.workload;
  }
}

TEST(Reference, LetsASumOverflowOnTheWayToAFiniteTotal) {
  const Workload workload = workload_from(R"({"op": "reduce", "inputs": {"x": [3]}, "expr": "x * 3e38"})");
  const Patterns patterns{{"x", pattern_of({1, 1, -1})}};
  const Interval total = formula_for(workload, workload.outputs().front(), patterns)(0);
  EXPECT_TRUE(total.admits(3e38, DType::float32));
  EXPECT_TRUE(total.admits(kInfinity, DType::float32));
  EXPECT_FALSE(total.admits(kNan, DType::float32));
}

Interval bounds(std::string_view expression, const Interval& x) {
  return evaluate(Expression::parse(expression, ""), [&](const std::string&) { return x; });
}

TEST(Interval, IsWideOnlyWhereFloat32IsUnsure) {
  constexpr DType kFloat = DType::float32;
  const Interval about_one = Interval::around(1, 1e-6);
  EXPECT_TRUE(bounds("floor(x)", about_one).admits(0, kFloat));
  EXPECT_FALSE(bounds("floor(x + 0.5)", about_one).admits(0, kFloat));
  EXPECT_TRUE(bounds("x == 1", about_one).admits(1, kFloat));
  EXPECT_TRUE(bounds("x == 1", about_one).admits(0, kFloat));
  EXPECT_TRUE(bounds("1 / (x - 1)", about_one).admits(-kInfinity, kFloat));
  EXPECT_TRUE(bounds("sqrt(x - 1)", about_one).admits(kNan, kFloat));
  EXPECT_FALSE(bounds("sqrt(x)", about_one).admits(kNan, kFloat));
  EXPECT_FALSE(bounds("sqrt(-x)", about_one).admits(0, kFloat));
  EXPECT_TRUE(bounds("x + 1e9 - 1e9", about_one).admits(0, kFloat));
  EXPECT_TRUE(bounds("exp(100 * x) / exp(100 * x)", about_one).admits(kNan, kFloat));
  EXPECT_TRUE(bounds("70000 * x", about_one).admits(kInfinity, DType::float16));
  EXPECT_FALSE(bounds("70000 * x", about_one).admits(kInfinity, DType::bfloat16));
  EXPECT_FALSE(bounds("gelu(x)", about_one).admits(0.84119, kFloat)) << "the tanh form";
  EXPECT_TRUE(bounds("relu(3 * x - 1)", Interval::exactly(5)).is_point());
}

TEST(Interval, TakesALiteralForTheNearestFloat32) {
  constexpr DType kFloat = DType::float32;
  const auto mask = [](double m) { return bounds("2 + (1 - x) * -3.4028235e38", Interval::exactly(m)); };
  EXPECT_TRUE(mask(1).is_point());
  EXPECT_TRUE(mask(1).admits(2, kFloat));
  EXPECT_TRUE(mask(0).admits(std::numeric_limits<float>::lowest(), kFloat));
  EXPECT_FALSE(mask(0).admits(-kInfinity, kFloat));
  EXPECT_EQ(bounds("3.4028236e38", {}).low, kInfinity);
}

TEST(Interval, LetsSubnormalsBeFlushedButNotATailFallShort) {
  constexpr DType kFloat = DType::float32;
  for (const double found : {0, 1}) {
    EXPECT_TRUE(bounds("x > 0", Interval::operand(0x1p-140)).admits(found, kFloat));
    EXPECT_TRUE(bounds("x * x > 0", Interval::operand(0x1p-70)).admits(found, kFloat));
  }
  for (const char* gelu : {"0.5 * x * (1 + tanh(x))", "0.5 * x * (1 + erf(x))", "gelu(x)"}) {
    EXPECT_TRUE(bounds(gelu, Interval::exactly(-1e9)).admits(0, kFloat)) << gelu;
    EXPECT_FALSE(bounds(gelu, Interval::exactly(-1e9)).admits(-29.8, kFloat)) << gelu;
  }
}

/// The expression as a device would compute it.
float in_float32(const Expression& expression, float x) {
  if (expression.op == Expression::Op::input) return x;
  if (expression.op == Expression::Op::number) return static_cast<float>(expression.number);
  std::array<double, 3> operands{};
  for (size_t i = 0; i < expression.operands.size(); ++i)
    operands.at(i) = in_float32(expression.operands[i], x);
  return static_cast<float>(apply(expression.op, operands[0], operands[1], operands[2]));
}

TEST(Interval, AdmitsFloat32ArithmeticOnAnyValueWithinIt) {
  for (const char* text :
       {"log(x * x - 0.49)", "sin(1e6 * x) / cos(x * pi)", "pow(x, x * 10)", "ceil(x * 0.1 * 10)",
        "where(x * 0.1 >= 0.07, silu(x), rsqrt(x))", "gelu(x - 0.05) - tanh(erf(x))",
        "exp(200 * x) * sigmoid(-200 * x)", "min(1 / x, max(abs(x), 0.3))"}) {
    const Expression expression = Expression::parse(text, "");
    for (int tenths = -20; tenths <= 20; ++tenths) {
      const Interval result = bounds(text, Interval::around(tenths / 10.0, 1e-5));
      for (const double offset : {-9e-6, -1e-7, 0.0, 3e-6}) {
        const float found = in_float32(expression, static_cast<float>(tenths / 10.0 + offset));
        EXPECT_TRUE(result.admits(found, DType::float32)) << text << " at " << tenths / 10.0 + offset;
      }
    }
  }
}

TEST(SpecialPass, AdmitsFloat32ArithmeticAndRefusesASwallowedNan) {
  for (const std::string text :
       {"pow(x + 1, x * nan)", "pow(-2, 1 / x)", "x * x / x - x", "sqrt(x * 1e-30) * rsqrt(x)",
        "log(1 + exp(x))", "(floor(x / 3) * 3 == x) * x",
        "where(x * 1e-20, sin(x), cos(x)) + silu(x) * gelu(-x)", "min(6, relu(x))"}) {
    const Workload workload =
        workload_from(R"({"op": "elementwise", "inputs": {"x": [4000]}, "expr": ")" + text + R"("})");
    const Patterns patterns = patterns_for(workload, Data::special);
    const Expectation expectation(workload, workload.outputs().front(), patterns, Data::special, 4'000'000);
    Values found;
    for (const int64_t i : expectation.samples())
      found.push_back(in_float32(Expression::parse(text, ""), static_cast<float>(patterns.at("x").at(i))));
    EXPECT_EQ(expectation.check_samples(found), std::nullopt) << text;
    std::ranges::replace_if(found, [](double value) { return std::isnan(value); }, 0);
    EXPECT_THAT(expectation.check_samples(found), Optional(HasSubstr("nan for x = "))) << text;
  }
}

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
  EXPECT_EQ(
      tolerance_of(workload_from(R"({"op": "conv2d", "inputs": {"x": [1, 1, 3, 3], "w": [1, 1, 3, 3]}})")),
      tolerance_of(DType::float32));
}

TEST(ExactPass, ShowsOneLostTermOfALongSumEvenInBfloat16) {
  const TestCase test_case(
      workload_from(R"({"op": "reduce", "inputs": {"x": [500000]}, "dtype": "bfloat16"})"), false);
  const Pass& pass = test_case.passes().front();
  const Pattern& x = pass.patterns.at("x");
  const auto check = [&](int64_t first, int64_t end) {
    double sum = 0;
    for (int64_t i = first; i < end; ++i) sum += x.at(i);
    return pass.expectations.front().check_samples(Values{rounded(DType::bfloat16, sum)});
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
