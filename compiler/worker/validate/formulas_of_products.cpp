// Dense layers, matrix products, convolutions and pooling.

#include <algorithm>
#include <limits>
#include <utility>

#include "compiler/worker/validate/formulas.hpp"

namespace kernmill::worker {
namespace {

using Op = Expression::Op;

/// Evenly spaced elements of an input.
struct Walk {
  const Pattern& pattern;
  int64_t start;
  int64_t step;
};

void add_products(Sum& sum, const Walk& a, const Walk& b, int64_t count) {
  Sum local = sum;
  for (int64_t i = 0; i < count; ++i) {
    local.add(a.pattern.at(a.start + i * a.step) * b.pattern.at(b.start + i * b.step));
  }
  sum = local;
}

/// Wraps a sum of products of the inputs `a` and `b` in its bias and epilogue.
Formula finished(const Operands& operands, const std::string& a, const std::string& b,
                 const std::optional<Expression>& epilogue, std::optional<size_t> bias_axis,
                 std::function<Sum(const Shape&)> sum_at) {
  const bool whole = operands.pattern(a).is_whole() && operands.pattern(b).is_whole();
  return [=, &epilogue, sum_at = std::move(sum_at)](int64_t index) {
    const DType dtype = operands.output.dtype;
    const Shape at = unravel(index, operands.output.shape);
    Interval out = sum_at(at).bounded(tolerance_of(operands.workload), whole);
    if (bias_axis && operands.has("bias")) {
      out = apply(Op::add, out.through(dtype), operands.broadcast_at("bias", {at[*bias_axis]}));
    }
    if (!epilogue) return out;
    return evaluate(*epilogue, [&](const std::string& name) {
      return name == "out" ? out.through(dtype) : operands.broadcast_at(name, at);
    });
  };
}

/// A tensor of four axes, seen in the order of nchw whatever its layout.
struct Image {
  Image(const Shape& shape, Layout layout)
      : size(ordered(shape, layout)), stride(ordered(broadcast_strides(shape, 4), layout)) {}

  static std::array<int64_t, 4> ordered(const Shape& s, Layout layout) {
    return layout == Layout::nchw ? std::array{s[0], s[1], s[2], s[3]} : std::array{s[0], s[3], s[1], s[2]};
  }
  int64_t at(int64_t n, int64_t c, int64_t h, int64_t w) const {
    return n * stride[0] + c * stride[1] + h * stride[2] + w * stride[3];
  }

  std::array<int64_t, 4> size;
  std::array<int64_t, 4> stride;
};

/// The i in [0, count) for which start + i * step lies in [0, size).
struct Span {
  Span(int64_t start, int64_t step, int64_t count, int64_t size)
      : first(start < 0 ? ceil_div(-start, step) : 0),
        end(std::max(first, std::min(count, size > start ? ceil_div(size - start, step) : 0))) {}

  int64_t count() const { return end - first; }

  int64_t first;
  int64_t end;
};

/// The three sums that tie an image, its filters and its features (the result of a forward convolution).
/// Each gives one element of one of them from the other two.
struct Correlation {
  Window window;
  int64_t groups;
  Image image;
  Image filters;
  Image features;

  int64_t pixel(size_t axis, int64_t position, int64_t tap) const {
    return position * window.stride.at(axis) + tap * window.dilation.at(axis) - window.pad_begin.at(axis);
  }
  int64_t filters_per_group() const { return filters.size[0] / groups; }

  Sum feature(const Pattern& x, const Pattern& w, const std::array<int64_t, 4>& at) const {
    const auto [n, k, p, q] = at;
    const int64_t channel = k / filters_per_group() * filters.size[1];
    const Span rows(pixel(0, p, 0), window.dilation[0], filters.size[2], image.size[2]);
    const Span columns(pixel(1, q, 0), window.dilation[1], filters.size[3], image.size[3]);
    Sum sum;
    for (int64_t r = rows.first; r < rows.end; ++r) {
      for (int64_t s = columns.first; s < columns.end; ++s) {
        add_products(sum, {x, image.at(n, channel, pixel(0, p, r), pixel(1, q, s)), image.stride[1]},
                     {w, filters.at(k, 0, r, s), filters.stride[1]}, filters.size[1]);
      }
    }
    return sum;
  }

  /// The window position whose tap meets a pixel, or -1.
  int64_t position(size_t axis, int64_t at, int64_t tap) const {
    const int64_t distance = at - pixel(axis, 0, tap);
    const int64_t stride = window.stride.at(axis);
    const bool meets =
        distance >= 0 && distance % stride == 0 && distance / stride < features.size.at(axis + 2);
    return meets ? distance / stride : -1;
  }

  Sum image_element(const Pattern& y, const Pattern& w, const std::array<int64_t, 4>& at) const {
    const auto [n, c, row, column] = at;
    const int64_t k = c / filters.size[1] * filters_per_group();
    Sum sum;
    for (int64_t r = 0; r < filters.size[2]; ++r) {
      const int64_t p = position(0, row, r);
      for (int64_t s = 0; p >= 0 && s < filters.size[3]; ++s) {
        const int64_t q = position(1, column, s);
        if (q < 0) continue;
        add_products(sum, {y, features.at(n, k, p, q), features.stride[1]},
                     {w, filters.at(k, c % filters.size[1], r, s), filters.stride[0]}, filters_per_group());
      }
    }
    return sum;
  }

