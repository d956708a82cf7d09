// Each operator that is a contraction, written as one.

#include <algorithm>
#include <numeric>

#include "compiler/families/contraction/contraction.hpp"
#include "compiler/families/image.hpp"

namespace kernmill::compiler {
namespace {

using Loop = Contraction::Loop;
using Loops = Contraction::Loops;

Contraction::Operand operand(const Storage& storage, std::string_view tensor) {
  return {storage.memory(tensor), storage.stored_shape(tensor)};
}

Contraction dense(const Storage& storage) {
  const Sizes x = storage.shape("x");
  const Size units = storage.shape("w")[0];
  const Size k = x.back();
  return {.rows = {{.extent = product({x.begin(), x.end() - 1}), .a = {k}, .out = {units}}},
          .columns = {{.extent = units, .b = {k}, .out = {1}}},
          .k = {{.extent = k, .a = {1}, .b = {1}}},
          .a = operand(storage, "x"),
          .b = operand(storage, "w")};
}

/// One operand of a matmul.
struct Matrices {
  Sizes leading_strides;
  Size outer_stride;
  Size k_stride;
  Size k;

  Matrices(const Storage& storage, std::string_view tensor, bool k_is_last, const Sizes& leading) {
    const Sizes shape = storage.shape(tensor);
    const Sizes strides = storage.strides(tensor);
    const size_t last = shape.size() - 1;
    leading_strides = broadcast_strides({shape.begin(), shape.end() - 2}, leading);
    for (Size& stride : leading_strides) stride = stride * shape[last - 1] * shape[last];
    outer_stride = strides[k_is_last ? last - 1 : last];
    k_stride = strides[k_is_last ? last : last - 1];
    k = shape[k_is_last ? last : last - 1];
  }
};

Contraction matmul(const Storage& storage, const Matmul& op) {
  const Sizes out = storage.shape("out");
  const Sizes leading(out.begin(), out.end() - 2);
  const Sizes out_strides = strides_of(out);
  const Matrices a(storage, "a", !op.transpose_a, leading);
  const Matrices b(storage, "b", op.transpose_b, leading);

  Contraction contraction{.a = operand(storage, "a"), .b = operand(storage, "b")};
  for (size_t axis = 0; axis < leading.size(); ++axis) {
    // An axis that only `a` has gives more rows, and so fuller tiles.
    (b.leading_strides[axis].is(0) && a.k_stride.is(1) ? contraction.rows : contraction.batch)
        .push_back(
            {leading[axis], {a.leading_strides[axis]}, {b.leading_strides[axis]}, {out_strides[axis]}});
  }
  contraction.rows.push_back({.extent = out[out.size() - 2], .a = {a.outer_stride}, .out = {out.back()}});
  contraction.columns.push_back({.extent = out.back(), .b = {b.outer_stride}, .out = {1}});
  contraction.k.push_back({.extent = a.k, .a = {a.k_stride}, .b = {b.k_stride}});
  return contraction;
}

/// Exchanges the operands, and rows with columns.
Contraction mirrored(Contraction contraction) {
  std::swap(contraction.a, contraction.b);
  std::swap(contraction.rows, contraction.columns);
  for (Loops* loops : {&contraction.batch, &contraction.rows, &contraction.columns, &contraction.k}) {
    for (Loop& loop : *loops) std::swap(loop.a, loop.b);
  }
  return contraction;
}

/// `count` pixels along one axis of an image.
Stride pixels(const Image& image, size_t axis, int64_t count) {
  return {image.pixels[axis].stride * count, axis == 0 ? count : 0, axis == 1 ? count : 0};
}

Pair size_of(const Image& image) { return {image.pixels[0].extent.value(), image.pixels[1].extent.value()}; }

/// The three directions of a convolution that takes image x to image y through a filter.
class Directions {
 public:
  Directions(const Storage& storage, const Convolution& op, std::string_view x, std::string_view y)
      : window_(op.window),
        x_operand_(operand(storage, x)),
        y_operand_(operand(storage, y)),
        filter_operand_(operand(storage, "w")),
        x_(storage.shape(x), storage.strides(x), op.layout),
        y_(storage.shape(y), storage.strides(y), op.layout),
        filter_(storage.shape("w"), storage.strides("w"), op.layout),
        groups_(op.groups),
        x_channels_(filter_.c.extent),
        y_channels_(filter_.n.extent.value() / op.groups),
        channels_last_(op.layout == Layout::nhwc || storage.has_copies()) {}

