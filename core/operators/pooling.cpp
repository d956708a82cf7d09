// Maximum and average pooling, and their gradients.

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "core/operators/window.hpp"

namespace kernmill {
namespace {

using primitive::Pool;
using primitive::Reduce;

const Names kAttributes{"mode",  "kernel", "stride", "padding", "dilation", "ceil_mode", "count_include_pad",
                        "layout"};

/// PyTorch's rule of half a window, extended to uneven padding.
void check_padding(const Field& workload, const Window& window) {
  for (const WindowAxis& axis : window) {
    const int64_t span = span_of(axis);
    if (std::max(axis.pad_begin, axis.pad_end) < span) continue;
    workload.at("padding").fail(fmt::format(
        "padding of {} and {} is too much for a window that spans {}, which could lie wholly in it; "
        "use at most {}",
        axis.pad_begin, axis.pad_end, span, span - 1));
  }
}

/// How many taps of the window at `position` meet pixels below `pixel`.
Expression taps_below(const WindowAxis& axis, const Expression& position, int64_t pixel) {
  const Expression taps =
      call(Op::floor_div, pixel + axis.pad_begin + axis.dilation - 1 - position * axis.stride, axis.dilation);
  if (taps.bounds().high <= 0) return 0;
  if (taps.bounds().low >= axis.kernel) return axis.kernel;
  return call(Op::min, call(Op::max, taps, 0), axis.kernel);
}

class PoolReader {
 public:
  PoolReader(OperatorReader& reader, size_t dimensions)
      : reader_(reader), graph_(reader.graph()), windows_(reader, dimensions), x_(windows_.image()) {
    is_max_ = reader.choice("mode", {"max", "avg"}) == 0;
    counts_padding_ = reader.workload().flag("count_include_pad", true);
    if (!is_max_) {
      reader.keep("count_include_pad", counts_padding_);
      reader.require_float("x", "an average needs floats");
    }
    const Field field = reader.workload().at("kernel");
    const Shape kernel = windows_.numbers(field, 1);
    reader.keep("kernel", kernel);
    window_ = windows_.window(kernel, kernel, &x_.shape.pixels);
    check_padding(reader.workload(), window_);
    out_ = {x_.shape.count, x_.shape.channels,
            window_positions(window_, x_.shape.pixels, reader.flag("ceil_mode"), field)};
  }

  void read_forward() {
    const Sizes shape = out_.in(windows_.layout());
    const Value pooled = graph_.add(
        Pool{is_max_ ? Pool::Kind::max : Pool::Kind::sum, windows_.layout(), window_}, {x_.value}, shape);
    if (is_max_) {
      reader_.result("out", pooled);
      if (reader_.wants("indices")) reader_.result("indices", indices(), DType::int64);
      return;
    }
    if (const auto outputs = reader_.workload().find("outputs"); outputs && reader_.wants("indices"))
      outputs->fail("only a maximum has indices");
    reader_.result(
        "out", graph_.map(shape, [&](const Expressions& point) { return pooled.at(point) / count(point); }));
  }

  /// Each pixel gathers from the windows that may cover it, so nothing is scattered.
  void read_gradient() {
    const Sizes out = out_.in(windows_.layout());
    const Value dy = reader_.implied_input("dy", out, "the shape of the pooling's result");
    reader_.require_float("dy", "a gradient is a float");
    std::optional<Value> indices;
    if (is_max_) {
      indices = reader_.implied_input("indices", out, "the shape of the pooling's result", DType::int64);
      reader_.require_integer("indices");
      reader_.set_batch_axis("indices", 0);
    } else if (reader_.has_input("indices")) {
      reader_.input_field("indices").fail("only a maximum has indices");
    }
    reader_.set_batch_axis("dy", 0);

    const size_t rank = out.size();
    Sizes shape = x_.value.shape;
    for (size_t axis = 0; axis < window_.size(); ++axis)
      shape.emplace_back(std::min(ceil_div(span_of(window_[axis]), window_[axis].stride), out_.pixels[axis]));
    const Value shares = graph_.map(shape, [&](const Expressions& point) {
      Expressions position(point.begin(), point.begin() + static_cast<ptrdiff_t>(rank));
      Expression covers = Expression(1).as(ValueType::boolean);
      for (size_t axis = 0; axis < window_.size(); ++axis) {
        const auto& [kernel, stride, dilation, pad_begin, pad_end] = window_[axis];
        Expression& at = position[first_pixel() + axis];
        const Expression padded = at + pad_begin;
        at = call(Op::min, call(Op::floor_div, padded, stride), out_.pixels[axis] - 1) - point[rank + axis];
        const Expression offset = padded - at * stride;
        covers = covers && at >= 0 && offset < span_of(window_[axis]) &&
                 call(Op::equal, call(Op::mod, offset, dilation), 0);
      }
      if (!indices) return where(covers, dy.at(position) * (1.0 / count(position)), 0.0);
      return where(call(Op::equal, indices->at(position), pixel_number(point)), dy.at(position), 0.0);
    });
    reader_.result("dx", graph_.reduce(shares, {Reduce::Kind::sum, all_axes(shape, rank)}));
  }

