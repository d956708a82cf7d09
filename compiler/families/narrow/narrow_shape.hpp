#pragma once

#include <optional>

#include "compiler/families/window_shape.hpp"

namespace kernmill::compiler {

/// The host's side of kernels/narrow/slab.cuh.
struct Slab {
  int64_t channels;  ///< Of the tensor.
  int64_t parts;
  int64_t part;
  int64_t chunk;  ///< The channels in 16 bytes.
  bool channels_last;

  int64_t part_chunks() const { return ceil_div(part, chunk); }
  int64_t padded_part() const { return part_chunks() * chunk; }
  int64_t chunks() const { return parts * part_chunks(); }
  int64_t pixel_bytes() const { return 16 * (chunks() | 1); }
  int64_t count() const { return ceil_div(channels, parts * part); }
  bool has_vectors() const { return channels_last && part % chunk == 0 && channels % chunk == 0; }
  /// By cp.async, and not through registers.
  bool is_copied() const { return has_vectors() && chunk == 8; }
};

/// A convolution as the kernels in kernels/narrow see it.
struct NarrowShape : WindowShape {
  /// A thread holds a 32nd of its warp's filters, or of their sums.
  static constexpr int64_t kMostWeightWords = 144;

  const Problem& problem;
  int64_t groups;
  int64_t chunk;        ///< The channels in 16 bytes.
  double tensor_bytes;  ///< Of the whole region.

  /// Empty unless the problem is a convolution that they can take on its device.
  static std::optional<NarrowShape> of(const Problem& problem);

  /// The operand beside `in`.
  const Memory& second_operand() const { return is_filter_gradient() ? out.memory : sliding.w.memory; }
  std::vector<Knob> knobs() const;
  /// A group for each warp, or the only group for them all.
  Slab input_slab(int64_t warps) const;
  Slab output_slab(int64_t warps) const;
  int64_t filter_elements() const { return in.c.extent.value() / groups * taps() * out.c.extent.value(); }
};

}  // namespace kernmill::compiler
