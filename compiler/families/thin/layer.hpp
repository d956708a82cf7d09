#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "compiler/families/epilogue.hpp"
#include "compiler/families/family.hpp"
#include "compiler/families/split_k.hpp"
#include "compiler/region/packed_weights.hpp"

namespace kernmill::compiler {

/// A LayerProduct with no batch, whose results are rows of columns, and whose K and columns are constants.
/// This is what the kernels for few rows share.
class Layer {
 public:
  /// Null for any other. The problem must outlive it.
  static std::shared_ptr<const Layer> of(const Problem& problem, const LayerProduct& product);

  Layer(const Problem& own, const LayerProduct& found);
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;

  /// Code for where a row of an operand begins. `index` runs over `loops`.
  std::string start_code(KernelWriter& writer, const Access& read, const Loops& loops,
                         std::string_view index) const;
  /// Whether each such row begins at a multiple of so many bytes.
  bool starts_are_aligned(const Access& read, const Loops& loops, int64_t bytes_apart) const;
  /// Their read, if it is plain and its rows can be loaded 16 bytes at a time.
  const Access* contiguous_activations() const;
  /// Defines `void operands(Args args, index_t column, index_t k, float* values)`, which gives those of the
  /// packed weights' steps.
  void define_operands(KernelWriter& writer) const;

  const Problem& problem;
  const LayerProduct product;
  const DType dtype;  ///< Of the activations.
  const std::optional<PackedWeights> packed;
  const Size rows;
  const int64_t columns;
  const int64_t k;
  const double bytes;
  const Problem result;  ///< The problem without the activations' statistics.
  const SplitK split_k;
};

/// The bits of the steps for which a member is true.
int64_t step_bits(const PackedWeights& weights, bool PackedWeights::Step::* member);

/// Adds whichever of the three kinds below can solve the problem.
void offer_layer_products(const Problem& problem, Families& families);
void offer_thin_gemm(const std::shared_ptr<const Layer>& layer, Families& families);
void offer_packed_gemv(const std::shared_ptr<const Layer>& layer, Families& families);
/// The families of contractions, after launches that write the computed operands out.
void offer_unpacked(const Problem& problem, const LayerProduct& product, Families& families);

}  // namespace kernmill::compiler
