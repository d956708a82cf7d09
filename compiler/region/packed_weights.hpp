#pragma once

#include <optional>
#include <vector>

#include "compiler/region/layer_product.hpp"

namespace kernmill::compiler {

/// Quantised weights whose fields lie side by side along K, one or two in a byte. A weight is its field less
/// a constant, put through a few sums and products whose other operands a group of neighbours shares.
struct PackedWeights {
  /// Two fields of a byte, or one.
  struct Fields {
    int64_t bits = 8;
    bool high_first = false;
    bool is_signed = false;  ///< Then the top bit is flipped, which adds half of the range.
    int64_t zero = 0;        ///< Is subtracted after that.
  };
  struct Step {
    bool multiplies = false;  ///< Or else it adds.
    Expression operand;       ///< A real.
    bool rounds = false;      ///< The result is one of the activations' dtype, by rounding or by itself.
  };

  Access bytes;
  Fields fields;
  std::vector<Step> steps;
  int64_t group = 1;  ///< Divides K.
};

/// Finds the fields by what the expression gives for each byte, so their spelling does not matter. `dtype` is
/// that of the activations. Empty if the weights lie or are computed in another way, or if K varies.
std::optional<PackedWeights> packed_weights_of(const Region& region, const LayerProduct& product,
                                               DType dtype);

}  // namespace kernmill::compiler
