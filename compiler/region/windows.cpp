// How convolutions and pooling become a region's sliding window.

#include <algorithm>
#include <cmath>

#include "compiler/region/builder.hpp"
#include "compiler/region/image_layout.hpp"

namespace kernmill::compiler {
namespace {

/// `steps` has one for each axis of the shape.
Image named_axes(const Sizes& shape, const Sizes& steps, Layout layout) {
  const size_t channels = layout == Layout::channels_first ? 1 : shape.size() - 1;
  Image image{.n = {shape[0], steps[0]}, .c = {shape[channels], steps[channels]}};
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    if (axis != channels) image.pixels.push_back({shape[axis], steps[axis]});
  }
  if (image.pixels.size() == 1) image.pixels.insert(image.pixels.begin(), {1, 0});
  return image;
}

Sizes steps_along(const Expressions& point, const Affine& address) {
  Sizes steps;
  for (const Expression& coordinate : point)
    steps.push_back(coordinate.op() == Op::index ? address.step(coordinate.source()) : 0);
  return steps;
}

Window with_height(Window window) {
  if (window.size() == 1) window.insert(window.begin(), WindowAxis{});
  return window;
}

}  // namespace

/// Empty unless the node is an input, or a view of one that never steps back. Its axes stand for the loops.
std::optional<Access> RegionBuilder::view_of(size_t node) const {
  RegionBuilder view(*graph_, {});
  const Expressions point = view.new_point(graph_->node(node).value.shape);
  view.claim_alone("a view");
  Expression value;
  try {
    value = view.load(node, point);
  } catch (const Misfit&) {
    return std::nullopt;
  }
  if (value.op() == Op::cast && value.type() == ValueType::integer &&
      value.operands()[0].type() == ValueType::boolean)
    value = Expression(value.operands()[0]);
  if (value.op() != Op::load || !view.region_.reads[value.source()].is_plain()) return std::nullopt;
  Access read = view.region_.reads[value.source()];
  if (std::ranges::any_of(read.address.steps, [](const Size& step) { return step.low() < 0; }))
    return std::nullopt;
  read.address.steps = steps_along(point, read.address);
  return read;
}

std::optional<Image> RegionBuilder::image_of(size_t node, Layout layout) const {
  const std::optional<Access> read = view_of(node);
  if (!read) return std::nullopt;
  Image image = named_axes(graph_->node(node).value.shape, read->address.steps, layout);
  image.memory = read->memory;
  image.offset = read->address.offset;
  return image;
}

/// Whether each axis is one whole loop, and there are no others.
bool RegionBuilder::covers_kept_loops(const Expressions& point, const Sizes& shape) const {
  Loops loops;
  for (size_t axis = 0; axis < point.size(); ++axis) {
    if (point[axis].is(0) && shape[axis].is(1)) continue;
    if (point[axis].op() != Op::index || point[axis].size() != shape[axis]) return false;
    loops.push_back(point[axis].source());
  }
  std::ranges::sort(loops);
  return loops == loops_in(~bits_of(region_.reduced));
}

Expression RegionBuilder::lower(const primitive::Convolution& op, const Node& node,
                                const Expressions& point) {
  using enum SlidingWindow::Kind;
  const auto is_empty = [&](size_t operand) { return product(graph_->node(operand).value.shape) == 0; };
  if (std::ranges::any_of(node.operands, is_empty)) return 0.0;
  claim_alone("a convolution");
  if (!covers_kept_loops(point, node.value.shape))
    throw Misfit("a convolution's result can be written only whole, with its axes in any order");
  const std::optional<Image> first = image_of(node.operands[0], op.layout);
  const std::optional<Image> second = image_of(node.operands[1], op.layout);
  if (!first || !second) throw Misfit("a convolution's operands must be inputs, or views of them");

  const auto kind = static_cast<SlidingWindow::Kind>(op.direction);
  SlidingWindow& sliding =
      region_.sliding.emplace(SlidingWindow{kind, op.layout, with_height(op.window), op.groups});
  (kind == data_gradient ? sliding.y : sliding.x) = *first;
  (kind == filter_gradient ? sliding.y : sliding.w) = *second;
  window_result_ = {point, node.value.shape};
  return reduce({Reduction::Kind::sum, 0.0});
}

Expression RegionBuilder::lower(const primitive::Pool& op, const Node& node, const Expressions& point) {
  const Value& x = graph_->node(node.operands[0]).value;
  const bool is_max = op.kind == primitive::Pool::Kind::max;
  const bool is_first = !has_reduced_loops_;
  Expressions at = point;
  Sizes shape = node.value.shape;
  std::vector<size_t> taps;
  for (const WindowAxis& axis : op.window) {
    taps.push_back(at.size());
    at.emplace_back(0);
    shape.emplace_back(axis.kernel);
  }
  at = across(std::move(at), shape, taps, false);

  const size_t first_pixel = op.layout == Layout::channels_first ? 2 : 1;
  Expressions pixel = point;
  for (size_t i = 0; i < taps.size(); ++i) {
    const WindowAxis& axis = op.window[i];
    pixel[first_pixel + i] =
        point[first_pixel + i] * axis.stride + at[taps[i]] * axis.dilation - axis.pad_begin;
  }
  Expression term = load(x.node, pixel);
  const Expression lowest = x.type() == ValueType::real ? Expression(-HUGE_VAL) : Expression(Bounds{}.low);
  for (size_t axis = first_pixel; is_max && axis < first_pixel + taps.size(); ++axis) {
    if (!algebra_.is_within(pixel[axis], x.shape[axis]))
      term = where(within(pixel[axis], x.shape[axis]), term, lowest);
  }
  if (std::ranges::all_of(op.window, [](const WindowAxis& axis) { return axis.kernel == 1; })) return term;

  const std::optional<Image> image =
      is_first && x.type() == ValueType::real ? image_of(x.node, op.layout) : std::nullopt;
  if (image && covers_kept_loops(point, node.value.shape)) {
    special_ = "a pooling";
    region_.sliding = {is_max ? SlidingWindow::Kind::max_pool : SlidingWindow::Kind::sum_pool, op.layout,
                       with_height(op.window), 1, *image};
    window_result_ = {point, node.value.shape};
  }
  return reduce({is_max ? Reduction::Kind::max : Reduction::Kind::sum, term});
}

void RegionBuilder::place_window_result() {
  if (region_.reductions.size() != 1) region_.sliding.reset();
  if (!region_.sliding) return;
  SlidingWindow& sliding = *region_.sliding;
  const auto& [point, shape] = window_result_;
  const Affine flat = dense_access(region_, region_.kept, {}).address;
  using enum SlidingWindow::Kind;
  (sliding.kind == data_gradient ? sliding.x : (sliding.kind == filter_gradient ? sliding.w : sliding.y)) =
      named_axes(shape, steps_along(point, flat), sliding.layout);
  settle_layout(sliding);
}

}  // namespace kernmill::compiler
