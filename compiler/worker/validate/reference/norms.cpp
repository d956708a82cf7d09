// Softmax and Normalize. The elements of a row share its figures, which are worked out once.

#include <algorithm>
#include <limits>

#include "compiler/worker/validate/reference/folds.hpp"
#include "compiler/worker/validate/reference/moments.hpp"

namespace kernmill::worker {
namespace {

template <class Figures>
class RowEvaluator : public Evaluator {
 public:
  RowEvaluator(std::vector<size_t> axes, const NodeContext& context)
      : Evaluator(context.node),
        axes_(std::move(axes)),
        x_(context.operand(0)),
        x_id_(context.node.operands[0]),
        length_(static_cast<double>(context.structure.terms_of(context.node))) {}

 private:
  virtual Figures figures_of(const Row& row) const = 0;
  virtual Interval finish(const Interval& x, const Figures& figures) const = 0;

  Interval compute(const Shape& point) const override {
    const Row row(x_, point, axes_);
    return finish(x_.at(point), *rows_.get(row.key(), [&] { return figures_of(row); }));
  }

  double work_of(const Request& request, Demand& demand) const override {
    constexpr double kWorkOfFinish = 50;
    demand.ask(x_id_, request);
    const double rows = demand.rows_are_known ? 0 : demand.new_rows(request, shape(), set_of(axes_));
    return request.elements * kWorkOfFinish +
           x_.work_of_walk({rows * length_, request.varied | set_of(axes_)}, demand);
  }

  std::vector<size_t> axes_;
  const Evaluator& x_;
  size_t x_id_;
  double length_;
  Memo<Figures> rows_;
};

/// The sum of the exponentials of numbers, as a multiple of that of the largest.
struct Exponentials {
  double largest = -kInfinity;
  double sum = 0;

  void add(double x, double weight) {
    if (x == -kInfinity) return;
    if (x > largest) {
      sum = sum * std::exp(largest - x) + weight;
      largest = x;
    } else {
      sum += weight * std::exp(x - largest);
    }
  }
  void add(const Exponentials& other) { add(other.largest, other.sum); }
  /// The logarithm of the sum, less `origin`.
  double log_above(double origin) const { return largest - origin + std::log(sum); }
};

/// A fold that gives a softmax's denominator, at the terms' values and at their bounds.
struct Denominator {
  Exponentials certain;
  Exponentials value;  ///< These three are of the uncertain terms.
  Exponentials low;
  Exponentials high;
  bool is_nan = false;
  bool is_unbounded = false;

  void add(const Interval& term, int64_t count) {
    const auto weight = static_cast<double>(count);
    if (term.is_only_nan() || term.low == kInfinity) {
      is_nan = true;
    } else if (term.nan || term.high == kInfinity) {
      is_unbounded = true;
    } else if (term.is_point()) {
      certain.add(term.value, weight);
    } else {
      value.add(term.value, weight);
      low.add(term.low, weight);
      high.add(term.high, weight);
    }
  }

  void add(const Denominator& later) {
    certain.add(later.certain);
    value.add(later.value);
    low.add(later.low);
    high.add(later.high);
    is_nan = is_nan || later.is_nan;
    is_unbounded = is_unbounded || later.is_unbounded;
  }
};

struct SoftmaxRow {
  double largest = 0;
  Interval log_sum;  ///< Of the exponentials once the largest is subtracted.
};

class SoftmaxEvaluator : public RowEvaluator<SoftmaxRow> {
 public:
  SoftmaxEvaluator(const primitive::Softmax& op, const NodeContext& context)
      : RowEvaluator({op.axis}, context),
        is_log_(op.log),
        scaling_(context.leeway.has_large_mean ? 2 * kUlp : 0) {}

 private:
  SoftmaxRow figures_of(const Row& row) const override {
    Denominator sums = fold_row(row, Denominator{});
    for (Exponentials* part : {&sums.value, &sums.low, &sums.high}) part->add(sums.certain);
    if (sums.is_nan || (!sums.is_unbounded && sums.high.sum == 0))
      return {0, Interval::exactly(std::numeric_limits<double>::quiet_NaN())};
    if (sums.is_unbounded || sums.low.sum == 0) return {0, Interval::any_real(sums.value.log_above(0))};
    const double largest = sums.value.largest;
    const double rounding = 16 * kUlp + scaling_ * std::abs(largest);
    return {largest,
            {sums.value.log_above(largest), sums.low.log_above(largest) - rounding,
             sums.high.log_above(largest) + rounding}};
  }

  Interval finish(const Interval& x, const SoftmaxRow& row) const override {
    if (row.log_sum.is_only_nan()) return row.log_sum;
    const Interval scaled =
        scaling_ > 0 ? apply_unrounded(Op::multiply, x, Interval::around(1, scaling_)) : x;
    const Interval logarithm =
        apply(Op::subtract, apply(Op::subtract, scaled, Interval::exactly(row.largest)), row.log_sum);
    return is_log_ ? logarithm : apply(Op::exp, logarithm);
  }

  bool is_log_;
  double scaling_;  ///< The relative error of a kernel that scales its terms before it subtracts the largest.
};

struct NormRow {
  Interval mean;
  Interval scale;
};

class NormalizeEvaluator : public RowEvaluator<NormRow> {
 public:
  NormalizeEvaluator(const primitive::Normalize& op, const NodeContext& context)
      : RowEvaluator(op.axes, context), op_(op), leeway_(context.leeway) {}

 private:
  NormRow figures_of(const Row& row) const override {
    const Moments moments = moments_of(row, op_.centred, leeway_);
    const Interval spread = apply_unrounded(Op::add, moments.variance, Interval::operand(op_.epsilon));
    return {moments.mean, apply(Op::rsqrt, apply(Op::multiply, spread, Interval::around(1, 15 * kUlp)))};
  }

  Interval finish(const Interval& x, const NormRow& row) const override {
    return apply(Op::multiply, apply(Op::subtract, x, row.mean), row.scale);
  }

  const primitive::Normalize& op_;
  Leeway leeway_;
};

}  // namespace

std::unique_ptr<Evaluator> make_evaluator(const primitive::Softmax& op, const NodeContext& context) {
  return std::make_unique<SoftmaxEvaluator>(op, context);
}

std::unique_ptr<Evaluator> make_evaluator(const primitive::Normalize& op, const NodeContext& context) {
  return std::make_unique<NormalizeEvaluator>(op, context);
}

}  // namespace kernmill::worker
