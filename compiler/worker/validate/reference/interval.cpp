#include "compiler/worker/validate/reference/interval.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <span>

namespace kernmill::worker {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
/// What is smaller may be flushed to zero.
constexpr double kTiny = std::numeric_limits<float>::min();
constexpr double kLargest = std::numeric_limits<float>::max();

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

/// A quotient or a remainder of uncertain operands jumps wherever their quotient is a whole number.
void add_interior_of_division(Interval& result, Op op, const Interval& a, const Interval& b) {
  if (a.is_point() && b.is_point()) return;
  const Interval quotient = apply(Op::floor, apply(Op::divide, a, b));
  if (op == Op::floor_div) {
    result = hull(result, quotient, ValueType::real);
  } else if (!quotient.is_point() && !quotient.is_only_nan()) {
    const double divisor = std::max(std::abs(b.low), std::abs(b.high));
    include(result, -divisor);
    include(result, divisor);
  }
}

/// Adds the results that lie between the operands' extremes.
void add_interior(Interval& result, Op op, const Interval& a, const Interval& b) {
  const double width = a.low < a.high ? a.high - a.low : 0;
  switch (op) {
    case Op::sin:
    case Op::cos:
      if (width > 1) {
        include(result, -1);
        include(result, 1);
      }
      widen(result, 0, std::min(width, 1.0));
      break;
    case Op::tan:
      if (width > 1 || std::tan(a.low) > std::tan(a.high)) {  // It has a pole.
        include(result, -kInfinity);
        include(result, kInfinity);
      }
      break;
    case Op::gelu:
    case Op::silu:
      if (a.low == -kInfinity) include(result, 0);     // The limit, where the formula gives NaN.
      widen(result, 0, std::min(width * width, 0.3));  // Each has one shallow minimum.
      break;
    case Op::log1p:
    case Op::asin:
    case Op::acos:
    case Op::acosh:
    case Op::atanh:
      for (const double end_of_domain : {-1.0, 1.0}) {
        if (a.low < end_of_domain && end_of_domain < a.high) include(result, apply_real(op, end_of_domain));
      }
      break;
    case Op::equal:
    case Op::not_equal:
      if (a.low <= b.high && b.low <= a.high) include(result, op == Op::equal ? 1 : 0);
      break;
    case Op::pow: add_interior_of_power(result, a, b); break;
    case Op::floor_div:
    case Op::mod:
    case Op::fmod: add_interior_of_division(result, op, a, b); break;
    default: break;
  }
}

/// Whether float32 holds it, and is sure to keep it.
bool is_exact(const Interval& x) {
  const double size = std::abs(x.low);
  return x.is_point() &&
         (size == 0 || (size >= kTiny && size <= kLargest && static_cast<float>(size) == size));
}

/// Kernels may use a GPU's fast functions for the first of these, whose errors are above OpenCL's limits.
/// From exp2 on they use the library, for which CUDA and OpenCL promise 6 units in the last place, or 16 for
/// erfc.
void add_rounding(Interval& result, Op op, const Interval& a) {
  const double size = std::isfinite(a.value) ? std::abs(a.value) : 0;
  switch (op) {
    case Op::add:
    case Op::subtract:
    case Op::multiply:
    case Op::mod:
    case Op::fmod:
      if (!is_exact(result)) widen(result, kUlp, kTiny);
      break;
    case Op::divide:
    case Op::sqrt:
    case Op::rsqrt: widen(result, 4 * kUlp, result.low == 0 && result.is_point() ? 0 : kTiny); break;
    case Op::floor_div:
      // Below this, rounding to a whole number undoes the division's error.
      if (std::max(-result.low, result.high) > 0x1p20) widen(result, 4 * kUlp, 1);
      break;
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
    case Op::erfc: widen(result, 16 * kUlp, kTiny); break;
    default:
      if (info_of(op).is_approximated) widen(result, 6 * kUlp, kTiny);
  }
  if (result.high > kLargest) result.high = kInfinity;
  if (result.low < -kLargest) result.low = -kInfinity;
}

}  // namespace

Interval Interval::operand(double value) {
  Interval result = exactly(value);
  if (std::abs(value) < kTiny) include(result, 0);
  return result;
}

Interval Interval::integers_between(int64_t integer, double low, double high) {
  if (!(low > -0x1p53 && high < 0x1p53))
    return {static_cast<double>(integer), -kInfinity, kInfinity, false, integer};
  integer = std::clamp(integer, static_cast<int64_t>(low), static_cast<int64_t>(high));
  return {static_cast<double>(integer), low, high, false, integer};
}

bool Interval::admits(double stored, DType dtype) const {
  if (std::isnan(stored)) return nan;
  // Integer code may divide by truncating, and has no NaN to give.
  if (!is_float(dtype)) return nan || (stored >= std::floor(low) && stored <= std::ceil(high));
  return !is_only_nan() && stored >= rounded(dtype, low) && stored <= rounded(dtype, high);
}

Interval Interval::through(DType dtype) const {
  if (is_only_nan()) return *this;
  return {value, std::min(low, rounded(dtype, low)), std::max(high, rounded(dtype, high)), nan};
}

Interval hull(const Interval& a, const Interval& b, ValueType type) {
  const double low = std::min(a.low, b.low);
  const double high = std::max(a.high, b.high);
  if (type == ValueType::real) return {a.value, low, high, a.nan || b.nan};
  if (a.is_point() && b.is_point() && a.integer == b.integer) return a;
  return Interval::integers_between(a.integer, low, high);
}

Interval apply_unrounded(Op op, const Interval& a, const Interval& b) {
  Interval result{apply_real(op, a.value, b.value), kInfinity, -kInfinity};
  const Extremes xs(a, true);
  const Extremes ys(b, info_of(op).operands > 1);
  for (const double x : xs.points()) {
    for (const double y : ys.points()) include(result, apply_real(op, x, y));
  }
  add_interior(result, op, a, b);
  return result;
}

Interval apply(Op op, const Interval& a, const Interval& b) {
  if (op == Op::trunc_div) return apply(Op::trunc, apply(Op::divide, a, b));
  Interval result = apply_unrounded(op, a, b);
  add_rounding(result, op, a);
  return result;
}

}  // namespace kernmill::worker
