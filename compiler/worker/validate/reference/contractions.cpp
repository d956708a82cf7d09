// Matmul and Convolution.

#include <algorithm>

#include "compiler/worker/validate/reference/folds.hpp"
#include "compiler/worker/validate/reference/windows.hpp"

namespace kernmill::worker {
namespace {

using primitive::Convolution;

/// The narrowest dtype that is known to hold a node's values.
DType held_dtype(const Graph& graph, size_t id) {
  const Node& node = graph.node(id);
  const auto* map = std::get_if<primitive::Map>(&node.op);
  if (map != nullptr && map->value.op() == Op::cast) return map->value.dtype();
  return map != nullptr && map->value.op() == Op::load ? held_dtype(graph, map->value.source())
                                                       : node.value.dtype;
}

/// How far a sum of so many products may be off, relative to its size.
double tolerance_of(const NodeContext& context, double terms) {
  const double single = info_of(DType::float32).tolerance;
  double tolerance = context.leeway.allows_tf32 ? kTf32Tolerance : single;
  if (context.leeway.users_dtype) return std::max(tolerance, info_of(*context.leeway.users_dtype).tolerance);
  for (const size_t operand : std::span(context.node.operands).first(2)) {
    // Tensor cores truncate as they accumulate, so their error grows with the terms. For 8-bit floats they
    // keep fewer digits, too.
    const DTypeInfo& held = info_of(held_dtype(context.structure.graph(), operand));
    const double truncation = held.bytes == 1 ? 1 : single + terms * kUlp / 8;
    tolerance = std::max(tolerance, std::min(held.tolerance, truncation));
  }
  return tolerance;
}

class Contraction : public Evaluator {
 public:
  explicit Contraction(const NodeContext& context)
      : Evaluator(context.node),
        a_(context.operand(0)),
        b_(context.operand(1)),
        terms_(static_cast<double>(context.structure.terms_of(context.node))),
        tolerance_(tolerance_of(context, terms_)),
        allows_tf32_(context.leeway.allows_tf32),
        is_repetitive_(context.is_repetitive) {}

 protected:
  const Evaluator& a() const { return a_; }
  const Evaluator& b() const { return b_; }
  bool is_repetitive() const { return is_repetitive_; }

  Interval result_of(Sum& products) const {
    constexpr double kWholeInTf32 = 2048;
    if (allows_tf32_ && products.largest_factor() > kWholeInTf32) products.give_up_exactness();
    return products.result(is_repetitive_, tolerance_);
  }

  double work_of(const Request& request, Demand& demand) const override {
    const auto walk = [&](const Evaluator& operand, size_t position) {
      const bool moves = (request.varied & ~axes_that_keep(position)) != 0;
      return operand.work_of_walk({request.elements * terms_, moves ? kAllAxes : 0}, demand);
    };
    return std::max(walk(a_, 0), walk(b_, 1));
  }

 private:
  /// The axes along which results take the same elements of an operand.
  virtual AxisSet axes_that_keep(size_t operand) const = 0;

  const Evaluator& a_;
  const Evaluator& b_;
  double terms_;
  double tolerance_;
  bool allows_tf32_;
  bool is_repetitive_;
};

class MatmulEvaluator : public Contraction {
 public:
  MatmulEvaluator(const primitive::Matmul& op, const NodeContext& context) : Contraction(context), op_(op) {}

 private:
  Interval compute(const Shape& point) const override {
    const bool has_rows = a().shape().size() > 1;
    const size_t stack = point.size() - (has_rows ? 2 : 1);
    Shape left = in_stack(a(), point, stack);
    Shape right = in_stack(b(), point, stack);
    const size_t left_k = left.size() - (has_rows && op_.transpose_a ? 2 : 1);
    const size_t right_k = right.size() - (op_.transpose_b ? 1 : 2);
    if (has_rows) left[left.size() - (op_.transpose_a ? 1 : 2)] = point[stack];
    right[right.size() - (op_.transpose_b ? 2 : 1)] = point.back();
    Sum sum(type());
    sum.add_products({a(), left, left_k}, {b(), right, right_k}, b().shape()[right_k]);
    return result_of(sum);
  }

  AxisSet axes_that_keep(size_t operand) const override {
    return operand < shape().size() ? AxisSet{1} << (shape().size() - 1 - operand) : 0;
  }

  /// The first element of the matrix that broadcasts to the leading `stack` coordinates of `point`.
  static Shape in_stack(const Evaluator& operand, const Shape& point, size_t stack) {
    const Shape& shape = operand.shape();
    Shape at(shape.size(), 0);
    for (size_t axis = 0; axis + 2 < shape.size(); ++axis) {
      if (shape[axis] > 1) at[axis] = point[stack + axis + 2 - shape.size()];
    }
    return at;
  }

