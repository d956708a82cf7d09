#pragma once

#include <array>
#include <memory>

#include "compiler/families/family.hpp"

namespace kernmill::compiler {

/// The launches that sort a scatter's updates by their targets, and among equals by their order. Each line of
/// updates that has indices of its own is sorted by itself. A key is `target << kColumnBits | column`.
class KeySort {
 public:
  static constexpr int kColumnBits = 30;

  /// The problem's region has a selection. It must outlive this.
  explicit KeySort(const Problem& problem);
  KeySort(const KeySort&) = delete;
  KeySort& operator=(const KeySort&) = delete;

  /// The line of a row.
  Expression line() const;
  /// Each pass merges so many runs.
  Estimate estimate(int64_t ways) const;
  /// Returns the buffer of the sorted keys.
  Memory emit(int64_t ways, Candidate& candidate) const;

  /// One more launch, which notes where each target's keys start in each line.
  Estimate estimate_starts() const;
  Memory emit_starts(const Memory& sorted, Candidate& candidate) const;

 private:
  int64_t threads() const;

  const Problem& problem_;
  Loops lines_;
  Size length_;
  Size count_;
  Size targets_;
  Size starts_;
  std::array<Memory, 2> buffers_;
  Region making_keys_;
  std::unique_ptr<Family> map_;
};

}  // namespace kernmill::compiler
