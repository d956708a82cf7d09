// What the reference admits of float32 arithmetic, and of integers that are made from it.

#include <algorithm>
#include <array>
#include <limits>

#include <gmock/gmock.h>

#include "compiler/worker/validate/reference/program.hpp"
#include "compiler/worker/validate/test_case.hpp"
#include "tests/support/devices.hpp"

namespace kernmill::worker {
namespace {

using testing::HasSubstr;
using testing::Optional;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Workload elementwise(const std::string& text) {
  return workload_from(R"({"op": "elementwise", "inputs": {"x": [4000]}, "expr": ")" + text + R"("})");
}

Expression parse(const std::string& text) {
  return std::get<primitive::Map>(elementwise(text).graph().nodes().back().op).value;
}

Interval bounds(const Expression& expression, const Interval& x) {
  return Program(expression).run({0}, [&](size_t, const Shape&) { return x; });
}

Interval bounds(const std::string& text, const Interval& x) { return bounds(parse(text), x); }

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
  if (expression.op() == Op::load) return x;
  if (expression.op() == Op::constant) return static_cast<float>(expression.real());
  std::array<double, 3> operands{};
  for (size_t i = 0; i < expression.operands().size(); ++i)
    operands.at(i) = in_float32(expression.operands()[i], x);
  if (expression.op() == Op::cast) return static_cast<float>(rounded(expression.dtype(), operands[0]));
  return static_cast<float>(apply_real(expression.op(), operands[0], operands[1], operands[2]));
}

TEST(Interval, AdmitsFloat32ArithmeticOnAnyValueWithinIt) {
  for (const char* text : {"log(x * x - 0.49)",
                           "sin(1e6 * x) / cos(x * pi)",
                           "pow(x, x * 10)",
                           "ceil(x * 0.1 * 10)",
                           "where(x * 0.1 >= 0.07, silu(x), rsqrt(x))",
                           "gelu(x - 0.05) - tanh(erf(x))",
                           "exp(200 * x) * sigmoid(-200 * x)",
                           "min(1 / x, max(abs(x), 0.3))",
                           "tan(x * pi / 2)",
                           "asin(x) + acos(x)",
                           "acosh(x * 10)",
                           "atanh(x)",
                           "log1p(x)",
                           "atan2(x - 0.5, -1)",
                           "sinh(60 * x) - cosh(x)",
                           "asinh(x) * atan(x) * erfc(9 * x)",
                           "exp2(x) + expm1(x) + log2(x) + log10(x)",
                           "round(x * 5) + trunc(x * 10) * sign(x - 0.3)",
                           "mod(x, 0.1)",
                           "fmod(x, -0.3)",
                           "mod(1, x)",
                           "floor_div(x, 0.1)",
                           "floor_div(0.6, x)",
                           "trunc_div(x, 0.2)",
                           "isnan(sqrt(x - 0.5)) || isinf(exp(x * 88.72284))"}) {
    const Expression expression = parse(text);
    for (int tenths = -20; tenths <= 20; ++tenths) {
      const Interval result = bounds(expression, Interval::around(tenths / 10.0, 1e-5));
      for (const double offset : {-9e-6, -1e-7, 0.0, 3e-6}) {
        const float found = in_float32(expression, static_cast<float>(tenths / 10.0 + offset));
        EXPECT_TRUE(result.admits(found, DType::float32)) << text << " at " << tenths / 10.0 + offset;
      }
    }
  }
}

TEST(Interval, KeepsTheLibrarysFunctionsAndRemaindersNarrow) {
  for (const char* text : {"tan(x)", "asin(x)", "atanh(x)", "log1p(x)", "atan2(x, -1)", "erfc(x)", "expm1(x)",
                           "mod(x, 0.3)", "fmod(-x, 0.3)", "floor_div(x, 0.3)", "trunc_div(x, 0.3)"}) {
    EXPECT_LT(bounds(text, Interval::around(0.5, 1e-7)).radius(), 5e-6) << text;
  }
}

TEST(Interval, MakesAnIntegerUncertainOnlyWhereItsRealIs) {
  const Expression x = Expression::load(0, DType::float32, {});
  const Expression whole = x.cast(DType::int32);
  EXPECT_TRUE(bounds(whole, Interval::around(2.5, 1e-6)).is_point());
  const Interval either = bounds(call(Op::bit_xor, whole, 1) * 10 + 1, Interval::around(3, 1e-6));
  EXPECT_EQ(std::tie(either.low, either.high), std::tuple(21, 31));
  EXPECT_EQ(bounds(whole, Interval::exactly(1e30)).integer, INT32_MAX);
  EXPECT_EQ(bounds(whole, Interval::exactly(kNan)).integer, 0);
  EXPECT_EQ(bounds(whole.cast(DType::int8), Interval::exactly(-129.9)).integer, 127);
  EXPECT_TRUE(bounds(whole < 5000, Interval::around(1000, 999)).is_point());
  EXPECT_TRUE(bounds(call(Op::philox, whole, 0), Interval::around(1000, 999)).admits_any_number());
  EXPECT_TRUE(bounds(x.cast(DType::int64) + 1, Interval::exactly(0x1p60)).is_point());
  EXPECT_EQ(bounds(x.cast(DType::int64) + 1, Interval::exactly(0x1p60)).integer, (int64_t{1} << 60) + 1);
}

TEST(Interval, AdmitsEachElementThatAnUncertainIndexMayName) {
  const Expression lookup =
      Expression::load(1, DType::float32, {Expression::load(0, DType::float32, {}).cast(DType::int64)});
  const auto at = [&](const Interval& index) {
    return Program(lookup).run({}, [&](size_t source, const Shape& point) {
      return source == 0 ? index : Interval::exactly(10.0 * static_cast<double>(point[0]));
    });
  };
  EXPECT_TRUE(at(Interval::around(3.5, 1e-6)).is_point());
  EXPECT_TRUE(at(Interval::around(3, 1e-6)).admits(20, DType::float32));
  EXPECT_FALSE(at(Interval::around(3, 1e-6)).admits(40, DType::float32));
  EXPECT_TRUE(at(Interval::around(300, 100)).admits_any_number());
}

TEST(Interval, RoundsAtACast) {
  const Expression x = Expression::load(0, DType::float32, {});
  EXPECT_TRUE(bounds(x.cast(DType::bfloat16), Interval::around(257.5, 1e-3)).is_point());
  const Interval tie = bounds(x.cast(DType::bfloat16), Interval::around(257, 1e-3));
  EXPECT_EQ(std::tie(tie.low, tie.high), std::tuple(256, 258));
  EXPECT_EQ(bounds(x.cast(DType::float8_e4m3), Interval::exactly(1e6)).high, 448);
  EXPECT_EQ(bounds(x.cast(DType::float8_e5m2), Interval::exactly(1e6)).low, kInfinity);
}

TEST(SpecialPass, AdmitsFloat32ArithmeticAndRefusesASwallowedNan) {
  for (const std::string text :
       {"pow(x + 1, x * nan)", "pow(-2, 1 / x)", "x * x / x - x", "sqrt(x * 1e-30) * rsqrt(x)",
        "log(1 + exp(x))", "(floor(x / 3) * 3 == x) * x",
        "where(x * 1e-20, sin(x), cos(x)) + silu(x) * gelu(-x)", "min(6, relu(x))",
        "mod(x, 3) + floor_div(x, 0.7)", "fmod(7, x) * tan(x)", "atan2(x, x * x) + log1p(x)",
        "acosh(x) + sinh(x)"}) {
    const TestCase test_case(elementwise(text), true);
    const Pass& pass = *std::ranges::find(test_case.passes(), Data::special, &Pass::data);
    const Expectation& expectation = pass.expectations.front();
    const Expression expression = parse(text);
    std::vector<uint64_t> found;
    for (const int64_t i : expectation.samples())
      found.push_back(
          bits_of(DType::float32, in_float32(expression, static_cast<float>(pass.patterns.at("x").at(i)))));
    EXPECT_EQ(expectation.check_samples(found), std::nullopt) << text;
    std::ranges::replace_if(
        found, [](uint64_t bits) { return std::isnan(value_of(DType::float32, bits)); }, 0);
    EXPECT_THAT(expectation.check_samples(found), Optional(HasSubstr("nan for x = "))) << text;
  }
}

}  // namespace
}  // namespace kernmill::worker
