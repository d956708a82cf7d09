#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "compiler/region/region.hpp"

namespace kernmill::compiler {

/// A region whose reductions go back into their rows, as regions that run one after another. They hand each
/// row's statistics on through scratch, so none needs a whole row in one place.
struct Passes {
  std::vector<Region> reducing;  ///< Each has only independent sums, maxima and minima.
  // The results at each point, and those for each row. These have no reductions.
  std::optional<Region> points;
  std::optional<Region> rows;
  std::vector<Memory> statistics;
};

/// Where each pass is a launch, the last that reduces also writes the rows' results, and the mean that a
/// variance is taken around comes from a sample of the row.
enum class Launches { one, each_pass };

/// A power of two that multiplies the deviations from a centre. Even those of equal values have the size of
/// the centre's rounding error, whose square could overflow.
Expression scale_of_deviations(const Expression& centre);

/// `scratch` gives a new buffer of that dtype, with an element for each row.
Passes passes_of(const Region& region, const std::function<Memory(DType)>& scratch, Launches launches);

}  // namespace kernmill::compiler
