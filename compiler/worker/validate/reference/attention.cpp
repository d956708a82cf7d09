// Attention and its gradients. Each element is a weighted sum along a line of pairs: a query with all keys,
// or a key with all queries that may see it. The elements of a head share those weights, so a sample costs
// one line, and never the whole matrix of scores.

#include <algorithm>
#include <utility>

#include "compiler/worker/validate/reference/folds.hpp"
#include "compiler/worker/validate/reference/program.hpp"

namespace kernmill::worker {
namespace {

using primitive::Attention;
using Result = Attention::Result;

/// (batch, head, query, key)
using Pair = Shape;

Interval not_a_number() { return Interval::exactly(std::nan("")); }

bool is_hidden(const Interval& score) { return score.is_point() && score.low == -kInfinity; }

/// A kernel may scale a score and what it subtracts from it apart, as for a power of 2.
double exponent_error(double score, double origin) {
  return 2 * kUlp * (std::abs(score) + std::abs(origin)) + 16 * kUlp;
}

/// The narrowest that a kernel may round a weight to, before it multiplies the elements of this node.
double weight_tolerance(const NodeContext& context, size_t operand) {
  double tolerance = info_of(context.leeway.users_dtype.value_or(DType::float32)).tolerance;
  for (const size_t input : context.structure.inputs_behind(context.node.operands[operand]))
    tolerance = std::max(tolerance, info_of(context.structure.graph().node(input).value.dtype).tolerance);
  return tolerance;
}

/// One term of a line.
struct Weight {
  std::optional<Shape> vector;  ///< Where the vector that it multiplies begins. Empty for zeros.
  bool is_hidden = false;
  Interval weight;
  /// Of a probability: how far it may be off, which moves the softmax's denominator too, and the factor that
  /// dropout gives it.
  double error = 0;
  double dropout = 1;
};

struct Weights {
  std::vector<Weight> terms;
  Interval lse;
  std::optional<Interval> every_element;  ///< Where the terms do not matter.
};

class AttentionEvaluator : public Evaluator {
 public:
  AttentionEvaluator(const Attention& op, const NodeContext& context)
      : Evaluator(context.node),
        op_(op),
        operands_(context.node.operands),
        nodes_(context.earlier),
        length_(op.length),
        page_(op.page.value_or(0)),
        visible_(op.visible),
        score_(op.score),
        slope_(op.slope),
        dropout_(op.dropout),
        group_(operand(Attention::q).shape()[1] / operand(Attention::k).shape()[1]),
        terms_(static_cast<double>(context.structure.terms_of(context.node))),
        tolerance_(weight_tolerance(context, summed())),
        users_tolerance_(context.leeway.users_dtype ? tolerance_ : 0),
        is_repetitive_(context.is_repetitive) {}

 private:
  const Evaluator& operand(size_t position) const { return *nodes_[operands_[position]]; }

  /// The operand whose vectors the weights multiply.
  Attention::Operand summed() const {
    if (!op_.is_gradient()) return Attention::v;
    return op_.result == Result::dq ? Attention::k
                                    : (op_.result == Result::dk ? Attention::q : Attention::dy);
  }

  Interval run(const Program& program, const Pair& pair, const Interval& product = {}) const {
    return program.run(
        pair, [this](size_t source, const Shape& at) { return nodes_[source]->at(at); }, product);
  }

  static Shape query_of(const Pair& pair) { return {pair[0], pair[1], pair[2], 0}; }

  /// Empty on a page that does not exist.
  std::optional<Shape> key_of(const Pair& pair) const {
    if (!op_.page) return Shape{pair[0], pair[1] / group_, pair[3], 0};
    const Shape& pool = operand(Attention::k).shape();
    const int64_t page = run(page_, pair).integer;
    if (page < 0 || page >= pool[0]) return std::nullopt;
    return Shape{page, pair[1] / group_, pair[3] % pool[2], 0};
  }

  Interval dot(size_t a, const Shape& at_a, size_t b, const std::optional<Shape>& at_b) const {
    const int64_t size = operand(a).shape()[3];
    Sum sum;
    if (at_b) {
      sum.add_products({operand(a), at_a, 3}, {operand(b), *at_b, 3}, size);
    } else {
      Cursor cursor({operand(a), at_a, 3});
      for (int64_t i = 0; i < size; ++i) sum.add(apply(Op::multiply, cursor.next(), Interval{}));
    }
    // The sum is short, and an exponential magnifies its error. Tensor cores truncate as they accumulate.
    return sum.result(is_repetitive_,
                      std::max(users_tolerance_, (32 + static_cast<double>(size) / 8) * kUlp));
  }

