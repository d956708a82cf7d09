#pragma once

#include <cmath>
#include <functional>
#include <string>

#include "core/expression.hpp"
#include "core/tensor.hpp"

namespace kernmill::worker {

/// A result in float64, with all that right float32 code might give in its place. The bounds are narrow
/// except where the arithmetic is ill-conditioned: near a pole, a cancellation or a comparison's threshold.
struct Interval {
  double value = 0;
  double low = 0;  ///< Above `high` if no number is right.
  double high = 0;
  bool nan = false;  ///< Whether NaN is right.

  static Interval exactly(double value);
  /// An input or a literal, as float32 code sees it: a device may take a subnormal for zero.
  static Interval operand(double value);
  /// `value` is finite.
  static Interval around(double value, double radius) { return {value, value - radius, value + radius}; }

  bool is_point() const { return low == high && !nan; }
  bool is_finite() const { return !nan && std::isfinite(low) && std::isfinite(high) && std::isfinite(value); }
  bool admits_any_number() const { return low < high && std::isinf(low) && std::isinf(high); }
  /// Whether `stored` is a right result, once rounded to `dtype`.
  bool admits(double stored, DType dtype) const;
  /// Also what becomes of it if it is stored as `dtype` on the way.
  Interval through(DType dtype) const;
};

/// One operation of the expression language, with float32's rounding and range.
Interval apply(Expression::Op op, const Interval& a, const Interval& b = {}, const Interval& c = {});
Interval evaluate(const Expression& expression, const std::function<Interval(const std::string&)>& input);

/// Whether it calls a function that devices only approximate, each in its own way.
bool is_transcendental(const Expression& expression);

double rounded(DType dtype, double value);

}  // namespace kernmill::worker
