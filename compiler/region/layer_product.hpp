#pragma once

#include <optional>

#include "compiler/region/region.hpp"

namespace kernmill::compiler {

/// A region whose last reduction sums activations times weights along K, its reduced loops. Unlike those of a
/// GEMM, the operands may be computed: the weights from integers, and the activations by anything, with the
/// earlier reductions as their rows' statistics.
struct LayerProduct {
  Expression x;
  Expression w;
  // The kept loops, by the operands that move along them.
  Loops rows;     ///< Not `w`.
  Loops columns;  ///< Only `w`.
  Loops batch;    ///< Both.
  /// The weights come from integers, which take less memory than they would.
  bool is_quantised = false;
};

/// Empty unless the weights are quantised or a plain read.
std::optional<LayerProduct> layer_product_of(const Region& region);

/// Whether the region is a layer's product that gains by computing its operands itself. Quantised weights do,
/// and so do activations that are few enough for each block to hold them all.
bool gains_by_computing_operands(const Region& region);

/// The region with its product as the only reduction: all that an epilogue needs.
Region without_statistics(Region region);

/// The read of a value that is a plain load, and whose reduced loops step forward through memory as one.
const Access* read_along_k(const Region& region, const Expression& value);

/// The narrowest of float32 and `narrow`, a float, that is sure to hold the value.
DType float_holding(const Expression& value, DType narrow);
/// The same for any 16-bit float that the value has been loaded or rounded as.
DType float_holding(const Expression& value);

}  // namespace kernmill::compiler