 private:
  size_t first_pixel() const { return first_pixel_axis(windows_.layout()); }

  /// The row-major position of a point of x within its channel.
  Expression pixel_number(const Expressions& point) const {
    const auto first = point.begin() + static_cast<ptrdiff_t>(first_pixel());
    return flat_index({first, first + std::ssize(window_)}, {x_.shape.pixels.begin(), x_.shape.pixels.end()});
  }

  /// What the sum of the window at a point of the result is divided by.
  Expression count(const Expressions& point) const {
    Expression count = 1.0;
    for (size_t axis = 0; axis < window_.size(); ++axis) {
      const Expression& position = point[first_pixel() + axis];
      const int64_t end = x_.shape.pixels[axis] + (counts_padding_ ? window_[axis].pad_end : 0);
      count = count * (taps_below(window_[axis], position, end) -
                       (counts_padding_ ? 0 : taps_below(window_[axis], position, 0)));
    }
    return count;
  }

  /// The point of x that these taps meet from a point of the result.
  Expressions pixel_of(Expressions point, const Expressions& taps) const {
    point.resize(x_.value.rank());
    for (size_t axis = 0; axis < window_.size(); ++axis) {
      Expression& at = point[first_pixel() + axis];
      at = at * window_[axis].stride + taps[axis] * window_[axis].dilation - window_[axis].pad_begin;
    }
    return point;
  }

  Value indices() {
    const Sizes out = out_.in(windows_.layout());
    Sizes kernel;
    for (const WindowAxis& axis : window_) kernel.emplace_back(axis.kernel);
    Sizes unfolded = out;
    unfolded.insert(unfolded.end(), kernel.begin(), kernel.end());
    const Value& x = x_.value;
    const Expression lowest = x.type() == ValueType::real
                                  ? Expression(-std::numeric_limits<double>::infinity())
                                  : Expression(Bounds::of(x.dtype).low);
    const Value windows = graph_.map(unfolded, [&](const Expressions& point) {
      const Expressions pixel = pixel_of(point, {point.end() - std::ssize(kernel), point.end()});
      Expression value = x.at(pixel);
      for (size_t axis = 0; axis < window_.size(); ++axis)
        value = where(within(pixel[first_pixel() + axis], x_.shape.pixels[axis]), value, lowest);
      return value;
    });
    const Value best = graph_.reduce(windows, {Reduce::Kind::argmax, all_axes(unfolded, out.size())});
    return graph_.map(out, [&](const Expressions& point) {
      // Where the padding ties with every pixel, the first pixel wins.
      Expressions first_inside;
      for (size_t axis = 0; axis < window_.size(); ++axis)
        first_inside.push_back(taps_below(window_[axis], point[first_pixel() + axis], 0));
      const Expression tap = call(Op::max, best.at(point), flat_index(first_inside, kernel));
      return pixel_number(pixel_of(point, reshaped({tap}, {product(kernel)}, kernel)));
    });
  }

  OperatorReader& reader_;
  Graph& graph_;
  WindowReader windows_;
  WindowReader::Image x_;
  bool is_max_ = true;
  bool counts_padding_ = true;
  Window window_;
  ImageShape out_;
};

template <size_t kDimensions>
void read_pool(OperatorReader& reader) {
  reader.expect(kAttributes, {"x"}, {"out", "indices"});
  PoolReader(reader, kDimensions).read_forward();
}

template <size_t kDimensions>
void read_gradient(OperatorReader& reader) {
  reader.expect(kAttributes, {"x", "dy", "indices"}, {"dx"});
  PoolReader(reader, kDimensions).read_gradient();
}

constexpr auto kOperators = std::to_array<Operator>({
    {"pool2d", read_pool<2>},
    {"pool2d_grad", read_gradient<2>},
    {"pool1d", read_pool<1>},
    {"pool1d_grad", read_gradient<1>},
    {"pool3d", read_pool<3>},
    {"pool3d_grad", read_gradient<3>},
});

}  // namespace

std::span<const Operator> pooling_operators() { return kOperators; }

}  // namespace kernmill
