#pragma once

#include <optional>

#include "compiler/families/window_shape.hpp"

namespace kernmill {

/// A convolution's group of channels, in the terms of kernels/grouped/halo.cuh.
struct NarrowGroup {
  int64_t channels;
  int64_t chunk;  ///< The channels in 16 bytes.
  int64_t taps;

  /// If those kernels can take this convolution on this device.
  static std::optional<NarrowGroup> of(const Problem& problem, const Convolution& convolution);

  int64_t chunks() const { return ceil_div(channels, chunk); }
  int64_t padded() const { return chunks() * chunk; }
  int64_t octets() const { return ceil_div(channels, 8); }
  int64_t pieces() const { return taps * chunks(); }
  /// The elements of one filter.
  int64_t filter() const { return taps * channels; }
};

/// What a block of those kernels does, or a part of that.
struct BlockWork {
  double instructions = 0;  ///< Of one thread.
  double round_trips = 0;
  double l1_cycles = 0;
  double products = 0;  ///< mma instructions of one warp.
  double cache_bytes = 0;

  BlockWork operator+(const BlockWork& other) const;
  BlockWork operator*(double times) const;
};

/// The host's side of halo.cuh, for one setting of its knobs.
class Halo {
 public:
  /// `shape` must outlive it.
  Halo(const WindowShape& shape, const NarrowGroup& group, const Setting& setting);

  static std::vector<Knob> knobs(const WindowShape& shape, const NarrowGroup& group);

  int64_t warps() const { return warps_; }
  int64_t slabs() const { return ceil_div(shape_.in.c.extent.value(), warps_ * group_.channels); }
  int64_t patch_pixels() const { return patch_[0] * patch_[1]; }
  Size patches() const { return shape_.patches(patch_); }
  /// An odd number of chunks, so that eight neighbouring pixels lie in different banks.
  int64_t pixel_bytes() const { return 16 * ((warps_ * group_.chunks()) | 1); }
  int64_t bytes() const { return size_[0] * row_bytes(); }

  BlockWork copying_halo() const { return copying(size_); }
  BlockWork copying_patch() const { return copying(patch_); }
  /// Every piece of so many pixels, with every octet.
  BlockWork multiplying(int64_t pixels) const;
  /// `demand` gives the blocks, the registers and the memories.
  double time_us(const Machine& machine, const BlockWork& work, Demand demand) const;

  void define(KernelWriter& writer) const;

 private:
  int64_t step(size_t axis) const { return shape_.transposed ? 1 : shape_.window.stride[axis]; }
  int64_t row_bytes() const;
  BlockWork copying(Pair pixels) const;

  const WindowShape& shape_;
  NarrowGroup group_;
  int64_t warps_;
  Pair patch_;
  Pair size_{};
};

}  // namespace kernmill
