#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "compiler/families/family.hpp"
#include "compiler/families/pointwise.hpp"
#include "compiler/families/team.hpp"

namespace kernmill::compiler {

/// One launch of kernels/reduce.cl.
class Reduction {
 public:
  /// How the work is spread.
  struct Spread {
    int64_t threads = 1;
    int64_t lanes = 1;
    int64_t vector = 1;
    int64_t unroll = 1;
    int64_t splits = 1;  ///< Above 1, the launch leaves its sums in a SplitK.
  };

  /// `reduced` has a flag for each axis of the terms. The result is divided by `divisor`, and then goes
  /// through the problem's epilogue.
  Reduction(const Problem& problem, Pointwise terms, const std::vector<bool>& reduced, Reduce::Kind kind,
            Size divisor);

  /// The widest vector that a Spread may have.
  int64_t widest_vector() const;
  Size terms() const { return extent_of(reduced_); }
  Size results() const { return extent_of(kept_); }

  Estimate estimate(const Spread& spread) const;
  void emit(const Spread& spread, Candidate& candidate) const;

 private:
  Team team(const Spread& spread) const;
  int64_t blocks(const Spread& spread) const;

  const Problem& problem_;
  Pointwise terms_;
  Pointwise epilogue_;
  Axes kept_;
  Axes reduced_;
  bool along_memory_ = true;
  Reduce::Kind kind_;
  Size divisor_;
};

/// The reduction launch of split-K, or of any sum that was split among blocks. The first leaves its shares in
/// a float32 buffer of [splits, the output's elements]; this combines them in a fixed order, and ends the
/// work.
class SplitK {
 public:
  explicit SplitK(const Problem& problem, Reduce::Kind kind = Reduce::Kind::sum, Size divisor = 1);

  static Memory memory() { return {.buffer = "partial sums", .holds_floats = true}; }
  Size elements() const { return elements_; }

  /// The launch's time, or why there cannot be so many splits. With one split there is no launch.
  Estimate estimate(int64_t splits) const;
  void emit(int64_t splits, Candidate& candidate) const;

 private:
  std::pair<Reduction, Reduction::Spread> launch(int64_t splits) const;

  const Problem& problem_;
  Reduce::Kind kind_;
  Size divisor_;
  Size elements_;
  std::map<int64_t, Estimate> estimates_;
};

}  // namespace kernmill::compiler
