// A region's GEMM or convolution, written as a contraction.

#include <algorithm>
#include <numeric>

#include "compiler/families/contraction/contraction.hpp"
#include "compiler/region/image_layout.hpp"
#include "compiler/region/segmented_gemm.hpp"

namespace kernmill::compiler {
namespace {

using Loop = Contraction::Loop;

/// Exchanges the operands, and rows with columns.
Contraction mirrored(Contraction contraction) {
  std::swap(contraction.a, contraction.b);
  std::swap(contraction.rows, contraction.columns);
  for (Contraction::Loops* loops :
       {&contraction.batch, &contraction.rows, &contraction.columns, &contraction.k}) {
    for (Loop& loop : *loops) std::swap(loop.a, loop.b);
  }
  return contraction;
}

Contraction::Operand operand_of(const Memory& memory, const Size& offset, std::vector<Image::Dim> dims) {
  return {.memory = memory,
          .origin = {offset},
          .dense_elements = offset.is(0) ? dense_elements(std::move(dims)) : std::nullopt};
}

Contraction::Operand operand_of(const Region& region, const Access& read) {
  std::vector<Image::Dim> dims;
  for (size_t loop = 0; loop < region.extents.size(); ++loop) {
    if (!read.address.step(loop).is(0)) dims.push_back({region.extents[loop], read.address.step(loop)});
  }
  return operand_of(read.memory, read.address.offset, std::move(dims));
}

Contraction gemm(const Region& region) {
  const Access* a = &region.reads[region.gemm.value().first];
  const Access* b = &region.reads[region.gemm.value().second];
  const auto moves_only = [&](const Access* read, size_t loop) {
    return !read->address.step(loop).is(0) && (read == a ? b : a)->address.step(loop).is(0);
  };
  // Where the result is transposed, so is the product.
  if (std::ranges::any_of(region.kept, [&](size_t loop) { return moves_only(b, loop); }) &&
      moves_only(a, region.kept.back())) {
    std::swap(a, b);
  }
  const Affine flat = dense_access(region, region.kept, {}).address;
  const auto loop_of = [&](size_t loop) {
    return Loop{region.extents[loop], {a->address.step(loop)}, {b->address.step(loop)}, {flat.step(loop)}};
  };

  Contraction result{
      .k = {loop_of(region.reduced.front())}, .a = operand_of(region, *a), .b = operand_of(region, *b)};
  for (const size_t loop : region.kept) {
    (b->address.step(loop).is(0) ? result.rows : (moves_only(b, loop) ? result.columns : result.batch))
        .push_back(loop_of(loop));
  }
  // The columns of a broadcast `b` move neither operand, but they fill a tile all the same.
  if (result.columns.empty() && result.rows.size() > 1 && result.rows.back().a.offset.is(0)) {
    result.columns.push_back(result.rows.back());
    result.rows.pop_back();
  }
  std::ranges::stable_sort(result.rows, std::greater(), [](const Loop& loop) {
    return loop.a.offset.is(0) ? INT64_MAX : loop.a.offset.high();
  });
  // More rows make fuller tiles, wherever they lie. But where vectors run along them, they must not break.
  if (!result.k.front().a.offset.is(1)) keep_one_axis(result, 0);
  keep_one_axis(result, 1);
  return result;
}

/// Its rows and columns are those of the product whatever the result's layout, since groups and scales go by
/// them.
Contraction segmented_gemm(const Region& region) {
  const SegmentedGemm& gemm = *region.segmented;
  const auto& [a, b] = gemm.operands;
  Contraction result{.k = {{gemm.depth, {a.k_step}, {b.k_step}}},
                     .a = {.memory = a.memory, .origin = {a.offset}},
                     .b = {.memory = b.memory, .origin = {b.offset}},
                     .grouped = gemm.groups.has_value()};
  const Affine flat = dense_access(region, region.kept, {}).address;
  for (size_t side = 0; side < 2; ++side) {
    const Affine outer = dense_access(region, gemm.outer[side], {}).address;
    for (const size_t loop : gemm.outer[side]) {
      Loop own{.extent = region.extents[loop], .out = {flat.step(loop)}};
      (side == 0 ? own.a : own.b).offset = outer.step(loop) * gemm.operands[side].outer_step;
      (side == 0 ? result.rows : result.columns).push_back(std::move(own));
    }
  }
  if (!gemm.groups) return result;
  result.batch = {{.extent = gemm.groups->count, .b = {b.group_step}}};
  // A group begins at any row, so no vector may run along the rows.
  if (a.outer_step.is(1)) result.a.memory.alignment = a.memory.element_bytes();
  return result;
}

/// The three directions of a convolution that takes image x to image y through a filter.
class Directions {
 public:
  explicit Directions(const SlidingWindow& sliding)
      : window_(sliding.window),
        x_(sliding.x),
        y_(sliding.y),
        filter_(sliding.w),
        groups_(sliding.groups),
        x_channels_(filter_.c.extent),
        y_channels_(filter_.n.extent.value() / sliding.groups),
        channels_last_(sliding.layout == Layout::channels_last) {}

