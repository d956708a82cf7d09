#include "compiler/families/narrow/narrow_shape.hpp"

#include <algorithm>

namespace kernmill::compiler {
namespace {

/// Beyond this, a stride or a dilation leaves most of a halo unused.
constexpr int64_t kLongestStep = 4;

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

std::optional<NarrowShape> NarrowShape::of(const Problem& problem, const Convolution& convolution,
                                           std::string_view input, std::string_view output) {
  if (problem.model.cuda_capability() < 80 || problem.needs_exact_floats()) return std::nullopt;
  const Window& window = convolution.window;
  if (std::max(std::ranges::max(window.stride), std::ranges::max(window.dilation)) > kLongestStep)
    return std::nullopt;

  const bool transposed = convolution.kind == Convolution::Kind::transpose || output == "dx";
  const NarrowShape shape{{problem, input, output, convolution.layout, window, transposed},
                          problem,
                          convolution.groups,
                          convolution.layout == Layout::nhwc};
  const Slab in = shape.input_slab(1);
  const Slab out = shape.output_slab(1);
  // Single elements move with a pixel for each thread, which follows memory only if a pixel is small.
  const auto moves_well = [](const Slab& slab) {
    return !slab.channels_last || slab.has_vectors() || slab.channels < 8;
  };
  if (!moves_well(in) || !moves_well(out) || std::max(in.part, out.part) < 4 ||
      shape.taps() * in.part_chunks() > kMostWeightWords) {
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
  return {channels, std::min(warps, groups), channels / groups, problem.widest_vector(), channels_last};
}

Slab NarrowShape::output_slab(int64_t warps) const {
  const int64_t channels = out.c.extent.value();
  const int64_t part =
      groups > 1 ? channels / groups : std::min(channels, round_up(ceil_div(channels, warps), 8));
  return {channels, warps, part, problem.widest_vector(), channels_last};
}

}  // namespace kernmill::compiler
