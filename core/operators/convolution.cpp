// Convolutions, transposed convolutions, and the gradients of both.

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "core/limits.hpp"
#include "core/operators/window.hpp"

namespace kernmill {
namespace {

using Direction = primitive::Convolution::Direction;

/// The inputs x and w, the attributes, and the shape of the result.
class ConvolutionReader {
 public:
  ConvolutionReader(OperatorReader& reader, size_t dimensions, bool transposed)
      : reader_(reader),
        windows_(reader, dimensions),
        transposed_(transposed),
        x_(windows_.image()),
        w_(windows_.filters(transposed ? "C" : "K", transposed ? "K/groups" : "C/groups")) {
    if (const auto groups = reader.workload().find("groups"))
      groups_ = groups->integer(1, kMaxWindowAttribute);
    reader.keep("groups", groups_);
    if (w_.value.type() != ValueType::real) reader.require_float("x", "a convolution needs floats in x or w");
    check_channels();
    window_ = windows_.window(w_.shape.pixels, Shape(dimensions, 1), transposed ? nullptr : &x_.shape.pixels);
    out_ = transposed
               ? transposed_result()
               : ImageShape{x_.shape.count, w_.shape.count.value(),
                            window_positions(window_, x_.shape.pixels, false, reader.input_field("w"))};
  }

  void read_forward() {
    Value out = convolve(transposed_ ? Direction::data_gradient : Direction::forward, x_.value, w_.value,
                         out_shape());
    if (const auto bias =
            reader_.optional_input("bias", {out_.channels}, "one for each channel of the result")) {
      out = reader_.graph().map(
          out.shape, [&](const Expressions& point) { return out.at(point) + bias->at({point[channels()]}); });
    }
    reader_.result("out", reader_.epilogue(out, true));
  }

  /// A transposed convolution is the data gradient of a forward one, so its own has the images swapped.
  void read_gradients() {
    const Value dy = reader_.implied_input("dy", out_shape(), "the shape of the convolution's result");
    reader_.set_batch_axis("dy", 0);
    if (dy.type() != ValueType::real) reader_.require_float("dy", "a gradient is a float");
    const Value& x = x_.value;
    reader_.result(
        "dx", convolve(transposed_ ? Direction::forward : Direction::data_gradient, dy, w_.value, x.shape));
    reader_.result("dw", convolve(Direction::filter_gradient, transposed_ ? dy : x, transposed_ ? x : dy,
                                  w_.value.shape));
    std::vector<size_t> others = all_axes(dy.shape);
    std::erase(others, channels());
    reader_.result("dbias", reader_.graph().reduce(dy, {primitive::Reduce::Kind::sum, others}));
  }

 private:
  size_t channels() const { return channel_axis(windows_.layout(), window_.size()); }
  Sizes out_shape() const { return out_.in(windows_.layout()); }

  Value convolve(Direction direction, const Value& a, const Value& b, const Sizes& shape) {
    return reader_.graph().add(primitive::Convolution{direction, windows_.layout(), window_, groups_}, {a, b},
                               shape);
  }

  void check_channels() const {
    const auto shapes = [&] {
      return fmt::format("x is {} and w is {} in layout {}", to_string(x_.value.shape),
                         to_string(w_.value.shape), windows_.layout_name());
    };
    const int64_t channels = x_.shape.channels;
    const int64_t filters = w_.shape.count.value();
    if (channels % groups_ != 0 || filters % groups_ != 0) {
      reader_.workload().at("groups").fail(fmt::format(
          "{}, so groups must divide both {} and {}, and {} does not", shapes(), channels, filters, groups_));
    }
    const int64_t given = transposed_ ? filters : w_.shape.channels;
    const int64_t expected = transposed_ ? channels : channels / groups_;
    if (given != expected) {
      reader_.input_field("w").fail(
          fmt::format("{}: with {} channels in x and groups {}, w must have {} input channels, not {}",
                      shapes(), channels, groups_, expected, given));
    }
  }

  ImageShape transposed_result() {
    const Field& workload = reader_.workload();
    const auto field = workload.find("output_padding");
    const Shape padding = field ? windows_.numbers(*field, 0) : Shape(window_.size(), 0);
    for (size_t axis = 0; axis < window_.size(); ++axis) {
      if (padding[axis] < std::max(window_[axis].stride, window_[axis].dilation)) continue;
      field->fail(
          fmt::format("output_padding is {}, but must be less than the stride, {}, or the dilation, {}",
                      padding[axis], window_[axis].stride, window_[axis].dilation));
    }
    reader_.keep("output_padding", padding);
    if (!within_size_limit({w_.shape.channels, groups_}))
      workload.at("groups").fail("the result would have too many channels");
    return {x_.shape.count, w_.shape.channels * groups_,
            transposed_size(window_, x_.shape.pixels, padding, workload.at_or_here("padding"))};
  }

  OperatorReader& reader_;
  WindowReader windows_;
  bool transposed_;
  WindowReader::Image x_;
  WindowReader::Image w_;
  int64_t groups_ = 1;
  Window window_;
  ImageShape out_;
};

Names attributes_of(bool transposed) {
  Names names{"stride", "padding", "dilation", "groups", "layout"};
  if (transposed) names.emplace_back("output_padding");
  return names;
}

template <size_t kDimensions, bool kTransposed>
void read_convolution(OperatorReader& reader) {
  Names attributes = attributes_of(kTransposed);
  attributes.emplace_back("epilogue");
  reader.expect(attributes, {"x", "w", "bias"});
  ConvolutionReader(reader, kDimensions, kTransposed).read_forward();
}

template <size_t kDimensions, bool kTransposed>
void read_gradients(OperatorReader& reader) {
  reader.expect(attributes_of(kTransposed), {"x", "w", "dy"}, {"dx", "dw", "dbias"}, 2);
  ConvolutionReader(reader, kDimensions, kTransposed).read_gradients();
}

constexpr auto kOperators = std::to_array<Operator>({
    {"conv2d", read_convolution<2, false>},
    {"conv2d_transpose", read_convolution<2, true>},
    {"conv2d_grad", read_gradients<2, false>},
    {"conv2d_transpose_grad", read_gradients<2, true>},
    {"conv1d", read_convolution<1, false>},
    {"conv1d_transpose", read_convolution<1, true>},
    {"conv1d_grad", read_gradients<1, false>},
    {"conv1d_transpose_grad", read_gradients<1, true>},
    {"conv3d", read_convolution<3, false>},
    {"conv3d_transpose", read_convolution<3, true>},
    {"conv3d_grad", read_gradients<3, false>},
    {"conv3d_transpose_grad", read_gradients<3, true>},
});

}  // namespace

std::span<const Operator> convolution_operators() { return kOperators; }

}  // namespace kernmill