  Contraction forward() const {
    Contraction result{.a = padded_x(), .b = operand(filter_)};
    result.batch = {{groups_,
                     {x_.c.stride * x_channels_},
                     {filter_.n.stride * y_channels_},
                     {y_.c.stride * y_channels_}}};
    result.rows = {{.extent = y_.n.extent, .a = {x_.n.stride}, .out = {y_.n.stride}}};
    result.columns = {{.extent = y_channels_, .b = {filter_.n.stride}, .out = {y_.c.stride}}};
    for (size_t axis = 0; axis < window_.size(); ++axis) {
      result.rows.push_back({.extent = y_.pixels[axis].extent,
                             .a = pixels(x_, axis, window_[axis].stride),
                             .out = {y_.pixels[axis].stride}});
      result.k.push_back(
          {window_[axis].kernel, pixels(x_, axis, window_[axis].dilation), {filter_.pixels[axis].stride}});
    }
    add_channels(result.k, {x_channels_, {x_.c.stride}, {filter_.c.stride}});
    return result;
  }

  Contraction data_gradient() const {
    Contraction result{.a = bounded(y_), .b = operand(filter_), .out = {.image = bounds_of(x_)}};
    result.batch = {{groups_,
                     {y_.c.stride * y_channels_},
                     {filter_.n.stride * y_channels_},
                     {x_.c.stride * x_channels_}}};
    result.rows = {{.extent = x_.n.extent, .a = {y_.n.stride}, .out = {x_.n.stride}}};
    result.columns = {{.extent = x_channels_, .b = {filter_.c.stride}, .out = {x_.c.stride}}};
    for (size_t axis = 0; axis < window_.size(); ++axis) add_phases(result, axis);
    add_channels(result.k, {y_channels_, {y_.c.stride}, {filter_.n.stride}});
    return result;
  }

  Contraction filter_gradient() const {
    Contraction result{.a = operand(y_), .b = padded_x(), .pixels_are_k = true};
    result.batch = {{groups_,
                     {y_.c.stride * y_channels_},
                     {x_.c.stride * x_channels_},
                     {filter_.n.stride * y_channels_}}};
    result.rows = {{.extent = y_channels_, .a = {y_.c.stride}, .out = {filter_.n.stride}}};
    result.k = {{y_.n.extent, {y_.n.stride}, {x_.n.stride}}};
    for (size_t axis = 0; axis < window_.size(); ++axis) {
      result.columns.push_back({.extent = window_[axis].kernel,
                                .b = pixels(x_, axis, window_[axis].dilation),
                                .out = {filter_.pixels[axis].stride}});
      result.k.push_back(
          {y_.pixels[axis].extent, {y_.pixels[axis].stride}, pixels(x_, axis, window_[axis].stride)});
    }
    add_channels(result.columns, {.extent = x_channels_, .b = {x_.c.stride}, .out = {filter_.c.stride}});
    return result;
  }

 private:
  /// Among kPixelParts. A flat image has no depth.
  size_t part_of(size_t axis) const { return kPixelAxes - window_.size() + axis; }

  /// `count` pixels along one axis of an image.
  Stride pixels(const Image& image, size_t axis, int64_t count) const {
    Stride stride{image.pixels[axis].stride * count};
    stride.*kPixelParts[part_of(axis)] = count;
    return stride;
  }

  Contraction::Bounds bounds_of(const Image& image) const {
    Contraction::Bounds bounds{};
    for (size_t axis = 0; axis < window_.size(); ++axis)
      bounds[part_of(axis)] = image.pixels[axis].extent.value();
    return bounds;
  }

