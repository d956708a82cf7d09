#pragma once

#include <optional>

#include "compiler/families/family.hpp"
#include "compiler/families/image.hpp"
#include "compiler/families/kernel_writer.hpp"

namespace kernmill::compiler {

/// A window that slides over each channel of an image, as kernels/window.cl and window_gradient.cl see it.
/// A patch is the pixels of `out` that one thread takes at once.
struct WindowShape {
  WindowShape(const Problem& problem, std::string_view input, std::string_view output, Layout layout,
              const Window& geometry, bool is_transposed = false);

  Image in;
  Image out;
  Window window;
  bool transposed;
  int64_t inner;  ///< The elements of one pixel that lie together.

  int64_t taps() const { return window.kernel[0] * window.kernel[1]; }
  /// The pixels of `in` that a patch reads.
  int64_t footprint(Pair patch) const;
  /// In one channel, over the whole batch.
  Size patches(Pair patch) const;
  /// A bound on every index and coordinate.
  int64_t reach() const;

  /// Defines CHANNELS and INNER, and each size with _H and _W.
  void define(KernelWriter& writer, Pair patch) const;
};

inline Knob patch_h_knob() { return {"patch_h", {1, 2, 4, 7}}; }
inline Knob patch_w_knob() { return {"patch_w", {1, 2, 4}}; }
inline Pair patch_of(const KnobValues& knobs) { return {knobs["patch_h"], knobs["patch_w"]}; }
/// Channels that a thread takes together: a whole group, or else up to `widest`.
inline Knob vector_knob(int64_t group, int64_t widest) {
  return {"vector", powers_of_two(group, group > 1 ? group : widest)};
}
/// In one unrolled patch. Drivers for CPUs take seconds to compile the larger ones.
inline int64_t most_products(const CostModel& model) { return model.is_cpu() ? 200 : 1200; }

/// The channels of a group, if they are so few that a window suits the convolution: one, or a vector of
/// neighbours in memory. As many must go in as come out.
std::optional<int64_t> small_group(const Problem& problem, const Convolution& convolution);

}  // namespace kernmill::compiler
