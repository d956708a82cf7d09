// Reductions, softmax and norms.

#include <algorithm>
#include <limits>
#include <map>
#include <memory>
#include <mutex>

#include "compiler/worker/validate/formulas.hpp"
#include "compiler/worker/validate/parallel.hpp"

namespace kernmill::worker {
namespace {

using Op = Expression::Op;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kUlp = std::numeric_limits<float>::epsilon();

/// A reduction of terms that are themselves uncertain.
class Fold {
 public:
  explicit Fold(Op op)
      : op_(op),
        others_(Interval::exactly(op == Op::add   ? 0
                                  : op == Op::max ? -kInfinity
                                                  : kInfinity)) {}

  void add(const Interval& term) {
    if (op_ != Op::add) {
      select(term);
    } else if (!term.is_finite()) {
      others_ = apply(op_, others_, term);
    } else {
      sum_.add(term.value);
      below_ += term.value - term.low;
      above_ += term.high - term.value;
      nonzero_ += term.value != 0 ? 1 : 0;
      whole_ = whole_ && term.value == std::floor(term.value);
    }
  }

  void add(const Fold& part) {
    sum_ = {sum_.total + part.sum_.total, sum_.magnitudes + part.sum_.magnitudes,
            sum_.squares + part.sum_.squares};
    below_ += part.below_;
    above_ += part.above_;
    nonzero_ += part.nonzero_;
    whole_ = whole_ && part.whole_;
    others_ = apply(op_, others_, part.others_);
  }

  /// `repetitive` terms take few values, so their rounding errors pile up where others would cancel.
  Interval result(bool repetitive) const {
    if (op_ != Op::add) return others_;
    const bool exact = whole_ && below_ + above_ == 0;
    Interval total = sum_.bounded(tolerance_of(DType::float32), exact);
    const double drift =
        repetitive && !total.is_point() ? std::min(nonzero_ * kUlp / 4, 0.01) * sum_.magnitudes : 0;
    total.low -= below_ + drift;
    total.high += above_ + drift;
    // In some order, the terms of one sign all come first.
    constexpr double kLargest = std::numeric_limits<float>::max();
    if ((sum_.magnitudes + sum_.total) / 2 > kLargest) total.high = kInfinity;
    if ((sum_.magnitudes - sum_.total) / 2 > kLargest) total.low = -kInfinity;
    total.nan = total.admits_any_number();
    return apply(Op::add, total, others_);
  }

 private:
  /// What apply() gives for a maximum or minimum, in far less time.
  void select(const Interval& term) {
    const auto pick = [this](double a, double b) {
      return std::isnan(a) || (op_ == Op::max ? a > b : a < b) ? a : b;
    };
    if (others_.low > others_.high) return;  // Only NaN is right.
    others_ = term.low > term.high ? term
                                   : Interval{pick(others_.value, term.value), pick(others_.low, term.low),
                                              pick(others_.high, term.high), others_.nan || term.nan};
  }

  Op op_;
  Interval others_;  ///< The terms that are not in `sum_`.
  Sum sum_;
  double below_ = 0;
  double above_ = 0;
  double nonzero_ = 0;
  bool whole_ = true;
};

class Reduction {
 public:
  Reduction(const Reduce& op, const Operands& operands)
      : op_(op), terms_(terms_of(operands.workload, operands.output)) {
    const Shape whole = broadcast_shape(operands.workload);
    split(whole, kept_, summed_);
    double combinations = 1;
    for (const std::string& name : op.expr.inputs()) {
      Input& input = inputs_.emplace_back(Input{name, &operands.pattern(name)});
      split(broadcast_strides(operands.shape(name), whole.size()), input.kept_strides, input.summed_strides);
      combinations *= static_cast<double>(input.pattern->choices.size() + 1);
      repetitive_ = repetitive_ && input.pattern->is_whole();
    }
    if (combinations <= kMaxTable) tabulate(static_cast<size_t>(combinations));
  }

  Interval operator()(int64_t index) const {
    const Shape at = unravel(index, kept_);
    const Op fold = op_.kind == Reduce::Kind::max   ? Op::max
                    : op_.kind == Reduce::Kind::min ? Op::min
                                                    : Op::add;
    std::vector<Fold> parts(ceil_div(terms_, kPart), Fold(fold));
    parallel_for(std::ssize(parts), [&](int64_t i) {
      parts[i] = fold_terms(Fold(fold), at, i * kPart, std::min(terms_, (i + 1) * kPart));
    });
    Fold all(fold);
    for (const Fold& part : parts) all.add(part);
    const Interval total = all.result(repetitive_);
    if (op_.kind != Reduce::Kind::mean) return total;
    return apply(Op::divide, total, Interval::exactly(static_cast<double>(terms_)));
  }

 private:
  static constexpr double kMaxTable = 8192;
  static constexpr int64_t kPart = 1 << 20;

  struct Input {
    std::string name;
    const Pattern* pattern;
    Shape kept_strides;
    Shape summed_strides;
  };

  void split(const Shape& all, Shape& kept, Shape& summed) const {
    for (int axis = 0; axis < std::ssize(all); ++axis) {
      (std::ranges::binary_search(op_.axes, axis) ? summed : kept).push_back(all[axis]);
    }
  }

  Interval term(const std::vector<size_t>& choices) const {
    return evaluate(op_.expr, [&](const std::string& name) {
      const auto input = std::ranges::find(inputs_, name, &Input::name);
      return Interval::exactly(input->pattern->value_of(choices[input - inputs_.begin()]));
    });
  }

