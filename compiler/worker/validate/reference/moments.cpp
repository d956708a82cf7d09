#include "compiler/worker/validate/reference/moments.hpp"

#include <algorithm>
#include <limits>

namespace kernmill::worker {
namespace {

/// A fold of the terms' distances from one of them, so that a large mean cancels nothing.
struct Distances {
  double origin = 0;
  Sum plain;
  double total = 0;
  double squares = 0;
  double squared_radii = 0;
  bool has_nan = false;
  bool has_infinity = false;
  bool is_unbounded = false;  ///< A term may be finite or not.

  void add(const Interval& term, int64_t count) {
    plain.add(term, count);
    if (!term.is_finite()) {
      (term.is_only_nan() ? has_nan : term.is_point() ? has_infinity : is_unbounded) = true;
      return;
    }
    const auto times = static_cast<double>(count);
    const double distance = term.value - origin;
    total += times * distance;
    squares += times * distance * distance;
    squared_radii += times * term.radius() * term.radius();
  }

  void add(const Distances& later) {
    plain.add(later.plain);
    total += later.total;
    squares += later.squares;
    squared_radii += later.squared_radii;
    has_nan = has_nan || later.has_nan;
    has_infinity = has_infinity || later.has_infinity;
    is_unbounded = is_unbounded || later.is_unbounded;
  }
};

}  // namespace

Moments moments_of(const Row& row, bool centred, const Leeway& leeway) {
  const Interval nan = Interval::exactly(std::numeric_limits<double>::quiet_NaN());
  if (row.length() == 0) return {nan, nan};
  const Interval first = row.first();
  const Distances sums = fold_row(row, Distances{.origin = centred && first.is_finite() ? first.value : 0});
  if (sums.has_nan || (sums.has_infinity && centred)) return {nan, nan, first, sums.plain};

  const auto length = static_cast<double>(row.length());
  const double shift = centred ? sums.total / length : 0;
  const double mean = sums.origin + shift;
  const double variance = std::max(sums.squares / length - shift * shift, 0.0);
  if (sums.is_unbounded || sums.squares > std::numeric_limits<float>::max())
    return {Interval::any_real(mean), Interval::any_real(variance), first, sums.plain};
  if (sums.has_infinity) return {{}, Interval::exactly(kInfinity), first, sums.plain};

  // A mean that is one ulp off is magnified where the row hardly varies. That of equal values has no excuse.
  // The rounding errors of a large one add up like a random walk.
  const double deviation = std::sqrt(variance);
  const bool is_exact = !centred || (variance == 0 && (!leeway.users_dtype || mean == 0));
  const double ulps = 4 + (leeway.has_large_mean ? 2 * std::sqrt(length) : 0);
  const double slip = is_exact ? 0 : ulps * kUlp * (std::abs(mean) + deviation);
  // Neither the mean nor the deviation moves by more than the terms do, in the root mean square.
  const double radius = std::sqrt(sums.squared_radii / length);
  Interval spread = Interval::around(variance, radius * (2 * deviation + radius) + slip * slip);
  spread.low = std::max(spread.low, 0.0);
  return {Interval::around(mean, centred ? slip + radius : 0), spread, first, sums.plain};
}

}  // namespace kernmill::worker
