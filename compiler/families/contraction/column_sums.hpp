#pragma once

#include <memory>
#include <vector>

#include "compiler/families/best_guess.hpp"
#include "compiler/families/contraction/contraction.hpp"
#include "compiler/families/kernel_writer.hpp"

namespace kernmill::compiler {

/// The sums down the columns of a product's result, as in a bias's gradient or a batch norm's statistics.
///
/// A GEMM on tensor cores sums each run of kRows rows as it stores them (kernels/contraction/tile_sums.cuh),
/// and a small launch combines those partial sums in a fixed order. After any other kernel, that launch reads
/// the result itself.
class ColumnSums {
 public:
  static constexpr int64_t kRows = 64;

  /// `sums` is a Fused::column_sums.
  ColumnSums(const Problem& product, const Region& sums);
  ColumnSums(const ColumnSums&) = delete;
  ColumnSums& operator=(const ColumnSums&) = delete;

  /// Whether a kernel that stores so many results at a time could leave the partial sums.
  bool suits(const Contraction& contraction, int64_t vector) const;
  /// What that adds for each result.
  double instructions() const { return has_moments_ ? 5 : 2.5; }
  /// Adds `Config::Sums`, once the epilogue is defined.
  void define(KernelWriter& writer) const;

  /// The family with the last launch after its own. This must outlive it.
  std::unique_ptr<Family> after(std::unique_ptr<Family> family) const;

 private:
  class Summed;

  /// Each column's sums, and with moments its squared deviations from each run's own mean.
  std::vector<Memory> partials_for(const Problem& product) const;
  Region combining(Region sums) const;

  Size rows_;
  Size columns_;
  bool has_moments_;
  Memory summed_;
  size_t write_;  ///< Of the product's region.
  bool is_dense_;
  std::vector<Memory> partials_;
  Problem whole_;
  Problem combining_;
  BestGuess whole_launch_;
  BestGuess combining_launch_;
  bool fits_scratch_;
};

}  // namespace kernmill::compiler
