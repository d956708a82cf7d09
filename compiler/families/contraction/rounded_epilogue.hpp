#pragma once

#include <memory>
#include <optional>

#include "compiler/families/contraction/main_loop.hpp"

namespace kernmill::compiler {

/// A contraction's epilogue, cut in two where its sums are rounded to 16 bits: the host's side of
/// kernels/contraction/rounded_tile.cuh. Models round each product so, before whatever is fused to it.
class RoundedEpilogue {
 public:
  /// Null unless all results follow from one such rounding, of a short expression of the sum and of at most
  /// one load, which changes only along the columns. The problem must outlive it.
  static std::unique_ptr<RoundedEpilogue> of(const ContractionProblem& posed);

  RoundedEpilogue(Problem problem, Expression before, DType dtype, std::vector<Region::Write> writes);

  /// The problem whose epilogue is the part after the rounding. Its sums are the rounded values.
  const Problem& after() const { return after_; }
  /// For each result, before the rounding.
  double instructions() const { return instructions_; }
  /// Whether the rounded values are the only result, and lie densely in the order of their flat indices.
  bool is_last() const;

  /// Adds `Config::Rounding`. With `copies`, which needs is_last(), the tile leaves by TMA.
  void define(KernelWriter& writer, bool copies) const;

 private:
  Problem after_;
  Expression before_;
  DType dtype_;
  double instructions_;
};

}  // namespace kernmill::compiler
