#pragma once

#include <optional>
#include <string_view>

#include "compiler/families/contraction/contraction.hpp"

namespace kernmill::compiler {

/// How Hopper's TMA sees one operand: the host's side of kernels/contraction/tma_loader.cuh.
class TmaView {
 public:
  /// Empty if the operand is no plain matrix in its tensor. `k_run` is the length of K's fastest
  /// axis.
  static std::optional<TmaView> tiled(const Problem& problem, const GemmOperand& operand, Size k_run);
  /// Empty unless the operand is an image with its channels last. It must still have its pixels' bounds.
  static std::optional<TmaView> image(const Problem& problem, const Contraction& contraction, size_t side);

  bool outer_major() const { return outer_major_; }
  /// Of the pieces that TMA fetches, which lie this far apart.
  int64_t line_bytes() const { return map_.global_strides.front(); }
  /// Adds the tensor map for a tile to the kernel's parameters, and the view to the operand's Config.
  void define(KernelWriter& writer, ConfigStruct& operand, std::string_view name, int64_t tile) const;

 private:
  TmaView(const Problem& problem, const Memory& memory, bool outer_major, const Sizes& dims);

  TensorMap map_;
  bool outer_major_;
  int64_t row_elements_;
  Sizes dims_;  ///< The fastest first.
};

}  // namespace kernmill::compiler
