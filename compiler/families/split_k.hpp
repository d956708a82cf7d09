#pragma once

#include <map>

#include "compiler/families/reduce_launch.hpp"

namespace kernmill::compiler {

/// The second launch of split-K, or of any reduction that was split among blocks. The first leaves its shares
/// in scratch of [splits, rows]; this combines them in a fixed order, and runs the epilogue.
class SplitK {
 public:
  /// The problem must outlive it.
  explicit SplitK(const Problem& problem);

  /// Defines what Epilogue::define() does, for the first launch. With one split that is the region's own
  /// epilogue. With more, it stores the shares, and `at` in store() and finish() is `split * rows + row`.
  void define_epilogue(KernelWriter& writer, int64_t splits, int64_t width) const;
  /// The shares that the first launch writes.
  double partial_bytes(int64_t splits) const;

  /// The second launch's time, or why there cannot be so many splits. With one split there is no such launch.
  Estimate estimate(int64_t splits) const { return estimates_.at(splits); }
  void emit(int64_t splits, Candidate& candidate) const;

 private:
  Memory shares(size_t reduction, int64_t splits) const;
  Region combining(int64_t splits) const;
  ReduceLaunch::Spread spread(const ReduceLaunch& launch, int64_t splits) const;

  const Problem& problem_;
  int64_t share_bytes_ = 0;  ///< Of one row.
  std::map<int64_t, Estimate> estimates_;
};

}  // namespace kernmill::compiler
