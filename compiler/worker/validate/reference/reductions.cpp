// Reduce, Scan and Scatter.

#include <algorithm>
#include <array>
#include <utility>

#include "compiler/worker/validate/reference/folds.hpp"
#include "compiler/worker/validate/reference/moments.hpp"

namespace kernmill::worker {
namespace {

using primitive::Reduce;

class ReduceEvaluator : public Evaluator {
 public:
  ReduceEvaluator(const Reduce& op, const NodeContext& context)
      : Evaluator(context.node),
        op_(op),
        x_(context.operand(0)),
        leeway_(context.leeway),
        terms_(static_cast<double>(context.structure.terms_of(context.node))),
        is_repetitive_(context.is_repetitive),
        is_moment_(op.kind == Reduce::Kind::mean && context.structure.takes_moments()) {
    if (is_moment_ || op.kind == Reduce::Kind::variance) moments_ = shared_moments(context);
  }

 private:
  /// A norm's mean and variance walk their rows once between them.
  std::shared_ptr<Memo<Moments>> shared_moments(const NodeContext& context) const {
    for (const std::unique_ptr<Evaluator>& node : context.earlier) {
      const auto* other = dynamic_cast<const ReduceEvaluator*>(node.get());
      if (other != nullptr && other->moments_ && &other->x_ == &x_ && other->op_.axes == op_.axes)
        return other->moments_;
    }
    return std::make_shared<Memo<Moments>>();
  }

  Moments moments(const Row& row) const {
    return *moments_->get(row.key(), [&] { return moments_of(row, true, leeway_); });
  }

  Interval compute(const Shape& point) const override {
    Shape whole = point;
    for (const size_t axis : op_.axes) whole.insert(whole.begin() + static_cast<ptrdiff_t>(axis), 0);
    const Row row(x_, std::move(whole), op_.axes);
    switch (op_.kind) {
      case Reduce::Kind::sum: return fold_row(row, Sum(type())).result(is_repetitive_);
      case Reduce::Kind::mean: return mean(row);
      case Reduce::Kind::max: return fold_row(row, Extremum(Op::max, type())).result();
      case Reduce::Kind::min: return fold_row(row, Extremum(Op::min, type())).result();
      case Reduce::Kind::argmax: return fold_row(row, Position(Op::max, x_.type())).result();
      case Reduce::Kind::argmin: return fold_row(row, Position(Op::min, x_.type())).result();
      case Reduce::Kind::variance: break;
    }
    // The sum of the squares is rounded as any other is.
    return apply(Op::multiply, moments(row).variance, Interval::around(1, info_of(DType::float32).tolerance));
  }

  Interval mean(const Row& row) const {
    const auto plain = [this](const Sum& sum) {
      return apply(Op::divide, sum.result(is_repetitive_), Interval::exactly(terms_));
    };
    if (!is_moment_) return plain(fold_row(row, Sum()));
    const Moments found = moments(row);
    const Interval distance =
        apply(Op::multiply, apply(Op::subtract, found.mean, found.first), Interval::around(1, 16 * kUlp));
    return hull(plain(found.sum), apply(Op::add, found.first, distance), ValueType::real);
  }

  double work_of(const Request& request, Demand& demand) const override {
    AxisSet varied = request.varied;
    for (const size_t axis : op_.axes) {
      const AxisSet before = (AxisSet{1} << axis) - 1;
      varied = (varied & before) | (varied & ~before) << 1 | (request.varied != 0 ? before + 1 : 0);
    }
    return x_.work_of_walk({request.elements * terms_, varied}, demand);
  }

  const Reduce& op_;
  const Evaluator& x_;
  Leeway leeway_;
  double terms_;
  bool is_repetitive_;
  bool is_moment_;  ///< A mean that may be a norm's, and so be taken around the first element.
  std::shared_ptr<Memo<Moments>> moments_;
};

/// Keeps each line's sum at the start of every block, so that an element costs less than a block.
class ScanEvaluator : public Evaluator {
 public:
  ScanEvaluator(const primitive::Scan& op, const NodeContext& context)
      : Evaluator(context.node),
        op_(op),
        x_(context.operand(0)),
        length_(shape()[op.axis]),
        block_(std::max<int64_t>(1024, std::llround(std::sqrt(length_)))),
        is_repetitive_(context.is_repetitive) {}

