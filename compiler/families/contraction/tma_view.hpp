#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "compiler/families/contraction/contraction.hpp"

namespace kernmill::compiler {

/// How Hopper's TMA sees one operand: the host's side of kernels/contraction/tma_loader.cuh. A view is given
/// only if it holds over the whole of the sizes' ranges.
class TmaView {
 public:
  /// Empty if the operand is no plain matrix in a dense tensor. `k_run` is the length of K's fastest axis.
  static std::optional<TmaView> tiled(const GemmOperand& operand, const Size& k_run);
  /// Empty unless the operand is an image with its channels last, whose pixels, rows and images lie multiples
  /// of 16 bytes apart. It must still have its pixels' bounds. A stage has `row_bytes` of K.
  static std::optional<TmaView> image(const Contraction& contraction, size_t side, int64_t row_bytes);
  /// For the operand of a GEMM, if its lines and at most two axes of its batch lie multiples of 16 bytes
  /// apart. Then it changes the operand's strides in the contraction, to lead to the map's coordinates.
  static std::optional<TmaView> strided(Contraction& contraction, size_t side);

  bool outer_major() const { return outer_major_; }
  /// wgmma transposes only 16-bit elements. Floats can reach it through registers, as its first operand.
  bool needs_registers() const { return outer_major_ && element_bytes_ == 4; }
  /// Of the pieces that TMA fetches, which lie this far apart.
  int64_t line_bytes() const { return map_.global_strides.front(); }
  /// Adds the tensor map for a tile to the kernel's parameters, and the view to the operand's Config. So many
  /// `blocks` each load a share of the tile.
  void define(KernelWriter& writer, ConfigStruct& operand, std::string_view name, int64_t tile,
              int64_t blocks, int64_t row_bytes) const;

 private:
  enum class Kind { tiled, image, strided };
  /// The fastest first.
  using Dims = std::vector<Image::Dim>;

  static std::optional<TmaView> of(Kind kind, const Memory& memory, bool outer_major, const Dims& dims);
  TmaView() = default;

  Kind kind_ = Kind::tiled;
  TensorMap map_;
  Formulas formulas_;
  bool outer_major_ = false;
  int64_t element_bytes_ = 0;
  Dims dims_;
};

}  // namespace kernmill::compiler
