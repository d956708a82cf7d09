#pragma once

// Reductions of terms that are themselves uncertain. Each fold takes a term with how often it occurs, and
// another fold of the terms that follow its own.

#include <algorithm>
#include <compare>
#include <cstdint>
#include <vector>

#include "compiler/worker/validate/parallel.hpp"
#include "compiler/worker/validate/reference/evaluator.hpp"

namespace kernmill::worker {

/// Exact on integers. On reals it admits float32's sum in any order.
class Sum {
 public:
  Sum() = default;
  explicit Sum(ValueType type) : is_real_(type == ValueType::real) {}

  void add(const Interval& term, int64_t count = 1);
  void add(const Sum& later);
  /// Adds the products of so many elements of two lines.
  void add_products(const Line& a, const Line& b, int64_t count);
  /// Takes the terms to be rounded, even where they are whole numbers.
  void give_up_exactness() { is_whole_ = false; }
  /// Of the factors that add_products() has computed, or found in a table with uncertain entries.
  double largest_factor() const { return largest_factor_; }

  /// `tolerance` is relative to the size of such a sum. See NodeContext for `is_repetitive`.
  Interval result(bool is_repetitive, double tolerance = info_of(DType::float32).tolerance) const;

 private:
  void add_certain_products(const Line& a, const Line& b, int64_t count);

  bool is_real_ = true;
  uint64_t integer_ = 0;
  double total_ = 0;
  double magnitudes_ = 0;
  double squares_ = 0;
  double nonzero_ = 0;
  /// How far the terms' bounds reach from their values, in all.
  double below_ = 0;
  double above_ = 0;
  double largest_factor_ = 0;
  bool is_whole_ = true;
  Interval not_finite_;  ///< The sum of the terms that the others leave out.
};

/// A maximum or a minimum.
class Extremum {
 public:
  Extremum(Op op, ValueType type);

  void add(const Interval& term, int64_t count = 1);
  void add(const Extremum& later) { add(later.best_); }
  const Interval& result() const { return best_; }

 private:
  Op op_;
  ValueType type_;
  Interval best_;
};

/// An argmax or an argmin. It reaches from the first to the last position that might win.
class Position {
 public:
  static constexpr bool kNeedsOrder = true;

  Position(Op op, ValueType type) : is_max_(op == Op::max), is_real_(type == ValueType::real) {}

  void add(const Interval& term, int64_t count = 1);
  void add(const Position& later);
  /// Needs a term.
  Interval result() const;

 private:
  /// The greater wins.
  struct Rank {
    bool is_nan = false;
    double real = 0;
    int64_t integer = 0;

    auto operator<=>(const Rank&) const = default;
  };
  struct Candidate {
    int64_t position;
    Rank value;
    Rank least;
    Rank most;
  };

  Rank rank_of(double bound, const Interval& term) const;
  void offer(const Candidate& candidate);

  bool is_max_;
  bool is_real_;
  int64_t terms_ = 0;
  Rank to_beat_;
  std::vector<Candidate> candidates_;
};

/// Adds the terms of a row from `begin` to below `end` to an empty fold, on several threads if they are many.
template <class Fold>
Fold fold_terms(const Row& row, Fold fold, int64_t begin, int64_t end) {
  const auto add_range = [&](Fold& to, int64_t from, int64_t until) {
    row.visit(
        from, until, requires { Fold::kNeedsOrder; },
        [&](const Interval& term, int64_t count) { to.add(term, count); });
  };
  const int64_t each = row.node().table() != nullptr ? 1 << 20 : std::max<int64_t>(256, (end - begin) / 256);
  if (end - begin <= each) {
    add_range(fold, begin, end);
    return fold;
  }
  std::vector<Fold> parts(ceil_div(end - begin, each), fold);
  parallel_for(std::ssize(parts), [&](int64_t i) {
    Fold part = fold;  // Neighbours in `parts` would share cache lines.
    add_range(part, begin + i * each, std::min(end, begin + (i + 1) * each));
    parts[i] = std::move(part);
  });
  for (const Fold& part : parts) fold.add(part);
  return fold;
}

template <class Fold>
Fold fold_row(const Row& row, Fold fold) {
  return fold_terms(row, std::move(fold), 0, row.length());
}

}  // namespace kernmill::worker
