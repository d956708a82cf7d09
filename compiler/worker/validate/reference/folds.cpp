#include "compiler/worker/validate/reference/folds.hpp"

#include <limits>

#include "compiler/worker/validate/coordinates.hpp"
#include "compiler/worker/validate/reference/program.hpp"

namespace kernmill::worker {
namespace {

/// Before any rounding.
Interval product_of(const Interval& a, const Interval& b) {
  if (!a.is_finite() || !b.is_finite()) return apply(Op::multiply, a, b);
  const double radius = std::abs(a.value) * b.radius() + (std::abs(b.value) + b.radius()) * a.radius();
  return Interval::around(a.value * b.value, radius);
}

bool has_values(const Line& line) {
  return line.node.table() != nullptr && !line.node.table()->values.empty();
}

}  // namespace

void Sum::add(const Interval& term, int64_t count) {
  const auto times = static_cast<double>(count);
  if (is_real_ && !term.is_finite()) {
    not_finite_ = apply(Op::add, not_finite_, term);
    if (count > 1)
      not_finite_ = apply(Op::add, not_finite_, apply(Op::multiply, term, Interval::exactly(times - 1)));
    return;
  }
  integer_ += static_cast<uint64_t>(term.integer) * static_cast<uint64_t>(count);
  total_ += times * term.value;
  magnitudes_ += times * std::abs(term.value);
  squares_ += times * term.value * term.value;
  nonzero_ += term.value != 0 ? times : 0;
  below_ += times * (term.value - term.low);
  above_ += times * (term.high - term.value);
  is_whole_ = is_whole_ && term.value == std::floor(term.value);
}

void Sum::add(const Sum& later) {
  integer_ += later.integer_;
  total_ += later.total_;
  magnitudes_ += later.magnitudes_;
  squares_ += later.squares_;
  nonzero_ += later.nonzero_;
  below_ += later.below_;
  above_ += later.above_;
  is_whole_ = is_whole_ && later.is_whole_;
  not_finite_ = apply(Op::add, not_finite_, later.not_finite_);
}

void Sum::add_products(const Line& a, const Line& b, int64_t count) {
  if (is_real_ && has_values(a) && has_values(b)) {
    add_certain_products(a, b, count);
    return;
  }
  Cursor left(a);
  Cursor right(b);
  for (int64_t i = 0; i < count; ++i) {
    const Interval& x = left.next();
    const Interval& y = right.next();
    if (is_real_) {
      add(product_of(x, y));
      largest_factor_ = std::max({largest_factor_, std::abs(x.value), std::abs(y.value)});
    } else if (x.is_point() && y.is_point()) {
      integer_ += static_cast<uint64_t>(x.integer) * static_cast<uint64_t>(y.integer);
    } else {
      add(apply_to_integers(Op::multiply, x, y));
    }
  }
}

/// Most of the host's time goes here.
void Sum::add_certain_products(const Line& a, const Line& b, int64_t count) {
  const Table& left = *a.node.table();
  const Table& right = *b.node.table();
  const Pattern::Chooser x = left.choosers[0];
  const Pattern::Chooser y = right.choosers[0];
  const int64_t x_start = left.reads[0].offset + dot(a.start, left.reads[0].strides);
  const int64_t y_start = right.reads[0].offset + dot(b.start, right.reads[0].strides);
  const int64_t x_step = left.reads[0].strides[a.axis] * a.step;
  const int64_t y_step = right.reads[0].strides[b.axis] * b.step;
  double total = total_;
  double magnitudes = magnitudes_;
  double squares = squares_;
  for (int64_t i = 0; i < count; ++i) {
    const double term = left.values[x(x_start + i * x_step)] * right.values[y(y_start + i * y_step)];
    total += term;
    magnitudes += std::abs(term);
    squares += term * term;
  }
  total_ = total;
  magnitudes_ = magnitudes;
  squares_ = squares;
  is_whole_ = is_whole_ && left.is_whole && right.is_whole;
}

Interval Sum::result(bool is_repetitive, double tolerance) const {
  const bool is_certain = below_ + above_ == 0;
  if (!is_real_) {
    const Interval total = Interval::of_integer(static_cast<int64_t>(integer_));
    return is_certain ? total
                      : Interval::integers_between(total.integer, total.value - below_, total.value + above_);
  }
  Interval total = Interval::exactly(total_);
  // Whole numbers add up exactly in any order, while their sum is small.
  if (std::isfinite(total_) && !(is_whole_ && is_certain && magnitudes_ <= 1 << 24)) {
    // The root of the squares is the size of such a sum when it does not happen to cancel. The factor keeps
    // this within the tolerance of the whole tensor even when an epilogue zeroes half of that.
    const double rounding = 0.7 * tolerance * (std::abs(total_) + std::sqrt(squares_));
    const double drift = is_repetitive ? std::min(nonzero_ * kUlp / 4, 0.01) * magnitudes_ : 0;
    const double error = rounding + drift + std::numeric_limits<float>::min();  // Subnormals may be flushed.
    total = {total_, total_ - below_ - error, total_ + above_ + error};
    // In some order, the terms of one sign all come first.
    constexpr double kLargest = std::numeric_limits<float>::max();
    if ((magnitudes_ + total_) / 2 > kLargest) total.high = kInfinity;
    if ((magnitudes_ - total_) / 2 > kLargest) total.low = -kInfinity;
    total.nan = total.admits_any_number();
  }
  return not_finite_.is_point() && not_finite_.low == 0 ? total : apply(Op::add, total, not_finite_);
}

Extremum::Extremum(Op op, ValueType type) : op_(op), type_(type) {
  using Limits = std::numeric_limits<int64_t>;
  best_ = type == ValueType::real ? Interval::exactly(op == Op::max ? -kInfinity : kInfinity)
                                  : Interval::of_integer(op == Op::max ? Limits::min() : Limits::max());
}

void Extremum::add(const Interval& term, int64_t /*count*/) {
  if (type_ != ValueType::real) {
    best_ = apply_to_integers(op_, best_, term);
    return;
  }
  // What apply() gives, in far less time.
  const auto pick = [this](double a, double b) {
    return std::isnan(a) || (op_ == Op::max ? a > b : a < b) ? a : b;
  };
  if (best_.is_only_nan()) return;
  best_ = term.is_only_nan() ? term
                             : Interval{pick(best_.value, term.value), pick(best_.low, term.low),
                                        pick(best_.high, term.high), best_.nan || term.nan};
}

Position::Rank Position::rank_of(double bound, const Interval& term) const {
  if (std::isnan(bound) || term.is_only_nan()) return {.is_nan = true};
  // Below 2^53 the real decides.
  const int64_t integer = !is_real_ && std::abs(bound) >= 0x1p53 ? term.integer : 0;
  return is_max_ ? Rank{false, bound, integer} : Rank{false, -bound, ~integer};
}

void Position::add(const Interval& term, int64_t /*count*/) {
  const int64_t position = terms_++;
  const Rank most = term.nan ? Rank{.is_nan = true} : rank_of(is_max_ ? term.high : term.low, term);
  if (position > 0 && most <= to_beat_) return;
  offer({position, rank_of(term.value, term), rank_of(is_max_ ? term.low : term.high, term), most});
}

void Position::add(const Position& later) {
  for (Candidate candidate : later.candidates_) {
    candidate.position += terms_;
    if (candidates_.empty() || candidate.most > to_beat_) offer(candidate);
  }
  terms_ += later.terms_;
}

/// A tie goes to the earlier, so a candidate drops out only when a later one is sure to exceed it.
void Position::offer(const Candidate& candidate) {
  if (candidates_.empty() || candidate.least > to_beat_) {
    to_beat_ = candidate.least;
    std::erase_if(candidates_, [this](const Candidate& earlier) { return earlier.most < to_beat_; });
  }
  candidates_.push_back(candidate);
}

Interval Position::result() const {
  const auto best = std::ranges::max_element(candidates_, std::less<>{}, &Candidate::value);
  return Interval::integers_between(best->position, static_cast<double>(candidates_.front().position),
                                    static_cast<double>(candidates_.back().position));
}

}  // namespace kernmill::worker