 private:
  Interval compute(const Shape& point) const override {
    const Row row(x_, point, std::array{op_.axis});
    const int64_t terms = op_.reverse ? length_ - point[op_.axis] : point[op_.axis] + 1;
    const int64_t blocks = (terms - 1) / block_;
    Sum sum = sum_of(row, blocks * block_, terms);
    if (blocks > 0) sum.add(lines_.get(row.key(), [&] { return running_sums(row); })->at(blocks - 1));
    return sum.result(is_repetitive_);
  }

  /// Counts the terms in the order of the scan.
  Sum sum_of(const Row& row, int64_t begin, int64_t end) const {
    return op_.reverse ? fold_terms(row, Sum(type()), length_ - end, length_ - begin)
                       : fold_terms(row, Sum(type()), begin, end);
  }

  std::vector<Sum> running_sums(const Row& row) const {
    std::vector<Sum> sums((length_ - 1) / block_);
    parallel_for(std::ssize(sums), [&](int64_t i) { sums[i] = sum_of(row, i * block_, (i + 1) * block_); });
    for (size_t i = 1; i < sums.size(); ++i) sums[i].add(sums[i - 1]);
    return sums;
  }

  double work_of(const Request& request, Demand& demand) const override {
    const AxisSet along = AxisSet{1} << op_.axis;
    const double lines =
        length_ <= block_ || demand.rows_are_known ? 0 : demand.new_rows(request, shape(), along);
    const double terms = lines * static_cast<double>(length_) +
                         request.elements * static_cast<double>(std::min(length_, block_)) / 2;
    return x_.work_of_walk({terms, request.varied | along}, demand);
  }

  const primitive::Scan& op_;
  const Evaluator& x_;
  int64_t length_;
  int64_t block_;
  bool is_repetitive_;
  Memo<std::vector<Sum>> lines_;
};

class ScatterEvaluator : public Evaluator {
 public:
  ScatterEvaluator(const primitive::Scatter& op, const NodeContext& context)
      : Evaluator(context.node),
        op_(op),
        indices_(context.operand(0)),
        updates_(context.operand(1)),
        updates_id_(context.node.operands[1]),
        count_(indices_.shape()[op.axis]),
        is_repetitive_(context.is_repetitive) {}

 private:
  Interval compute(const Shape& point) const override {
    if (op_.kind == primitive::Scatter::Kind::sum)
      return combine(point, Sum(type()), {}).result(is_repetitive_);
    const Extremum none(Op::max, type());
    bool is_certain = false;
    const Interval largest = combine(point, none, none.result(), &is_certain).result();
    // Where no update arrives, the maximum of reals is 0.
    if (is_certain || type() != ValueType::real) return largest;
    return largest.high == -kInfinity && !largest.nan ? Interval{} : hull(largest, {}, type());
  }

  /// An update whose index is uncertain may be `nothing` instead.
  template <class Fold>
  Fold combine(Shape point, Fold fold, const Interval& nothing, bool* is_reached = nullptr) const {
    const auto place = static_cast<double>(std::exchange(point[op_.axis], 0));
    Cursor indices({indices_, point, op_.axis});
    for (int64_t i = 0; i < count_; ++i) {
      const Interval& index = indices.next();
      if (place < index.low || place > index.high) continue;
      point[op_.axis] = i;
      const Interval update = updates_.at(point);
      if (index.is_point()) {
        fold.add(update);
        if (is_reached != nullptr) *is_reached = true;
      } else {
        fold.add(index.value == place ? hull(update, nothing, type()) : hull(nothing, update, type()));
      }
    }
    return fold;
  }

  double work_of(const Request& request, Demand& demand) const override {
    const AxisSet varied = request.varied | AxisSet{1} << op_.axis;
    const auto places = static_cast<double>(std::min<int64_t>(shape()[op_.axis], Pattern::kMaxChoices));
    demand.ask(updates_id_, {request.elements * std::ceil(static_cast<double>(count_) / places), varied});
    return indices_.work_of_walk({request.elements * static_cast<double>(count_), varied}, demand);
  }

  const primitive::Scatter& op_;
  const Evaluator& indices_;
  const Evaluator& updates_;
  size_t updates_id_;
  int64_t count_;
  bool is_repetitive_;
};

}  // namespace

std::unique_ptr<Evaluator> make_evaluator(const Reduce& op, const NodeContext& context) {
  return std::make_unique<ReduceEvaluator>(op, context);
}

std::unique_ptr<Evaluator> make_evaluator(const primitive::Scan& op, const NodeContext& context) {
  return std::make_unique<ScanEvaluator>(op, context);
}

std::unique_ptr<Evaluator> make_evaluator(const primitive::Scatter& op, const NodeContext& context) {
  return std::make_unique<ScatterEvaluator>(op, context);
}

}  // namespace kernmill::worker
