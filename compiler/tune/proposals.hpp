#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/space.hpp"

namespace kernmill::compiler {

/// A cursor over a space's proposals, which it asks for at first use. Not thread-safe.
class Proposals {
 public:
  /// The space must outlive it.
  explicit Proposals(const Space& space) : space_(space) {}

  /// Whatever the cursor's position.
  const std::vector<Config>& all();
  size_t remaining() { return all().size() - position_; }
  std::optional<Config> next();
  /// `count` is at most remaining().
  void skip(size_t count) { position_ += count; }

  /// A compiled kernel allows only so many threads in a block. If that is the lowest limit so far, the
  /// proposals start again within it, and this returns true.
  bool narrow(int64_t block_threads);

 private:
  const Space& space_;
  std::optional<std::vector<Config>> configs_;
  std::optional<int64_t> block_threads_;
  size_t position_ = 0;
};

}  // namespace kernmill::compiler
