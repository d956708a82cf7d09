#pragma once

#include <optional>

#include "compiler/families/axes.hpp"
#include "compiler/families/family.hpp"
#include "compiler/families/kernel_writer.hpp"

namespace kernmill::compiler {

/// A window that slides over each channel of an image, as kernels/window.cl and window_gradient.cl see it.
/// A patch is the pixels of `out` that one thread takes at once.
struct WindowShape {
  /// Empty unless the region's window has two axes, all of its tensors are dense and aligned in one layout,
  /// and at most their batch is ranged. The region must outlive it.
  static std::optional<WindowShape> of(const Region& region);

  const SlidingWindow& sliding;
  const Image& in;   ///< x, but for a data gradient.
  const Image& out;  ///< The other of x and y.
  const Window& window;
  bool transposed;
  bool channels_last;
  int64_t inner;  ///< The elements of one pixel that lie together.

  bool is_filter_gradient() const { return sliding.kind == SlidingWindow::Kind::filter_gradient; }
  int64_t taps() const { return window[0].kernel * window[1].kernel; }
  /// The pixels of `in` that a patch reads.
  int64_t footprint(Pair patch) const;
  /// In one channel of one image, and over the whole batch.
  Size image_patches(Pair patch) const;
  Size patches(Pair patch) const { return out.n.extent * image_patches(patch); }
  /// The most that patches() may be, which is quicker to find.
  int64_t most_patches(Pair patch) const { return out.n.extent.high() * image_patches(patch).value(); }
  /// A bound on every index and coordinate.
  int64_t reach() const;

  /// The channels of a convolution's group, if they are so few that a window suits it: one, or a vector of
  /// neighbours in memory. As many must go in as come out.
  std::optional<int64_t> small_group() const;

  /// Defines CHANNELS and INNER, and each size with _H and _W.
  void define(KernelWriter& writer, Pair patch) const;
};

/// Whether the region is a pooling for which offer_windows() adds a family.
bool window_takes_pool(const Problem& problem);

inline Knob patch_h_knob() { return {"patch_h", {1, 2, 4, 7}}; }
inline Knob patch_w_knob() { return {"patch_w", {1, 2, 4}}; }
inline Pair patch_of(const KnobValues& knobs) { return {knobs["patch_h"], knobs["patch_w"]}; }
/// Channels that a thread takes together: a whole group, or else up to `widest`.
inline Knob vector_knob(int64_t group, int64_t widest) {
  return {"vector", powers_of_two(group, group > 1 ? group : widest)};
}
/// In one unrolled patch. Drivers for CPUs take seconds to compile the larger ones.
inline int64_t most_products(const CostModel& model) { return model.is_cpu() ? 200 : 1200; }

}  // namespace kernmill::compiler
