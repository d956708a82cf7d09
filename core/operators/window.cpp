#include "core/operators/window.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "core/limits.hpp"

namespace kernmill {
namespace {

/// By the dimensions less one.
constexpr std::array<std::array<std::string_view, 2>, 3> kLayouts{
    {{"ncw", "nwc"}, {"nchw", "nhwc"}, {"ncdhw", "ndhwc"}}};
constexpr std::array<std::string_view, 3> kEachAxis{"[width]", "[height, width]", "[depth, height, width]"};
constexpr std::array<std::string_view, 3> kEachSide{"[left, right]", "[top, left, bottom, right]",
                                                    "[front, top, left, back, bottom, right]"};

std::string by(const Shape& sizes) { return fmt::format("{}", fmt::join(sizes, " by ")); }

void pad_to_same(int64_t size, const Field& field, WindowAxis& axis) {
  const int64_t last_start = (ceil_div(size, axis.stride) - 1) * axis.stride;
  const int64_t total = std::max<int64_t>(last_start + span_of(axis) - size, 0);
  if (total > kMaxWindowAttribute)
    field.fail(fmt::format("\"same\" would pad by {}; the limit is {}", total, kMaxWindowAttribute));
  axis.pad_begin = total / 2;
  axis.pad_end = total - total / 2;
}

}  // namespace

Sizes ImageShape::in(Layout layout) const {
  Sizes shape{count};
  shape.insert(shape.end(), pixels.begin(), pixels.end());
  shape.insert(layout == Layout::channels_first ? shape.begin() + 1 : shape.end(), channels);
  return shape;
}

WindowReader::WindowReader(OperatorReader& reader, size_t dimensions)
    : reader_(reader), dimensions_(dimensions) {
  const auto& [first, last] = kLayouts.at(dimensions - 1);
  layout_ = static_cast<Layout>(reader.choice("layout", {first, last}));
}

std::string_view WindowReader::layout_name() const {
  return kLayouts.at(dimensions_ - 1).at(static_cast<size_t>(layout_));
}

WindowReader::Image WindowReader::image() {
  reader_.set_batch_axis("x", 0);
  return read_image("x", "N", "C", "DHW");
}

WindowReader::Image WindowReader::filters(std::string_view count, std::string_view channels) {
  Image w = read_image("w", count, channels, "TRS");
  w.shape.count = reader_.fixed_size("w", 0);
  return w;
}

WindowReader::Image WindowReader::read_image(std::string_view name, std::string_view count,
                                             std::string_view channels, std::string_view pixel_names) {
  Names axes{count};
  for (size_t axis = 3 - dimensions_; axis < 3; ++axis) axes.push_back(pixel_names.substr(axis, 1));
  axes.insert(axes.begin() + static_cast<ptrdiff_t>(channel_axis(layout_, dimensions_)), channels);
  const std::string form = fmt::format("[{}]", fmt::join(axes, ", "));
  const Value value = reader_.input(name, axes.size(), axes.size(), form);

  ImageShape shape{value.shape[0], reader_.fixed_size(name, channel_axis(layout_, dimensions_))};
  for (size_t axis = 0; axis < dimensions_; ++axis)
    shape.pixels.push_back(reader_.fixed_size(name, first_pixel_axis(layout_) + axis));
  if (std::ranges::count(shape.pixels, 0) > 0) {
    reader_.input_field(name).fail(fmt::format("{} is {}, read as {}, but each size of {} must be at least 1",
                                               name, to_string(value.shape), form,
                                               kEachAxis.at(dimensions_ - 1)));
  }
  return {value, shape};
}

Shape WindowReader::numbers(const Field& field, int64_t min) const {
  const std::vector<Field> values = field.is_array() ? field.items() : std::vector{field};
  if (values.size() != 1 && values.size() != dimensions_)
    field.must_be(fmt::format("a number or {}", kEachAxis.at(dimensions_ - 1)));
  Shape numbers;
  for (size_t axis = 0; axis < dimensions_; ++axis)
    numbers.push_back(values[axis % values.size()].integer(min, kMaxWindowAttribute));
  return numbers;
}

Window WindowReader::window(const Shape& kernel, const Shape& default_stride, const Shape* pixels) {
  const Field& workload = reader_.workload();
  const Shape stride = workload.find("stride") ? numbers(workload.at("stride"), 1) : default_stride;
  const Shape dilation =
      workload.find("dilation") ? numbers(workload.at("dilation"), 1) : Shape(dimensions_, 1);
  Window window;
  for (size_t axis = 0; axis < dimensions_; ++axis)
    window.push_back({kernel[axis], stride[axis], dilation[axis]});
  if (const auto padding = workload.find("padding")) read_padding(*padding, pixels, window);
  reader_.keep("stride", stride);
  reader_.keep("dilation", dilation);
  reader_.keep_padding(window);
  return window;
}

void WindowReader::read_padding(const Field& field, const Shape* pixels, Window& window) const {
  if (field.is_string()) {
    if (field.choice({"valid", "same"}) == 0) return;
    if (pixels == nullptr)
      field.fail("a transposed convolution has no \"same\" padding; give the padding in pixels");
    for (size_t axis = 0; axis < dimensions_; ++axis) pad_to_same((*pixels)[axis], field, window[axis]);
    return;
  }
  const std::vector<Field> sides = field.is_array() ? field.items() : std::vector{field};
  if (sides.size() != 1 && sides.size() != dimensions_ && sides.size() != 2 * dimensions_) {
    field.must_be(fmt::format(R"(a number, {}, {}, "valid" or "same")", kEachAxis.at(dimensions_ - 1),
                              kEachSide.at(dimensions_ - 1)));
  }
  for (size_t axis = 0; axis < dimensions_; ++axis) {
    window[axis].pad_begin = sides[axis % sides.size()].integer(0, kMaxWindowAttribute);
    window[axis].pad_end = sides[(axis + dimensions_) % sides.size()].integer(0, kMaxWindowAttribute);
  }
}

int64_t span_of(const WindowAxis& axis) { return (Size(axis.dilation) * (axis.kernel - 1)).value() + 1; }

Shape window_positions(const Window& window, const Shape& pixels, bool ceil_mode, const Field& blame) {
  Shape spans;
  Shape padded;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    spans.push_back(span_of(window[axis]));
    padded.push_back(pixels[axis] + window[axis].pad_begin + window[axis].pad_end);
  }
  Shape positions;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const int64_t stride = window[axis].stride;
    const int64_t room = padded[axis] - spans[axis] + (ceil_mode ? stride - 1 : 0);
    if (room < 0) {
      blame.fail(fmt::format("the window spans {} pixels, but the image has only {}, padding included",
                             by(spans), by(padded)));
    }
    // Rounding up never adds a window that starts beyond the image.
    const bool starts_beyond = ceil_mode && room / stride * stride >= pixels[axis] + window[axis].pad_begin;
    positions.push_back(room / stride + (starts_beyond ? 0 : 1));
  }
  return positions;
}

Shape transposed_size(const Window& window, const Shape& pixels, const Shape& output_padding,
                      const Field& blame) {
  Shape size;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    size.push_back((Size(pixels[axis] - 1) * window[axis].stride).value() + span_of(window[axis]) -
                   window[axis].pad_begin - window[axis].pad_end + output_padding[axis]);
  }
  if (std::ranges::min(size) < 1)
    blame.fail(fmt::format("the padding leaves a result of {} pixels; use less", by(size)));
  return size;
}

}  // namespace kernmill
