// Expressions: how they are written, what types they take, and what their operations mean.

#include "core/expression.hpp"

#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <tuple>

#include "core/limits.hpp"
#include "core/parse/syntax.hpp"
#include "tests/core/helpers.hpp"

namespace kernmill {
namespace {

const Json kText = "text";

/// The floats a = 2 and b = -3, the int8 i = -7, the int64 n = 2 and the truth value t.
Expression typed_as(std::string_view text, ValueType otherwise = ValueType::real) {
  const std::map<std::string, Expression> inputs{{"a", 2.0},
                                                 {"b", -3.0},
                                                 {"i", Expression::load(0, DType::int8, {})},
                                                 {"n", Expression::load(1, DType::int64, {})},
                                                 {"t", Expression::load(2, DType::boolean, {})}};
  const SyntaxScope scope{[&](const std::string& name) { return inputs.at(name); }, {4, 5}};
  return typed(Syntax::parse(text, "/expr"), scope, otherwise,
               Field(kText, ErrorCode::invalid_workload, "/expr"));
}

double value_of(const Expression& node) {
  if (node.op() == Op::load) return std::array{-7, 2, 1}.at(node.source());
  if (node.op() == Op::constant)
    return node.is_integer_constant() ? static_cast<double>(node.size().value()) : node.real();
  std::array<double, 3> x{};
  std::ranges::transform(node.operands(), x.begin(), value_of);
  const bool on_reals = node.operands().back().type() == ValueType::real;
  const auto whole = [&](size_t i) { return static_cast<int64_t>(x.at(i)); };
  if (node.op() != Op::cast) {
    return on_reals ? apply_real(node.op(), x[0], x[1], x[2])
                    : static_cast<double>(apply_integer(node.op(), whole(0), whole(1), whole(2)));
  }
  if (is_float(node.dtype())) return rounded(node.dtype(), x[0]);
  return static_cast<double>(on_reals ? cast_to_integer(node.dtype(), x[0])
                                      : cast_to_integer(node.dtype(), whole(0)));
}

double evaluate(std::string_view text) { return value_of(typed_as(text)); }

TEST(Expression, Evaluates) {
  const std::vector<std::pair<std::string, double>> cases{
      {"1 - a - 4 * b / 2", 5},
      {"-a * -b + +1", -5},
      {"a + 1 > b", 1},
      {"(a <= 2) + (a != 2) + (b == -3) + (b >= 0) + (b < 0)", 3},
      {"where(b, a, 7) + where(0, a, 7)", 9},
      {"pow(b, a) + min(a, b) * max(a, b)", 3},
      {"relu(b) + abs(b) + floor(-.5) + ceil(.5)", 3},
      {"sqrt(4) * rsqrt(16) + log(exp(1))", 1.5},
      {"sin(pi / 2) + cos(0) + tanh(inf) + erf(inf)", 4},
      {"gelu(1)", 0.841344746068543},
      {"silu(1) + sigmoid(-1)", 1},
      {"1.5e-1+2E1", 20.15}};
  for (const auto& [text, value] : cases) EXPECT_NEAR(evaluate(text), value, 1e-14) << text;
  for (const char* text : {"min(nan, 1)", "min(1, nan)", "max(nan, 1)", "max(1, nan)", "relu(nan)"}) {
    EXPECT_TRUE(std::isnan(evaluate(text))) << text;
  }
}

TEST(Syntax, PrintsWithTheFewestParenthesesThatKeepTheOrder) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"((a+b))+c", "a + b + c"},
      {"a+(b+c)", "a + (b + c)"},
      {"-(a*b)- -c", "-(a * b) - -c"},
      {"(a<b)==(c>1.0)", "(a < b) == (c > 1)"},
      {"max((a),1e30)*3.141592653589793", "max(a, 1e+30) * pi"},
      {"(a||b)&&!(c<1)||(!d)", "(a || b) && !(c < 1) || !d"},
      {"mod(mod,index(-1))+int8(int8)", "mod(mod, index(-1)) + int8(int8)"},
      {"-inf+nan+0.1", "-inf + nan + 0.1"}};
  for (const auto& [text, canonical] : cases) {
    EXPECT_EQ(Syntax::parse(text, "").text(), canonical);
    EXPECT_EQ(Syntax::parse(canonical, "").text(), canonical);
  }
}