  struct Score {
    Interval value = Interval::exactly(-kInfinity);
    Interval product;
  };

  Score score_of(const Pair& pair, const std::optional<Shape>& key) const {
    const Interval visible = run(visible_, pair);
    if (visible.high == 0) return {};
    const Interval product = dot(Attention::q, query_of(pair), Attention::k, key);
    const Interval score = run(score_, pair, product);
    if (visible.is_point()) return {score, product};
    const Interval hidden = Score().value;
    return {
        visible.integer != 0 ? hull(score, hidden, ValueType::real) : hull(hidden, score, ValueType::real),
        product};
  }

  /// Turns a query's scores into probabilities.
  static void normalize(Weights& line) {
    double largest = -kInfinity;
    bool is_open = false;
    for (const Weight& term : line.terms) {
      const Interval& score = term.weight;
      if (score.is_only_nan() || score.low == kInfinity) {
        line.every_element = line.lse = not_a_number();
        return;
      }
      is_open = is_open || score.nan || score.high == kInfinity;
      largest = std::max(largest, score.value);
    }
    if (std::ranges::all_of(line.terms, &Weight::is_hidden)) {
      line.every_element = Interval{};
      line.lse = Interval::exactly(-kInfinity);
      return;
    }
    double total = 0;
    double least = 0;
    double most = 0;
    for (Weight& term : line.terms) {
      const Interval score =
          std::exchange(term.weight, Interval::exactly(std::exp(term.weight.value - largest)));
      if (term.is_hidden) continue;
      const double high = std::exp(score.high - largest + exponent_error(score.high, largest));
      const double low = std::exp(score.low - largest - exponent_error(score.low, largest));
      term.error = std::max(high - term.weight.value, term.weight.value - low);
      total += term.weight.value;
      least += low;
      most += high;
    }
    if (is_open || !(least > 0) || !std::isfinite(most / least)) {
      line.every_element = line.lse = Interval::any_real(0);
      return;
    }
    for (Weight& term : line.terms) {
      term.weight = Interval::exactly(term.weight.value / total);
      term.error /= least;
    }
    const Interval log_sum{std::log(total), std::log(least), std::log(most)};
    line.lse = apply(Op::add, Interval::exactly(largest), log_sum);
  }

  /// A pair's probability for dv, and else the gradient of its product.
  Interval gradient_weight(const Pair& pair, const Score& score, const std::optional<Shape>& key) const {
    const Shape query = query_of(pair);
    const Interval lse = operand(Attention::lse).at({pair[0], pair[1], pair[2]});
    Interval exponent = apply(Op::subtract, score.value, lse);
    if (exponent.is_finite())
      exponent = apply(Op::add, exponent, Interval::around(0, exponent_error(score.value.value, lse.value)));
    Interval weight = apply(Op::exp, apply(Op::min, exponent, Interval{}));
    const Interval dropout = run(dropout_, pair);
    if (op_.result == Result::dv) {
      weight = apply(Op::multiply, weight, dropout);
    } else {
      const Interval own = apply(Op::multiply, dropout, dot(Attention::dy, query, Attention::v, key));
      const Interval mean = dot(Attention::dy, query, Attention::y, query);
      weight = apply(Op::multiply, apply(Op::multiply, weight, apply(Op::subtract, own, mean)),
                     run(slope_, pair, score.product));
    }
    return score.value.low == -kInfinity ? hull(weight, Interval{}, ValueType::real) : weight;
  }

  Weight weight_of(const Pair& pair) const {
    const std::optional<Shape> key = key_of(pair);
    const Score score = score_of(pair, key);
    Weight term{op_.result >= Result::dk ? query_of(pair) : key, is_hidden(score.value), score.value};
    if (term.is_hidden) return term;
    if (op_.is_gradient()) {
      term.weight = gradient_weight(pair, score, key);
    } else {
      term.dropout = run(dropout_, pair).value;
    }
    return term;
  }

