#pragma once

#include <cmath>
#include <cstdint>

#include "core/dtype.hpp"
#include "core/op.hpp"

namespace kernmill::worker {

/// float32's step at 1.
inline constexpr double kUlp = 0x1p-23;
inline constexpr double kInfinity = HUGE_VAL;

/// A result in float64, with all that right float32 code might give in its place. The bounds are narrow
/// except where the arithmetic is ill-conditioned: near a pole, a cancellation or a comparison's threshold.
///
/// An integer or a truth value is a point, unless it was made from a real that is not. Its bounds are then
/// infinite, or small enough to be exact.
struct Interval {
  double value = 0;
  double low = 0;  ///< Above `high` if no number is right.
  double high = 0;
  bool nan = false;     ///< Whether NaN is right.
  int64_t integer = 0;  ///< The value of an integer or a truth value, of which `value` may lack some digits.

  static Interval exactly(double value) {
    return std::isnan(value) ? Interval{value, kInfinity, -kInfinity, true} : Interval{value, value, value};
  }
  /// An input or a literal, as float32 code sees it: a device may take a subnormal for zero.
  static Interval operand(double value);
  /// `value` is finite.
  static Interval around(double value, double radius) { return {value, value - radius, value + radius}; }
  static Interval any_real(double value) { return {value, -kInfinity, kInfinity, true}; }

  static Interval of_integer(int64_t integer) {
    const auto value = static_cast<double>(integer);
    return {value, value, value, false, integer};
  }
  /// Any integer at all, if a bound is too large to be exact.
  static Interval integers_between(int64_t integer, double low, double high);
  static Interval any_integer(int64_t integer) { return integers_between(integer, -kInfinity, kInfinity); }

  bool is_point() const { return low == high && !nan; }
  bool is_only_nan() const { return low > high; }
  bool is_finite() const { return !nan && std::isfinite(low) && std::isfinite(high) && std::isfinite(value); }
  bool admits_any_number() const { return low < high && std::isinf(low) && std::isinf(high); }
  /// How far a finite interval reaches from its value.
  double radius() const { return value - low > high - value ? value - low : high - value; }
  /// Whether `stored` is a right result, once rounded to `dtype`.
  bool admits(double stored, DType dtype) const;
  /// Also what becomes of it if it is stored as the float `dtype` on the way.
  Interval through(DType dtype) const;
};

/// Admits what either does, and has the value of the first.
Interval hull(const Interval& a, const Interval& b, ValueType type);

/// One operation on one or two reals, with float32's rounding and range. A truth value comes out as a real.
Interval apply(Op op, const Interval& a, const Interval& b = {});
/// The same in exact arithmetic.
Interval apply_unrounded(Op op, const Interval& a, const Interval& b = {});

}  // namespace kernmill::worker