  const primitive::Matmul& op_;
};

/// A product with groups of rows, or with scales for blocks of K.
class SegmentedEvaluator : public Contraction {
 public:
  SegmentedEvaluator(const primitive::Matmul& op, const NodeContext& context)
      : Contraction(context),
        offsets_(op.grouped ? &context.operand(2) : nullptr),
        left_k_(op.transpose_a ? 0 : 1),
        right_k_(b().shape().size() - (op.transpose_b ? 1 : 2)),
        right_column_(b().shape().size() - (op.transpose_b ? 2 : 1)) {
    const size_t count = context.node.operands.size();
    if (op.scaled) scales_ = {&context.operand(count - 2), &context.operand(count - 1)};
  }

 private:
  Interval compute(const Shape& point) const override {
    if (offsets_ == nullptr) return product_with(0, point);
    for (int64_t group = 0; group < offsets_->shape()[0]; ++group) {
      const Interval end = offsets_->at({group});
      const auto row = static_cast<double>(point[0]);
      if (end.low > row) return product_with(group, point);
      // An offset that was made from a real may be uncertain.
      if (end.high > row) return Interval::any_real(0);
    }
    return Interval::exactly(0);
  }

  Interval product_with(int64_t group, const Shape& point) const {
    Shape left(2, point[0]);
    Shape right(b().shape().size(), group);
    right[right_column_] = point[1];
    const auto sum_from = [&](int64_t k, int64_t terms) {
      left[left_k_] = right[right_k_] = k;
      Sum sum;
      sum.add_products({a(), left, left_k_}, {b(), right, right_k_}, terms);
      return result_of(sum);
    };
    const int64_t depth = a().shape()[left_k_];
    if (scales_.empty()) return sum_from(0, depth);

    Sum total;
    for (int64_t k = 0; k < depth; k += primitive::Matmul::kScaleBlock) {
      const Interval sum = sum_from(k, std::min(depth - k, primitive::Matmul::kScaleBlock));
      const Interval scale =
          apply(Op::multiply, scale_of(*scales_[0], a(), left), scale_of(*scales_[1], b(), right));
      total.add(apply(Op::multiply, sum, scale));
    }
    return total.result(is_repetitive());
  }

  static Interval scale_of(const Evaluator& scales, const Evaluator& operand, Shape element) {
    for (size_t axis = 0; axis < element.size(); ++axis) {
      const auto block = primitive::Matmul::scale_block(operand.shape()[axis], scales.shape()[axis]);
      element[axis] = block ? element[axis] / *block : 0;
    }
    return scales.at(element);
  }

  double work_of(const Request& request, Demand& demand) const override {
    double work = Contraction::work_of(request, demand);
    const auto walk = [&](const Evaluator& operand, int64_t count) {
      work += operand.work_of_walk({request.elements * static_cast<double>(count), kAllAxes}, demand);
    };
    if (offsets_ != nullptr) walk(*offsets_, offsets_->shape()[0]);
    for (const Evaluator* scales : scales_)
      walk(*scales, ceil_div(a().shape()[left_k_], primitive::Matmul::kScaleBlock));
    return work;
  }

  AxisSet axes_that_keep(size_t operand) const override { return operand == 0 ? AxisSet{2} : 0; }

  const Evaluator* offsets_;
  std::vector<const Evaluator*> scales_;
  size_t left_k_;
  size_t right_k_;
  size_t right_column_;
};

/// The three sums that tie an image, its filters and its features. Each gives one element of one of them from
/// the other two.
class ConvolutionEvaluator : public Contraction {
 public:
  ConvolutionEvaluator(const Convolution& op, const NodeContext& context)
      : Contraction(context),
        op_(op),
        axes_(op.layout, op.window.size()),
        image_(op.direction == Convolution::Direction::data_gradient ? shape() : a().shape()),
        filters_(op.direction == Convolution::Direction::filter_gradient ? shape() : b().shape()),
        channels_(filters_[axes_.channel]),
        filters_in_group_(filters_[0] / op.groups),
        padding_matters_(b().table() == nullptr || !b().table()->is_finite) {}

 private:
  Interval compute(const Shape& point) const override {
    Sum sum(type());
    switch (op_.direction) {
      case Convolution::Direction::forward: add_feature(sum, point); break;
      case Convolution::Direction::data_gradient: add_pixel(sum, point); break;
      case Convolution::Direction::filter_gradient: add_weight(sum, point); break;
    }
    return result_of(sum);
  }

  AxisSet axes_that_keep(size_t operand) const override {
    const bool takes_all_channels =
        op_.groups == 1 && op_.direction != Convolution::Direction::filter_gradient;
    return operand == 0 && takes_all_channels ? AxisSet{1} << axes_.channel : 0;
  }

  /// The padding's zeros make NaN of what is not finite.
  void add_padding(Sum& sum, const Line& line, int64_t count) const {
    if (!padding_matters_) return;
    Cursor cursor(line);
    for (int64_t i = 0; i < count; ++i) {
      if (const Interval& factor = cursor.next(); !factor.is_finite())
        sum.add(apply(Op::multiply, factor, {}));
    }
  }