  static Contraction::Operand operand(const Image& image) {
    return operand_of(image.memory, image.offset, dims_of(image, Layout::channels_last));
  }

  Contraction::Operand bounded(const Image& image) const {
    Contraction::Operand result = operand(image);
    result.image = bounds_of(image);
    if (channels_last_ && window_.size() == 2 && is_pitched(image)) result.pitched = image;
    return result;
  }

  Contraction::Operand padded_x() const {
    Contraction::Operand x = bounded(x_);
    for (size_t axis = 0; axis < window_.size(); ++axis)
      x.origin = x.origin + pixels(x_, axis, -window_[axis].pad_begin);
    return x;
  }

  void add_channels(Contraction::Loops& taps, const Loop& channels) const {
    taps.insert(channels_last_ ? taps.end() : taps.begin(), channels);
  }

  /// Pixel i * stride + phase of x meets only the taps r for which phase + pad - r * dilation is a multiple
  /// of the stride. They are evenly spaced, and so are the pixels of y that they lead to.
  void add_phases(Contraction& result, size_t axis) const {
    const auto [taps, stride, dilation, pad, pad_end] = window_[axis];
    const int64_t size = x_.pixels[axis].extent.value();
    const int64_t tap_step = stride / std::gcd(stride, dilation);

    struct Phase {
      int64_t pixel, first_tap, taps;
    };
    std::vector<Phase> phases;
    for (int64_t pixel = 0; pixel < std::min(stride, size); ++pixel) {
      const int64_t candidates = std::min(taps, tap_step);
      int64_t tap = 0;
      while (tap < candidates && (pixel + pad - (tap * dilation)) % stride != 0) ++tap;
      phases.push_back(tap < candidates ? Phase{pixel, tap, ceil_div(taps - tap, tap_step)}
                                        : Phase{pixel, 0, 0});
    }
    // Blocks start in order, and the longest should not start last.
    std::ranges::stable_sort(phases, std::greater{}, &Phase::taps);

    const size_t part = part_of(axis);
    result.a.phase_origins[part].step = pixels(y_, axis, 1);
    result.b.phase_origins[part].step = {filter_.pixels[axis].stride};
    result.out.phase_origins[part].step = pixels(x_, axis, 1);
    for (const Phase& phase : phases) {
      result.phase_taps[part].push_back(phase.taps);
      result.a.phase_origins[part].counts.push_back(
          phase.taps == 0 ? 0 : (phase.pixel + pad - (phase.first_tap * dilation)) / stride);
      result.b.phase_origins[part].counts.push_back(phase.first_tap);
      result.out.phase_origins[part].counts.push_back(phase.pixel);
    }
    const bool uneven = phases.front().taps != phases.back().taps || phases.front().taps == 0;
    result.rows.push_back(
        {.extent = ceil_div(size, stride), .a = pixels(y_, axis, 1), .out = pixels(x_, axis, stride)});
    result.k.push_back({.extent = std::max<int64_t>(1, phases.front().taps),
                        .a = pixels(y_, axis, -dilation * tap_step / stride),
                        .b = {filter_.pixels[axis].stride * tap_step},
                        .phase_axis = uneven ? std::optional(part) : std::nullopt});
  }

  const Window& window_;
  const Image& x_;
  const Image& y_;
  const Image& filter_;
  Size groups_;
  Size x_channels_;  ///< In one group.
  Size y_channels_;
  bool channels_last_;  ///< Of the image over which the window slides. K follows its order.
};

Contraction convolution(const SlidingWindow& sliding) {
  using enum SlidingWindow::Kind;
  const Directions directions(sliding);
  if (sliding.kind == filter_gradient) return directions.filter_gradient();
  Contraction pixels_down = sliding.kind == data_gradient ? directions.data_gradient() : directions.forward();
  const Image& result = sliding.result();
  const bool ends_with_channels =
      result.c.stride.is(1) && layout_of(result, sliding.layout) == Layout::channels_last;
  return ends_with_channels ? pixels_down : mirrored(std::move(pixels_down));
}

}  // namespace

Contraction contraction_of(const Region& region) {
  if (region.segmented) return segmented_gemm(region);
  return region.gemm ? gemm(region) : convolution(region.sliding.value());
}

}  // namespace kernmill::compiler