  Weights weights_of(const Shape& point) const {
    const int64_t length = run(length_, {point[0], 0, 0, 0}).integer;
    Weights line;
    if (op_.result < Result::dk) {
      for (int64_t key = 0; key < length; ++key)
        line.terms.push_back(weight_of({point[0], point[1], point[2], key}));
    } else if (point[2] < length) {
      for (int64_t head = point[1] * group_; head < (point[1] + 1) * group_; ++head) {
        for (int64_t query = 0; query < operand(Attention::q).shape()[2]; ++query)
          line.terms.push_back(weight_of({point[0], head, query, point[2]}));
      }
    }
    if (!op_.is_gradient()) normalize(line);
    return line;
  }

  Interval weighted_sum(const Weights& line, int64_t element) const {
    Sum sum;
    sum.give_up_exactness();
    bool may_be_nan = false;
    std::vector<std::pair<double, double>> errors;  // Of a probability, with what that multiplies.
    Shape at;
    for (const Weight& term : line.terms) {
      Interval x;
      if (term.vector) {
        at = *term.vector;
        at[3] = element;
        x = operand(summed()).at(at);
      }
      // A kernel either skips a hidden pair or multiplies by zero, and a small weight may become zero.
      may_be_nan = may_be_nan || !x.is_finite();
      if (term.is_hidden) continue;
      if (x.is_finite() && term.weight.is_finite()) {
        const double radius = std::abs(term.weight.value) * x.radius() +
                              (std::abs(x.value) + x.radius()) * term.weight.radius();
        sum.add(Interval::around(term.weight.value * term.dropout * x.value, radius * term.dropout));
        errors.emplace_back(term.error, term.dropout * x.value);
      } else {
        sum.add(apply(Op::multiply, op_.is_gradient() ? term.weight : Interval::exactly(term.dropout), x));
      }
    }
    Interval result = sum.result(is_repetitive_, tolerance_);
    if (result.is_finite()) {
      // The probabilities add up to 1 whatever their errors, so each moves the mean only towards its own
      // value.
      double shift = 0;
      for (const auto& [error, value] : errors) shift += error * std::abs(value - result.value);
      result.low -= shift;
      result.high += shift;
    }
    result.nan = result.nan || may_be_nan;
    return result;
  }

  Interval compute(const Shape& point) const override {
    const int64_t number = (point[0] * shape()[1] + point[1]) * shape()[2] + point[2];
    const std::shared_ptr<const Weights> line = lines_.get(number, [&] { return weights_of(point); });
    if (op_.result == Result::lse) return line->lse;
    return line->every_element ? *line->every_element : weighted_sum(*line, point[3]);
  }

  double work_of(const Request& request, Demand& demand) const override {
    constexpr double kWorkOfStep = 12;
    constexpr double kWorkOfTerm = 10;
    const double lines = demand.rows_are_known ? 0 : demand.new_rows(request, shape(), AxisSet{1} << 3);
    const double pairs = lines * terms_;
    const size_t steps = visible_.steps() + score_.steps() + slope_.steps() + dropout_.steps();
    double work = pairs * kWorkOfStep * static_cast<double>(steps + (op_.is_gradient() ? 16 : 4));
    const size_t tensors = 1 + (op_.is_gradient() ? Attention::dy : Attention::v);
    for (size_t position = tensors; position < operands_.size(); ++position)
      demand.ask(operands_[position], {pairs, kAllAxes});
    const auto walk = [&](size_t position) {
      const auto size = static_cast<double>(operand(position).shape()[3]);
      return operand(position).work_of_walk({pairs * size, kAllAxes}, demand);
    };
    work += std::max(walk(Attention::q), walk(Attention::k));
    if (op_.is_gradient()) work += walk(Attention::v) + std::max(walk(Attention::y), walk(Attention::dy));
    if (op_.result == Result::lse) return work;
    demand.ask(operands_[summed()], {request.elements * terms_, kAllAxes});
    return work + request.elements * terms_ * kWorkOfTerm;
  }

  const Attention& op_;
  const std::vector<size_t>& operands_;
  const std::vector<std::unique_ptr<Evaluator>>& nodes_;
  Program length_;
  Program page_;
  Program visible_;
  Program score_;
  Program slope_;
  Program dropout_;
  int64_t group_;
  double terms_;
  double tolerance_;
  double users_tolerance_;  ///< A user's kernel may hold its scores in its own dtype.
  bool is_repetitive_;
  Memo<Weights> lines_;
};

}  // namespace

std::unique_ptr<Evaluator> make_evaluator(const primitive::Attention& op, const NodeContext& context) {
  return std::make_unique<AttentionEvaluator>(op, context);
}

}  // namespace kernmill::worker