  /// Sets the first `dimensions` pixel coordinates of `x`, and says whether they lie in the image.
  bool meet(Shape& x, const Shape& y, const Shape& w, size_t dimensions) const {
    bool is_inside = true;
    for (size_t i = 0, axis = axes_.first_pixel; i < dimensions; ++i, ++axis) {
      x[axis] = pixel_of(op_.window[i], y[axis], w[axis]);
      is_inside = is_inside && x[axis] >= 0 && x[axis] < image_[axis];
    }
    return is_inside;
  }

  /// Adds the terms along the last pixel axis of `second`, which holds the filters or the features. Its first
  /// element there meets the pixel `start`, and each next one a pixel that is `step` further on.
  void add_pixel_row(Sum& sum, Shape& x, Shape& second, bool is_inside, int64_t start, int64_t step) const {
    const size_t last = axes_.first_pixel + op_.window.size() - 1;
    const int64_t count = b().shape()[last];
    const Overlap inside(start, step, count, is_inside ? image_[last] : 0);
    second[last] = 0;
    add_padding(sum, {b(), second, last}, std::min(inside.first, count));
    x[last] = start + inside.first * step;
    second[last] = inside.first;
    sum.add_products({a(), x, last, step}, {b(), second, last}, inside.count());
    second[last] = inside.end;
    add_padding(sum, {b(), second, last}, count - inside.end);
  }

  /// Adds all terms of a feature or of a weight: those along `axis` of the image and of `second`, for each
  /// pixel of `second`. Either `y` or `w` is `second`. The longer of that axis and the last pixel axis goes
  /// innermost.
  void add_terms_along(Sum& sum, size_t axis, Shape& x, Shape& second, const Shape& y, const Shape& w) const {
    const Shape& shape = b().shape();
    const size_t dimensions = op_.window.size();
    const size_t last = axes_.first_pixel + dimensions - 1;
    if (element_count(shape) == 0) return;
    if (shape[axis] >= shape[last]) {
      do {
        if (meet(x, y, w, dimensions)) {
          sum.add_products({a(), x, axis}, {b(), second, axis}, shape[axis]);
        } else {
          add_padding(sum, {b(), second, axis}, shape[axis]);
        }
      } while (advance(second, shape, axes_.first_pixel, dimensions));
      return;
    }
    const WindowAxis& along = op_.window.back();
    const int64_t start = pixel_of(along, y[last], w[last]);
    const int64_t step = &second == &w ? along.dilation : along.stride;
    for (; second[axis] < shape[axis]; ++second[axis], ++x[axis]) {
      do {
        add_pixel_row(sum, x, second, meet(x, y, w, dimensions - 1), start, step);
      } while (advance(second, shape, axes_.first_pixel, dimensions - 1));
    }
  }

  void add_feature(Sum& sum, const Shape& y) const {
    Shape x = y;
    Shape w(y.size(), 0);
    w[0] = y[axes_.channel];
    x[axes_.channel] = w[0] / filters_in_group_ * channels_;
    add_terms_along(sum, axes_.channel, x, w, y, w);
  }

  void add_pixel(Sum& sum, const Shape& x) const {
    Shape y = x;
    Shape w(x.size(), 0);
    y[axes_.channel] = w[0] = x[axes_.channel] / channels_ * filters_in_group_;
    w[axes_.channel] = x[axes_.channel] % channels_;
    do {
      bool meets = true;
      for (size_t i = 0, axis = axes_.first_pixel; meets && i < op_.window.size(); ++i, ++axis) {
        const int64_t distance = x[axis] - pixel_of(op_.window[i], 0, w[axis]);
        y[axis] = distance / op_.window[i].stride;
        meets = distance >= 0 && distance % op_.window[i].stride == 0 && y[axis] < a().shape()[axis];
      }
      if (meets) sum.add_products({a(), y, axes_.channel}, {b(), w, 0}, filters_in_group_);
    } while (advance(w, filters_, axes_.first_pixel, op_.window.size()));
  }

  void add_weight(Sum& sum, const Shape& w) const {
    Shape x(w.size(), 0);
    Shape y(w.size(), 0);
    x[axes_.channel] = w[0] / filters_in_group_ * channels_ + w[axes_.channel];
    y[axes_.channel] = w[0];
    add_terms_along(sum, 0, x, y, y, w);
  }

  const Convolution& op_;
  ImageAxes axes_;
  Shape image_;
  Shape filters_;
  int64_t channels_;  ///< Of the image, in one group.
  int64_t filters_in_group_;
  bool padding_matters_;
};

}  // namespace

std::unique_ptr<Evaluator> make_evaluator(const primitive::Matmul& op, const NodeContext& context) {
  if (op.grouped || op.scaled) return std::make_unique<SegmentedEvaluator>(op, context);
  return std::make_unique<MatmulEvaluator>(op, context);
}

std::unique_ptr<Evaluator> make_evaluator(const Convolution& op, const NodeContext& context) {
  return std::make_unique<ConvolutionEvaluator>(op, context);
}

}  // namespace kernmill::worker