TEST(Syntax, RefusesWithTheColumnAndTheCause) {
  const std::vector<Refused> cases{
      {"", "/expr", "column 1: expected a number, a name or \"(\", found the end"},
      {"a + (b", "/expr", "column 7: expected \")\""},
      {"a; b", "/expr", "column 2: expected an operator"},
      {"a ** 2", "/expr", "pow(a, b)"},
      {"rleu(a)", "/expr", "did you mean \"relu\""},
      {"sigmod(a)", "/expr", "did you mean \"sigmoid\""},
      {"relu6(a)", "/expr", "expected one of"},
      {"fmax(a, b)", "/expr", "expected one of"},
      {"log3(a)", "/expr", "expected one of"},
      {"cot(a)", "/expr", "expected one of"},
      {"selu(a)", "/expr", "expected one of"},
      {"relu", "/expr", "is a function"},
      {"max(a)", "/expr", "max takes 2 arguments, not 1"},
      {"0 < a < 1", "/expr", "do not chain"},
      {"2a", "/expr", "\"2a\" is not a number"},
      {"1e999", "/expr", "float64"},
      {"a \xC3\x97 b", "/expr", "found \"\xC3\x97\""},
      {repeat("(", 100'000), "/expr", "at most 100 deep"},
      {repeat("a+", 200) + "a", "/expr", "at most 100 deep"},
      {repeat("(" + repeat("a+", 50) + "a)*", 40) + "a", "/expr", "at most 2048"},
  };
  for (const Refused& refused : cases)
    refused.expect(error_from([&] { Syntax::parse(refused.input, "/expr"); }));
}

TEST(Expression, TakesItsTypeFromItsOperands) {
  using enum ValueType;
  const std::vector<std::tuple<std::string, ValueType, double>> cases{
      {"i * 100 + n", integer, -698},
      {"i + 0.5", real, -6.5},
      {"i / n", real, -3.5},
      {"i * a", real, -14},
      {"t + t", real, 2},
      {"t + n", integer, 3},
      {"where(a, i, 1)", integer, -7},
      {"where(n, 0.5, 1)", real, 0.5},
      {"i < n && !isnan(a)", boolean, 1},
      {"pow(2, -1)", real, 0.5},
      {"pow(n, -1)", integer, 0},
      {"pow(i, 3)", integer, -343},
      {"floor_div(i, n) * 10 + mod(i, n)", integer, -39},
      {"trunc_div(i, n) * 10 + fmod(i, n)", integer, -31},
      {"floor_div(b, a) * 10 + mod(b, a)", real, -19},
      {"round(2.5) + round(3.5) + trunc(-1.5) + sign(b)", real, 4},
      {"bit_xor(shift_left(n, 2), bit_and(i, 12))", integer, 0},
      {"bit_not(t)", boolean, 0},
      {"uint8(i)", integer, 249},
      {"uint8(b) + int8(1e9 * a) + int32(nan) + int16(-2.9)", integer, 125},
      {"bool(0.25)", boolean, 1},
      {"bfloat16(257)", real, 256},
      {"index(0) * 10 + index(-1)", integer, 45},
  };
  for (const auto& [text, type, value] : cases) {
    EXPECT_EQ(typed_as(text).type(), type) << text;
    EXPECT_EQ(evaluate(text), value) << text;
  }
  EXPECT_EQ(typed_as("t + 1", integer).type(), integer);
  EXPECT_EQ(typed_as("t / 2", integer).type(), real);
}

TEST(Expression, RefusesWhatHasNoType) {
  const std::vector<Refused> cases{{"bit_and(a, 1)", "/expr", "\"a\" is a float"},
                                   {"shift_left(n, 0.5)", "/expr", "takes integers"},
                                   {"n == 9007199254740993", "/expr", "below 2^53"},
                                   {"index(2)", "/expr", "one of the 2 axes"},
                                   {"index(n)", "/expr", "by its number"}};
  for (const Refused& refused : cases) refused.expect(error_from([&] { typed_as(refused.input); }));
}

TEST(Expression, IntegerOperationsHaveAValueEverywhere) {
  EXPECT_EQ(apply_integer(Op::add, INT64_MAX, 1), INT64_MIN);
  EXPECT_EQ(apply_integer(Op::floor_div, INT64_MIN, -1), INT64_MIN);
  for (const Op op : {Op::floor_div, Op::trunc_div, Op::mod, Op::fmod}) EXPECT_EQ(apply_integer(op, 5, 0), 0);
  EXPECT_EQ(apply_integer(Op::shift_left, 1, 64), 0);
  EXPECT_EQ(apply_integer(Op::shift_right, -5, -1), -1);
  EXPECT_EQ(cast_to_integer(DType::int64, 1e30), INT64_MAX);
}

// From Random123's file of known answers.
TEST(Expression, PhiloxIsThePublishedOne) {
  const std::array<int64_t, 4> words{0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8};
  for (int64_t i = 0; i < 4; ++i) EXPECT_EQ(apply_integer(Op::philox, 0, i), words.at(i));
}

// Kernels drop range checks and narrow their integers on the strength of these.
TEST(Expression, BoundsHoldForEveryValueOfTheOperands) {
  for (const OpInfo& info : public_ops()) {
    if (info.operands > 2 || (info.typing != Typing::arithmetic && info.typing != Typing::integer)) continue;
    for (const int64_t low : {-4, 0, 1}) {
      Expressions operands{Expression::index(0, 12) - 5, Expression::index(1, 7) + low};
      operands.resize(info.operands);
      const Bounds bounds = Expression::apply(info.op, operands).bounds();
      for (int64_t point = 0; point < 12 * 7; ++point) {
        const int64_t value = apply_integer(info.op, point / 7 - 5, point % 7 + low);
        ASSERT_TRUE((Bounds{value, value}.within(bounds))) << info.name << " gives " << value;
      }
    }
  }
  EXPECT_EQ((Expression::load(0, DType::int64, {}) + 1).bounds().low, INT64_MIN);
}

TEST(Expression, SharedNodesAreVisitedOnceAndDepthIsLimited) {
  Expression sum = Expression::load(0, DType::float32, {});
  for (int level = 0; level < kMaxFusedDepth; ++level) sum = sum + sum;
  EXPECT_EQ(nodes_of(sum).size(), kMaxFusedDepth + 1);
  EXPECT_THAT(error_from([&] { return -sum; }).what(), testing::HasSubstr("more than 1000 deep"));
}

}  // namespace
}  // namespace kernmill