  /// Evaluates the expression once for each combination of the inputs' values, and not once a term.
  void tabulate(size_t combinations) {
    std::vector<size_t> choices(inputs_.size());
    for (size_t combination = 0; combination < combinations; ++combination) {
      size_t rest = combination;
      for (size_t i = inputs_.size(); i-- > 0;) {
        choices[i] = rest % (inputs_[i].pattern->choices.size() + 1);
        rest /= inputs_[i].pattern->choices.size() + 1;
      }
      table_.push_back(term(choices));
    }
  }

  Fold fold_terms(Fold fold, const Shape& at, int64_t begin, int64_t end) const {
    const size_t count = inputs_.size();
    const int64_t run = summed_.empty() ? 1 : summed_.back();
    std::vector<int64_t> offsets(count);
    std::vector<size_t> choices(count);
    for (int64_t t = begin; t < end;) {
      const Shape position = unravel(t, summed_);
      for (size_t i = 0; i < count; ++i) {
        offsets[i] = dot(at, inputs_[i].kept_strides) + dot(position, inputs_[i].summed_strides);
      }
      for (const int64_t stop = std::min(end, (t / run + 1) * run); t < stop; ++t) {
        size_t combination = 0;
        for (size_t i = 0; i < count; ++i) {
          const Input& input = inputs_[i];
          choices[i] = input.pattern->choice(offsets[i]);
          combination = combination * (input.pattern->choices.size() + 1) + choices[i];
          if (run > 1) offsets[i] += input.summed_strides.back();
        }
        fold.add(table_.empty() ? term(choices) : table_[combination]);
      }
    }
    return fold;
  }

  const Reduce& op_;
  int64_t terms_;
  Shape kept_;
  Shape summed_;
  std::vector<Input> inputs_;
  std::vector<Interval> table_;
  bool repetitive_ = true;
};

/// The values of a row, each with how often it occurs.
using Tally = std::vector<std::pair<double, double>>;

Tally tally(const Pattern& x, int64_t start, int64_t step, int64_t length) {
  std::vector<int64_t> counts(x.choices.size() + 1);
  for (int64_t i = 0; i < length; ++i) ++counts[x.choice(start + i * step)];
  Tally values;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] > 0) values.emplace_back(x.value_of(i), static_cast<double>(counts[i]));
  }
  return values;
}

/// Two figures for each row, worked out once however many of its elements are asked for.
class RowCache {
 public:
  using Figures = std::pair<double, double>;

  Figures get(int64_t row, const std::function<Figures()>& compute) {
    std::unique_lock lock(mutex_);
    Entry& entry = rows_[row];
    lock.unlock();
    std::call_once(entry.once, [&] { entry.figures = compute(); });
    return entry.figures;
  }

 private:
  struct Entry {
    std::once_flag once;
    Figures figures;
  };
  std::mutex mutex_;
  std::map<int64_t, Entry> rows_;
};

}  // namespace

Formula formula(const Reduce& op, const Operands& operands) { return Reduction(op, operands); }

Formula formula(const Softmax& op, const Operands& operands) {
  const Shape& shape = operands.output.shape;
  const int64_t length = terms_of(operands.workload, operands.output);
  const int64_t step = shape.empty() ? 1 : element_count({shape.begin() + op.axis + 1, shape.end()});
  return [&op, &x = operands.pattern("x"), length, step, rows = std::make_shared<RowCache>()](int64_t index) {
    const int64_t start = index - index / step % length * step;
    const auto [largest, log_sum] = rows->get(start, [&] {
      const Tally values = tally(x, start, step, length);
      double top = -kInfinity;
      for (const auto& [value, count] : values) top = std::max(top, value);
      double sum = 0;
      for (const auto& [value, count] : values) sum += count * std::exp(value - top);
      return std::pair(top, std::log(sum));
    });
    if (std::isnan(log_sum)) return Interval::exactly(log_sum);
    const Interval shifted = apply(Op::subtract, element_of(x, index), Interval::exactly(largest));
    const Interval logarithm = apply(
        Op::subtract, shifted, Interval::around(log_sum, 16 * kUlp + x.uncertainty * std::abs(largest)));
    return op.log ? logarithm : apply(Op::exp, logarithm);
  };
}

Formula formula(const Norm& op, const Operands& operands) {
  const int64_t length = terms_of(operands.workload, operands.output);
  return [&op, operands, length, rows = std::make_shared<RowCache>()](int64_t index) {
    const Pattern& x = operands.pattern("x");
    const int64_t start = index - index % length;
    const auto [mean, variance] = rows->get(start, [&] {
      const Tally values = tally(x, start, 1, length);
      double centre = 0;
      double squares = 0;
      for (const auto& [value, count] : values)
        centre += op.centred ? count * value / static_cast<double>(length) : 0;
      for (const auto& [value, count] : values) squares += count * (value - centre) * (value - centre);
      return std::pair(centre, squares / static_cast<double>(length));
    });
    if (std::isnan(variance)) return Interval::exactly(variance);
    // A mean that is one ulp off is magnified where the row hardly varies. That of equal values has no
    // excuse.
    const bool is_exact = !op.centred || (variance == 0 && mean == x.rest);
    const double slip = is_exact ? 0 : (4 * kUlp + x.uncertainty) * (std::abs(mean) + std::sqrt(variance));
    const Interval spread =
        std::isinf(variance)
            ? Interval::exactly(variance)
            : Interval::around(variance + op.epsilon, 16 * kUlp * (variance + op.epsilon) + slip * slip);
    Interval out = apply(Op::subtract, Interval::exactly(x.at(index)), Interval::around(mean, slip));
    out = apply(Op::multiply, out, apply(Op::rsqrt, spread));
    const Shape at = unravel(index, operands.output.shape);
    if (operands.has("scale")) out = apply(Op::multiply, out, operands.broadcast_at("scale", at));
    return operands.has("bias") ? apply(Op::add, out, operands.broadcast_at("bias", at)) : out;
  };
}

}  // namespace kernmill::worker
