#include "compiler/worker/validate/interval.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <span>

namespace kernmill::worker {
namespace {

using Op = Expression::Op;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kUlp = std::numeric_limits<float>::epsilon();
/// What is smaller may be flushed to zero.
constexpr double kTiny = std::numeric_limits<float>::min();

/// Where an operation takes its extremes over an interval: all are monotonic on each side of zero, but for
/// those that add_interior() knows.
class Extremes {
 public:
  Extremes(const Interval& x, bool used) {
    if (x.low <= x.high) add(x.low);
    if (!used) return;
    if (x.low < x.high) add(x.high);
    if (x.nan) add(kNan);
    if (x.low <= 0 && x.high >= 0) {
      add(0.0);
      add(-0.0);  // The sign of a computed zero depends on the order of operations.
    }
  }
  std::span<const double> points() const { return std::span(points_).first(count_); }

 private:
  void add(double point) { points_.at(count_++) = point; }

  std::array<double, 5> points_{};
  size_t count_ = 0;
};

int operand_count(Op op) {
  if (op == Op::where) return 3;
  return (op >= Op::add && op <= Op::not_equal) || op >= Op::min ? 2 : 1;
}

void include(Interval& interval, double point) {
  if (std::isnan(point)) {
    interval.nan = true;
  } else {
    interval.low = std::min(interval.low, point);
    interval.high = std::max(interval.high, point);
  }
}

void widen(Interval& x, double relative, double absolute) {
  if (std::isfinite(x.low)) x.low -= relative * std::abs(x.low) + absolute;
  if (std::isfinite(x.high)) x.high += relative * std::abs(x.high) + absolute;
}

void add_interior_of_power(Interval& result, const Interval& base, const Interval& exponent) {
  if (base.low < 1 && base.high > 1) include(result, 1);  // Even for an exponent of NaN.
  if (base.low >= 0 || exponent.low >= exponent.high) return;
  for (const double point : {-kInfinity, kInfinity, kNan}) include(result, point);
}

/// Adds the results that lie between the operands' extremes.
void add_interior(Interval& result, Op op, const Interval& a, const Interval& b) {
  const double width = a.low < a.high ? a.high - a.low : 0;
  if (op == Op::sin || op == Op::cos) {
    if (width > 1) {
      include(result, -1);
      include(result, 1);
    }
    widen(result, 0, std::min(width, 1.0));
  } else if (op == Op::gelu || op == Op::silu) {
    if (a.low == -kInfinity) include(result, 0);     // The limit, where the formula gives NaN.
    widen(result, 0, std::min(width * width, 0.3));  // Each has one shallow minimum.
  } else if (op == Op::equal || op == Op::not_equal) {
    if (a.low <= b.high && b.low <= a.high) include(result, op == Op::equal ? 1 : 0);
  } else if (op == Op::pow) {
    add_interior_of_power(result, a, b);
  }
}

/// Whether float32 holds it, and is sure to keep it.
bool is_exact(const Interval& x) {
  return x.is_point() && rounded(DType::float32, x.low) == x.low && (x.low == 0 || std::abs(x.low) >= kTiny);
}

/// The errors allowed here are those of GPUs' fast functions, which are above OpenCL's limits.
void add_rounding(Interval& result, Op op, const Interval& a) {
  const double size = std::isfinite(a.value) ? std::abs(a.value) : 0;
  switch (op) {
    case Op::add:
    case Op::subtract:
    case Op::multiply:
      if (!is_exact(result)) widen(result, kUlp, kTiny);
      break;
    case Op::divide:
    case Op::sqrt:
    case Op::rsqrt: widen(result, 4 * kUlp, result.low == 0 && result.is_point() ? 0 : kTiny); break;
    case Op::exp:
    case Op::sigmoid:
    case Op::pow: {
      const double exponent = std::isnormal(result.value) ? std::abs(std::log(std::abs(result.value))) : 0;
      widen(result, (16 + 4 * exponent) * kUlp, kTiny);
      break;
    }
    case Op::log: widen(result, 16 * kUlp, 4 * kUlp); break;
    case Op::tanh:
    case Op::erf:
      // Where even float64 gives ±1 it must be reached, or `x * (1 + tanh(x))` is far from 0 for a large -x.
      if (result.low != result.high || std::abs(result.low) != 1) widen(result, 16 * kUlp, 4 * kUlp);
      break;
    case Op::sin:
    case Op::cos: widen(result, 0, (4 + 2 * size) * kUlp); break;
    case Op::gelu:
    case Op::silu: widen(result, 16 * kUlp, 8 * std::min(size, 20.0) * kUlp + kTiny); break;
    default: break;
  }
  constexpr double kLargest = std::numeric_limits<float>::max();
  if (result.high > kLargest) result.high = kInfinity;
  if (result.low < -kLargest) result.low = -kInfinity;
}

}  // namespace

Interval Interval::exactly(double value) {
  return std::isnan(value) ? Interval{value, kInfinity, -kInfinity, true} : Interval{value, value, value};
}

Interval Interval::operand(double value) {
  Interval result = exactly(value);
  if (std::abs(value) < kTiny) include(result, 0);
  return result;
}

bool Interval::admits(double stored, DType dtype) const {
  if (std::isnan(stored)) return nan;
  // Integer code may divide by truncating, and has no NaN to give.
  if (!is_float(dtype)) return nan || (stored >= std::floor(low) && stored <= std::ceil(high));
  return stored >= rounded(dtype, low) && stored <= rounded(dtype, high);
}

Interval Interval::through(DType dtype) const {
  if (low > high) return *this;
  return {value, std::min(low, rounded(dtype, low)), std::max(high, rounded(dtype, high)), nan};
}

Interval apply(Op op, const Interval& a, const Interval& b, const Interval& c) {
  Interval result{apply(op, a.value, b.value, c.value), kInfinity, -kInfinity};
  const Extremes xs(a, true);
  const Extremes ys(b, operand_count(op) > 1);
  const Extremes zs(c, operand_count(op) > 2);
  for (const double x : xs.points()) {
    for (const double y : ys.points()) {
      for (const double z : zs.points()) include(result, apply(op, x, y, z));
    }
  }
  add_interior(result, op, a, b);
  add_rounding(result, op, a);
  return result;
}

Interval evaluate(const Expression& expression, const std::function<Interval(const std::string&)>& input) {
  if (expression.op == Op::number) return Interval::operand(rounded(DType::float32, expression.number));
  if (expression.op == Op::input) return input(expression.name);
  std::array<Interval, 3> operands{};
  for (size_t i = 0; i < expression.operands.size(); ++i)
    operands.at(i) = evaluate(expression.operands[i], input);
  return apply(expression.op, operands[0], operands[1], operands[2]);
}

bool is_transcendental(const Expression& expression) {
  constexpr std::array kApproximated{Op::exp, Op::log,     Op::sin,  Op::cos,  Op::tanh,
                                     Op::erf, Op::sigmoid, Op::gelu, Op::silu, Op::pow};
  return std::ranges::count(kApproximated, expression.op) > 0 ||
         std::ranges::any_of(expression.operands, is_transcendental);
}

double rounded(DType dtype, double value) {
  std::array<std::byte, 8> element{};
  store_element(dtype, value, element.data());
  return load_element(dtype, element.data());
}

}  // namespace kernmill::worker