  Contraction forward() const {
    Contraction result{.a = padded_x(), .b = filter_operand_, .channels_last = channels_last_};
    result.batch = {{groups_,
                     {x_.c.stride * x_channels_},
                     {filter_.n.stride * y_channels_},
                     {y_.c.stride * y_channels_}}};
    result.rows = {{.extent = y_.n.extent, .a = {x_.n.stride}, .out = {y_.n.stride}}};
    result.columns = {{.extent = y_channels_, .b = {filter_.n.stride}, .out = {y_.c.stride}}};
    for (size_t axis = 0; axis < 2; ++axis) {
      result.rows.push_back({.extent = y_.pixels[axis].extent,
                             .a = pixels(x_, axis, window_.stride[axis]),
                             .out = {y_.pixels[axis].stride}});
      result.k.push_back(
          {window_.kernel[axis], pixels(x_, axis, window_.dilation[axis]), {filter_.pixels[axis].stride}});
    }
    add_channels(result.k, {x_channels_, {x_.c.stride}, {filter_.c.stride}});
    return result;
  }

  Contraction data_gradient() const {
    Contraction result{.a = y_operand_,
                       .b = filter_operand_,
                       .out = {.image = size_of(x_)},
                       .channels_last = channels_last_};
    result.a.image = size_of(y_);
    result.batch = {{groups_,
                     {y_.c.stride * y_channels_},
                     {filter_.n.stride * y_channels_},
                     {x_.c.stride * x_channels_}}};
    result.rows = {{.extent = x_.n.extent, .a = {y_.n.stride}, .out = {x_.n.stride}}};
    result.columns = {{.extent = x_channels_, .b = {filter_.c.stride}, .out = {x_.c.stride}}};
    for (size_t axis = 0; axis < 2; ++axis) add_phases(result, axis);
    add_channels(result.k, {y_channels_, {y_.c.stride}, {filter_.n.stride}});
    return result;
  }

  Contraction filter_gradient() const {
    Contraction result{.a = y_operand_, .b = padded_x(), .channels_last = channels_last_};
    result.batch = {{groups_,
                     {y_.c.stride * y_channels_},
                     {x_.c.stride * x_channels_},
                     {filter_.n.stride * y_channels_}}};
    result.rows = {{.extent = y_channels_, .a = {y_.c.stride}, .out = {filter_.n.stride}}};
    result.k = {{y_.n.extent, {y_.n.stride}, {x_.n.stride}}};
    for (size_t axis = 0; axis < 2; ++axis) {
      result.columns.push_back({.extent = window_.kernel[axis],
                                .b = pixels(x_, axis, window_.dilation[axis]),
                                .out = {filter_.pixels[axis].stride}});
      result.k.push_back(
          {y_.pixels[axis].extent, {y_.pixels[axis].stride}, pixels(x_, axis, window_.stride[axis])});
    }
    add_channels(result.columns, {.extent = x_channels_, .b = {x_.c.stride}, .out = {filter_.c.stride}});
    return result;
  }

 private:
  Contraction::Operand padded_x() const {
    Contraction::Operand x = x_operand_;
    x.origin = pixels(x_, 0, -window_.pad_begin[0]) + pixels(x_, 1, -window_.pad_begin[1]);
    x.image = size_of(x_);
    return x;
  }

