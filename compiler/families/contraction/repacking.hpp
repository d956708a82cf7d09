#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "compiler/families/family.hpp"

namespace kernmill::compiler {

/// A first launch that copies a contraction's operands for the tensor cores.
///
/// They are fed fastest along K, in whole 16-byte vectors, and take both operands in one type. A copy of that
/// type with K last, and padded with zeros, costs one pass over a tensor that the main loop then reads many
/// times. A constant operand is copied by a launch of its own that runs once, if the caller allows that.
class Repacking {
 public:
  /// Empty if no operand would gain. The problem must outlive it.
  static std::optional<Repacking> of(const Problem& problem);
  /// The same for a GEMM of 8-bit operands, which each keep their dtype.
  static std::optional<Repacking> of_bytes(const Problem& problem);

  /// The problem's region, reading the copies. Only its GEMM or its convolution may be used.
  const Region& region() const { return region_; }

  /// The family with the copies' launch before its own.
  std::unique_ptr<Family> before(std::unique_ptr<Family> family) const;

 private:
  class Repacked;

  /// An operand, with its axes in the order of its copy.
  struct Tensor {
    Memory memory;
    Size offset;
    std::vector<Image::Dim> others;
    Image::Dim last;
  };
  struct Copy {
    size_t side;
    Tensor from;
    Memory to;
    Size padded;  ///< The last axis.
    bool once;
  };

  Repacking(const Problem& problem, DType dtype)
      : problem_(problem), region_(problem.region), dtype_(dtype) {}

  void plan_gemm();
  void plan_convolution();
  DType dtype_for(const Tensor& tensor) const { return size_of(dtype_) == 1 ? tensor.memory.dtype : dtype_; }
  Size padded(const Size& k) const;
  /// Whether the loaders can take whole vectors of it as it is, for a K of that length.
  bool suits(const Tensor& tensor, const Size& padded_k, bool may_run_across) const;
  /// Returns the copy's strides, in the order of its axes.
  Sizes add_copy(size_t side, Tensor tensor, const Size& padded);

  const Problem& problem_;
  Region region_;
  DType dtype_;
  std::vector<Copy> copies_;
};

}  // namespace kernmill::compiler