  Sum filter_element(const Pattern& x, const Pattern& y, const std::array<int64_t, 4>& at) const {
    const auto [k, c, r, s] = at;
    const int64_t channel = k / filters_per_group() * filters.size[1] + c;
    const Span rows(pixel(0, 0, r), window.stride[0], features.size[2], image.size[2]);
    const Span columns(pixel(1, 0, s), window.stride[1], features.size[3], image.size[3]);
    const int64_t q = columns.first;
    Sum sum;
    for (int64_t n = 0; n < image.size[0]; ++n) {
      for (int64_t p = rows.first; p < rows.end; ++p) {
        add_products(
            sum,
            {x, image.at(n, channel, pixel(0, p, r), pixel(1, q, s)), image.stride[3] * window.stride[1]},
            {y, features.at(n, k, p, q), features.stride[3]}, columns.count());
      }
    }
    return sum;
  }
};

}  // namespace

Formula formula(const Convolution& op, const Operands& operands) {
  const bool forward = op.kind == Convolution::Kind::forward;
  const bool transposed = op.kind == Convolution::Kind::transpose;
  const Shape& out = operands.output.shape;
  const Correlation correlation{op.window,
                                op.groups,
                                {transposed ? out : operands.shape("x"), op.layout},
                                {operands.shape("w"), op.layout},
                                {forward ? out : operands.shape(transposed ? "x" : "dy"), op.layout}};
  const auto sum_of = [&](auto sum, const std::string& a, const std::string& b) {
    return finished(
        operands, a, b, op.epilogue, op.layout == Layout::nchw ? 1 : 3, [=, &op](const Shape& at) {
          return (correlation.*sum)(operands.pattern(a), operands.pattern(b), Image::ordered(at, op.layout));
        });
  };
  if (forward) return sum_of(&Correlation::feature, "x", "w");
  if (operands.output.name == "dw") return sum_of(&Correlation::filter_element, "x", "dy");
  return sum_of(&Correlation::image_element, transposed ? "x" : "dy", "w");
}

Formula formula(const Dense& op, const Operands& operands) {
  const size_t rank = operands.output.shape.size();
  const Shape strides = broadcast_strides(operands.shape("x"), rank);
  const int64_t depth = operands.shape("w")[1];
  return finished(operands, "x", "w", op.epilogue, rank - 1, [=](Shape at) {
    const int64_t column = std::exchange(at.back(), 0);
    Sum sum;
    add_products(sum, {operands.pattern("x"), dot(at, strides), 1},
                 {operands.pattern("w"), column * depth, 1}, depth);
    return sum;
  });
}

Formula formula(const Matmul& op, const Operands& operands) {
  const size_t rank = operands.output.shape.size();
  Shape a = broadcast_strides(operands.shape("a"), rank);
  Shape b = broadcast_strides(operands.shape("b"), rank);
  if (op.transpose_a) std::swap(a[rank - 2], a[rank - 1]);
  if (op.transpose_b) std::swap(b[rank - 2], b[rank - 1]);
  const int64_t a_step = std::exchange(a[rank - 1], 0);
  const int64_t b_step = std::exchange(b[rank - 2], 0);
  const int64_t depth = terms_of(operands.workload, operands.output);
  return finished(operands, "a", "b", op.epilogue, std::nullopt, [=](const Shape& at) {
    Sum sum;
    add_products(sum, {operands.pattern("a"), dot(at, a), a_step},
                 {operands.pattern("b"), dot(at, b), b_step}, depth);
    return sum;
  });
}

Formula formula(const Pool& op, const Operands& operands) {
  const Image image(operands.shape("x"), op.layout);
  const Pattern& x = operands.pattern("x");
  return [&op, &x, operands, image, whole = x.is_whole()](int64_t index) {
    const Window& window = op.window;
    const auto [n, c, p, q] = Image::ordered(unravel(index, operands.output.shape), op.layout);
    const Pair corner{p * window.stride[0] - window.pad_begin[0], q * window.stride[1] - window.pad_begin[1]};
    const auto taps = [&](size_t axis, bool padded) {
      const int64_t before = padded ? window.pad_begin.at(axis) : 0;
      const int64_t after = padded ? window.pad_end.at(axis) : 0;
      return Span(corner.at(axis) + before, window.dilation.at(axis), window.kernel.at(axis),
                  before + image.size.at(axis + 2) + after);
    };
    const Span rows = taps(0, false);
    const Span columns = taps(1, false);
    Sum sum;
    double largest = -std::numeric_limits<double>::infinity();
    for (int64_t r = rows.first; r < rows.end; ++r) {
      for (int64_t s = columns.first; s < columns.end; ++s) {
        const double value =
            x.at(image.at(n, c, corner[0] + r * window.dilation[0], corner[1] + s * window.dilation[1]));
        sum.add(value);
        largest = apply(Op::max, largest, value, 0);
      }
    }
    if (op.mode == Pool::Mode::max) return Interval::exactly(largest);
    const int64_t count = taps(0, op.count_include_pad).count() * taps(1, op.count_include_pad).count();
    return apply(Op::divide, sum.bounded(tolerance_of(DType::float32), whole),
                 Interval::exactly(static_cast<double>(count)));
  };
}

}  // namespace kernmill::worker