  void add_channels(Loops& taps, const Loop& channels) const {
    taps.insert(channels_last_ ? taps.end() : taps.begin(), channels);
  }

  /// Pixel i * stride + phase of x meets only the taps r for which phase + pad - r * dilation is a multiple
  /// of the stride. They are evenly spaced, and so are the pixels of y that they lead to.
  void add_phases(Contraction& result, size_t axis) const {
    const int64_t stride = window_.stride[axis];
    const int64_t dilation = window_.dilation[axis];
    const int64_t taps = window_.kernel[axis];
    const int64_t size = x_.pixels[axis].extent.value();
    const int64_t tap_step = stride / std::gcd(stride, dilation);

    struct Phase {
      int64_t pixel, first_tap, taps;
    };
    std::vector<Phase> phases;
    for (int64_t pixel = 0; pixel < std::min(stride, size); ++pixel) {
      const int64_t candidates = std::min(taps, tap_step);
      int64_t tap = 0;
      while (tap < candidates && (pixel + window_.pad_begin[axis] - (tap * dilation)) % stride != 0) ++tap;
      phases.push_back(tap < candidates ? Phase{pixel, tap, ceil_div(taps - tap, tap_step)}
                                        : Phase{pixel, 0, 0});
    }
    // Blocks start in order, and the longest should not start last.
    std::ranges::stable_sort(phases, std::greater{}, &Phase::taps);

    for (const Phase& phase : phases) {
      const int64_t shift =
          phase.taps == 0 ? 0
                          : (phase.pixel + window_.pad_begin[axis] - (phase.first_tap * dilation)) / stride;
      result.phase_taps[axis].push_back(phase.taps);
      result.a.phase_origins[axis].push_back(pixels(y_, axis, shift));
      result.b.phase_origins[axis].push_back({filter_.pixels[axis].stride * phase.first_tap});
      result.out.phase_origins[axis].push_back(pixels(x_, axis, phase.pixel));
    }
    const bool uneven = phases.front().taps != phases.back().taps || phases.front().taps == 0;
    result.rows.push_back(
        {.extent = ceil_div(size, stride), .a = pixels(y_, axis, 1), .out = pixels(x_, axis, stride)});
    result.k.push_back({.extent = std::max<int64_t>(1, phases.front().taps),
                        .a = pixels(y_, axis, -dilation * tap_step / stride),
                        .b = {filter_.pixels[axis].stride * tap_step},
                        .phase_axis = uneven ? std::optional(axis) : std::nullopt});
  }

  Window window_;
  Contraction::Operand x_operand_;
  Contraction::Operand y_operand_;
  Contraction::Operand filter_operand_;
  Image x_;
  Image y_;
  Image filter_;
  Size groups_;
  Size x_channels_;  ///< In one group.
  Size y_channels_;
  bool channels_last_;
};

Contraction convolution(const Storage& storage, const Convolution& op, const std::string& output) {
  if (output == "dw") return Directions(storage, op, "x", "dy").filter_gradient();
  const Contraction pixels_down =
      op.kind == Convolution::Kind::forward
          ? Directions(storage, op, "x", output).forward()
          : Directions(storage, op, output, output == "dx" ? "dy" : "x").data_gradient();
  return op.layout == Layout::nhwc ? pixels_down : mirrored(pixels_down);
}

}  // namespace

std::optional<Contraction> contraction_of(const Problem& problem, const Storage& storage) {
  Contraction contraction;
  const Operator& op = problem.workload.op();
  if (std::holds_alternative<Dense>(op)) {
    contraction = dense(storage);
  } else if (const auto* product = std::get_if<Matmul>(&op)) {
    contraction = matmul(storage, *product);
  } else if (const auto* windowed = std::get_if<Convolution>(&op)) {
    contraction = convolution(storage, *windowed, problem.output().name);
  } else {
    return std::nullopt;
  }
  contraction.out.memory = {problem.output().name};
  return contraction;
}

}  // namespace kernmill::compiler
