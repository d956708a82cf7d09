#pragma once

#include <optional>
#include <string_view>

#include "compiler/families/config_struct.hpp"
#include "compiler/families/narrow/narrow_shape.hpp"

namespace kernmill::compiler {

/// What a block of the kernels in kernels/narrow does, or a part of that.
struct BlockWork {
  double instructions = 0;  ///< Of one thread.
  double round_trips = 0;
  double l1_cycles = 0;
  double products = 0;  ///< mma instructions of one warp.
  double cache_bytes = 0;

  BlockWork operator+(const BlockWork& other) const;
  BlockWork operator*(double times) const;
};

/// The host's side of kernels/narrow/halo.cuh, for one choice of its knobs.
class Halo {
 public:
  /// `shape` must outlive it.
  Halo(const NarrowShape& shape, const KnobValues& knobs);

  /// Why the configuration makes no sense, if it makes none.
  std::optional<std::string_view> objection() const;

  const Slab& in() const { return in_; }
  const Slab& out() const { return out_; }
  int64_t threads() const { return 32 * out_.parts; }
  int64_t pieces() const { return shape_.taps() * in_.part_chunks(); }
  int64_t octets() const { return ceil_div(out_.part, 8); }
  int64_t patch_pixels() const { return patch_[0] * patch_[1]; }
  Size patches() const { return shape_.patches(patch_); }
  int64_t most_patches() const { return shape_.most_patches(patch_); }
  int64_t bytes() const { return size_[0] * row_bytes(); }

  BlockWork copying_halo() const { return copying(in_, size_); }
  BlockWork copying_patch() const { return copying(out_, patch_); }
  /// Every piece of so many pixels, with every octet.
  BlockWork multiplying(int64_t pixels) const;
  /// `usage` gives the blocks, the registers and the memories.
  Estimate estimate(const BlockWork& work, double issue_slowdown, ResourceUsage usage) const;

  /// Adds all that halo.cuh needs, but for the images' elements and buffers.
  void configure(ConfigStruct& config) const;

 private:
  int64_t step(size_t axis) const { return shape_.transposed ? 1 : shape_.window[axis].stride; }
  int64_t row_bytes() const;
  BlockWork copying(const Slab& slab, Pair pixels) const;

  const NarrowShape& shape_;
  Slab in_;
  Slab out_;
  Pair patch_;
  Pair size_{};
};

}  // namespace kernmill::compiler
