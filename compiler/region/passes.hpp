#pragma once

#include <functional>
#include <vector>

#include "compiler/region/region.hpp"

namespace kernmill::compiler {

/// A region whose reductions go back into their rows, as regions that run one after another. They hand each
/// row's statistics on through scratch, so none needs a whole row in one place.
struct Passes {
  std::vector<Region> reducing;  ///< Each has only independent sums, maxima and minima.
  std::vector<Region> writing;   ///< These have no reductions.
  std::vector<Memory> statistics;
};

/// `scratch` gives a new buffer of that dtype, with an element for each row.
Passes passes_of(const Region& region, const std::function<Memory(DType)>& scratch);

}  // namespace kernmill::compiler
