#pragma once

#include "compiler/families/epilogue.hpp"
#include "compiler/families/family.hpp"
#include "compiler/families/team.hpp"

namespace kernmill::compiler {

class SplitK;

/// One launch of kernels/reduce.cl, for a region whose reductions are sums, maxima and minima that do not
/// depend on each other. The problem and the region, which need not be the problem's own, must outlive it.
class ReduceLaunch {
 public:
  /// How the work is spread.
  struct Spread {
    int64_t threads = 1;
    int64_t lanes = 1;
    int64_t vector = 1;
    int64_t unroll = 1;
    int64_t splits = 1;  ///< Above 1, the launch leaves its totals in a SplitK.
  };

  ReduceLaunch(const Problem& problem, const Region& region);

  /// The widest vector that a Spread may have.
  int64_t widest_vector() const { return layout_.widest_vector; }

  Estimate estimate(const Spread& spread) const;
  /// Needs `split_k` if there are several splits.
  void emit(const Spread& spread, Candidate& candidate, const SplitK* split_k = nullptr) const;

 private:
  Sweep sweep(int64_t width) const;
  Team team(const Spread& spread) const;
  Size blocks(const Spread& spread) const;
  void define_terms(KernelWriter& writer, int64_t width) const;

  const Problem& problem_;
  const Region& region_;
  RowLayout layout_;
  Size rows_;
  Size length_;
  int64_t words_ = 0;  ///< Of one term of each reduction.
  int64_t loads_;
  int64_t stores_ = 0;
  double read_bytes_;
  double written_bytes_ = 0;  ///< At the points.
  double step_instructions_;  ///< Of the widest vector.
};

/// Whether a ReduceLaunch can take the region.
bool has_independent_reductions(const Region& region);
/// Whether its reductions' results go back into their rows, as a softmax's do.
bool has_dependent_reductions(const Region& region);

}  // namespace kernmill::compiler
