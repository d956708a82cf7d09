#include "compiler/families/narrow/narrow_shape.hpp"

#include <algorithm>

#include "compiler/families/cuda_template.hpp"

namespace kernmill::compiler {
namespace {

/// Beyond this, a stride or a dilation leaves most of a halo unused.
constexpr int64_t kLongestStep = 4;
/// A warp with more has room for one octet's weights only, and then waits for shared memory.
constexpr int64_t kMostPieces = 100;

/// Patches of about these sizes, but evened out so that the last one is not nearly empty. They are multiples
/// of `unit`, which divides the extent and the sizes.
Knob patch_knob(std::string_view name, int64_t extent, std::initializer_list<int64_t> sizes,
                int64_t unit = 1) {
  Knob knob{.name = name};
  for (const int64_t size : sizes)
    knob.values.push_back(round_up(ceil_div(extent, ceil_div(extent, size)), unit));
  knob.values.erase(std::ranges::unique(knob.values).begin(), knob.values.end());
  return knob;
}

}  // namespace

std::optional<NarrowShape> NarrowShape::of(const Problem& problem) {
  if (problem.model.cuda_capability() < 80 || !problem.region.is_convolution()) return std::nullopt;
  const std::optional<WindowShape> dense = WindowShape::of(problem.region);
  const auto is_sparse = [](const WindowAxis& axis) {
    return std::max(axis.stride, axis.dilation) > kLongestStep;
  };
  if (!dense || std::ranges::any_of(dense->window, is_sparse)) return std::nullopt;

  const Memory& image = dense->in.memory;
  const NarrowShape shape{*dense, problem, dense->sliding.groups, image.widest_vector(),
                          problem.region.bytes()};
  if (!tensor_cores_take(image.dtype, shape.second_operand().dtype) ||
      (image.dtype == DType::float32 && !problem.allows_tf32)) {
    return std::nullopt;
  }
  const Slab in = shape.input_slab(1);
  const Slab out = shape.output_slab(1);
  // Single elements move with a pixel for each thread, which follows memory only if a pixel is small.
  const auto moves_well = [](const Slab& slab) {
    return !slab.channels_last || slab.has_vectors() || slab.channels < 8;
  };
  if (!moves_well(in) || !moves_well(out) || std::max(in.part, out.part) < 4 ||
      shape.taps() * in.part_chunks() > kMostPieces) {
    return std::nullopt;
  }
  return shape;
}

std::vector<Knob> NarrowShape::knobs() const {
  constexpr int64_t kMostWarps = 8;
  Knob warps{.name = "warps"};
  for (int64_t count = 1; count <= kMostWarps; ++count) {
    const Slab slab = output_slab(count);
    if ((count - 1) * slab.part < slab.channels) warps.values.push_back(count);
  }
  // Where rows begin on a sector, two blocks should not each write a part of one.
  const int64_t width = out.pixels[1].extent.value();
  const int64_t unit = !channels_last && width % 8 == 0 ? 8 : 1;
  return {warps, patch_knob("patch_h", out.pixels[0].extent.value(), {2, 4, 8, 16}),
          patch_knob("patch_w", width, {8, 16, 32, 64}, unit)};
}

Slab NarrowShape::input_slab(int64_t warps) const {
  const int64_t channels = in.c.extent.value();
  return {channels, std::min(warps, groups), channels / groups, chunk, channels_last};
}

Slab NarrowShape::output_slab(int64_t warps) const {
  const int64_t channels = out.c.extent.value();
  const int64_t part =
      groups > 1 ? channels / groups : std::min(channels, round_up(ceil_div(channels, warps), 8));
  return {channels, warps, part, chunk, channels_last};
}

}  // namespace kernmill::compiler
