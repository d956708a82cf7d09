// How the primitives that combine many elements become a region's reductions.

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "compiler/region/builder.hpp"
#include "compiler/region/rewrite.hpp"

namespace kernmill::compiler {
namespace {

/// A value's distance from its own mean, which is NaN for an infinity or a NaN.
Expression zero_if_finite(const Expression& value) { return call(Op::subtract, value, value); }

using Kind = Reduction::Kind;

constexpr size_t kMostReductions = 32;
/// A reduction is computed again along each loop that it does not depend on, unless both are longer than
/// this.
constexpr int64_t kMostRepeats = 16;
constexpr std::string_view kProduct = "a matrix product";

Sizes sizes_at(const Sizes& shape, const std::vector<size_t>& axes) {
  Sizes sizes;
  for (const size_t axis : axes) sizes.push_back(shape[axis]);
  return sizes;
}

Expression real_of(const Size& count) { return Expression(count).as(ValueType::real); }

/// The read behind an operand of a GEMM.
std::optional<size_t> plain_read(const Region& region, const Expression& operand) {
  if (operand.op() == Op::cast && operand.dtype() == widest_dtype(operand.type()) &&
      operand.type() != ValueType::boolean &&
      (operand.type() == ValueType::real || operand.operands()[0].type() == ValueType::boolean)) {
    return plain_read(region, operand.operands()[0]);
  }
  if (operand.op() != Op::load) return std::nullopt;
  const Access& read = region.reads[operand.source()];
  const bool goes_forward =
      std::ranges::all_of(read.address.steps, [](const Size& step) { return step.low() >= 0; });
  return read.is_plain() && goes_forward ? std::optional(operand.source()) : std::nullopt;
}

}  // namespace

void RegionBuilder::claim_alone(std::string_view what) {
  if (has_reduced_loops_) throw Misfit(fmt::format("{} shares a kernel with no other reduction", what));
  special_ = what;
  is_alone_ = has_reduced_loops_ = true;
}

/// The point with these axes replaced by coordinates that run over the reduced loops, which the first
/// reduction chooses. With `may_share` they may be loops of the output, as a softmax's are.
Expressions RegionBuilder::across(Expressions point, const Sizes& shape, const std::vector<size_t>& axes,
                                  bool may_share) {
  const Sizes extents = sizes_at(shape, axes);
  Expressions run(axes.size(), 0);
  if (!product(extents).is(1)) {
    if (is_alone_) throw Misfit(fmt::format("{} shares a kernel with no other reduction", special_));
    uint64_t row_loops = 0;
    for (size_t axis = 0; axis < point.size(); ++axis) {
      if (!std::ranges::binary_search(axes, axis)) row_loops |= region_.loops_of(point[axis]);
    }
    if (!has_reduced_loops_) choose_reduced_loops(point, shape, axes, row_loops, may_share);
    if ((row_loops & bits_of(region_.reduced)) != 0 || region_.row_length() != product(extents))
      throw Misfit("its reductions do not all run along the same rows");
    run = point_over(region_.reduced, extents);
  }
  for (size_t i = 0; i < axes.size(); ++i) point[axes[i]] = run[i];
  return point;
}

void RegionBuilder::choose_reduced_loops(const Expressions& point, const Sizes& shape,
                                         const std::vector<size_t>& axes, uint64_t row_loops,
                                         bool may_share) {
  has_reduced_loops_ = true;
  const Size count = product(sizes_at(shape, axes));
  uint64_t own = 0;
  for (const size_t axis : axes) own |= region_.loops_of(point[axis]);
  for (const Loops& shared : {loops_in(own & ~row_loops), loops_in(~row_loops)}) {
    if (!may_share || shared.empty() || region_.extent_of(shared) != count) continue;
    region_.reduced = shared;
    natural_order_ = loops_in(~uint64_t{0});
    return;
  }

  const Size repeats = region_.extent_of(loops_in(~row_loops));
  if (std::min(repeats.high(), count.high()) > kMostRepeats) {
    throw Misfit(fmt::format("a reduction of {} terms would be computed {} times over", to_string(count),
                             to_string(repeats)));
  }
  const size_t first = region_.extents.size();
  natural_order_ = loops_in(~row_loops);
  for (size_t axis = 0; axis < point.size(); ++axis) {
    const bool is_reduced = std::ranges::binary_search(axes, axis);
    const uint64_t loops = region_.loops_of(is_reduced ? new_axis(shape[axis]) : point[axis]);
    for (const size_t loop : loops_in(loops & ~bits_of(natural_order_))) natural_order_.push_back(loop);
  }
  region_.reduced = loops_in(~uint64_t{0} << first);
}

Expression RegionBuilder::reduce(Reduction reduction, size_t result) {
  std::vector<Reduction>& all = region_.reductions;
  const auto known = std::ranges::find_if(all, [&](const Reduction& other) {
    return other.kind == reduction.kind && other.term.id() == reduction.term.id();
  });
  const auto position = static_cast<size_t>(known - all.begin());
  if (position == kMostReductions)
    throw Misfit(fmt::format("it has more than {} reductions", kMostReductions));
  if (known == all.end()) all.push_back(std::move(reduction));
  return Expression::reduced(position * Reduction::kSlots + result, all[position].type());
}

/// A maximum and the sum of exponentials below it, as in a softmax that is spelt out, take one pass together.
Expression RegionBuilder::sum_of(const Expression& term) {
  for (size_t r = 0; r < region_.reductions.size(); ++r) {
    Reduction& earlier = region_.reductions[r];
    const bool is_maximum = earlier.kind == Kind::max || earlier.kind == Kind::softmax;
    if (!is_maximum || earlier.type() != ValueType::real || term.op() != Op::exp) continue;
    const Expression shifted = earlier.term - Expression::reduced(r * Reduction::kSlots, ValueType::real);
    if (term.operands()[0].id() != shifted.id()) continue;
    earlier.kind = Kind::softmax;
    return Expression::reduced((r * Reduction::kSlots) + 1, ValueType::real);
  }
  return reduce({Kind::sum, term});
}

/// A term that changes along its row only by whether it lies at one position, as a cross-entropy's gradient
/// does, has just two values.
std::optional<Expression> RegionBuilder::one_hot_sum(const Expression& term, const Expression& position,
                                                     const Size& count) {
  const auto changes = [&](const Expression& value) {
    return (region_.loops_of(value) & bits_of(region_.reduced)) != 0;
  };
  for (const Expression& test : nodes_of(term)) {
    if (test.op() != Op::equal) continue;
    const Expressions& sides = test.operands();
    const size_t own = sides[0].id() == position.id() ? 0 : 1;
    const Expression& hot = sides[1 - own];
    if (sides[own].id() != position.id() || changes(hot)) continue;
    const auto term_if = [&](const Expression& truth) {
      return rewritten(term, [&](const Expression& node, Expressions operands) {
        return node.id() == test.id() ? truth : node.with_operands(std::move(operands));
      });
    };
    const Expression elsewhere = term_if(Expression(0).as(ValueType::boolean));
    if (!changes(elsewhere)) return term_if(within(hot, count)) + elsewhere * (count - 1);
  }
  return std::nullopt;
}

/// Where a value and its position fit in one integer, one maximum finds both, and may be split like any
/// other.
Expression RegionBuilder::position_of_best(const Expression& term, const Expression& position,
                                           const Size& count, bool is_max) {
  constexpr int64_t kLast = (int64_t{1} << 32) - 1;
  const bool is_real = term.type() == ValueType::real;
  const Expression key = is_real ? call(Op::order_key, is_max ? term : -term) : (is_max ? term : -1 - term);
  if (key.bounds().within(Bounds::of(DType::int32)) && count.high() <= kLast)
    return kLast - call(Op::bit_and, reduce({Kind::max, key * (kLast + 1) + (kLast - position)}), kLast);
  return reduce({Kind::min, where(call(Op::equal, key, reduce({Kind::max, key})), position, count)});
}

Expression RegionBuilder::lower(const primitive::Reduce& op, const Node& node, const Expressions& point) {
  using enum primitive::Reduce::Kind;
  const Sizes& shape = graph_->node(node.operands[0]).value.shape;
  const Sizes extents = sizes_at(shape, op.axes);
  const Size count = product(extents);
  if (count == 0) return op.kind == sum ? Expression(0).as(node.value.type()) : Expression(std::nan(""));

  Expressions at = point;
  for (const size_t axis : op.axes) at.insert(at.begin() + static_cast<ptrdiff_t>(axis), 0);
  const size_t loops_before = region_.extents.size();
  const bool is_first = !has_reduced_loops_;
  at = across(std::move(at), shape, op.axes, true);
  const Expression term = load(node.operands[0], at);
  const bool finds_position = op.kind == argmax || op.kind == argmin;
  if (count.is(1))
    return finds_position ? 0 : (op.kind == variance ? zero_if_finite(term) : term).as(node.value.type());

  Expressions run;
  for (const size_t axis : op.axes) run.push_back(at[axis]);
  const Expression position = algebra_.normalized(flat_index(run, extents));
  if (finds_position) return position_of_best(term, position, count, op.kind == argmax);
  if (op.kind == sum) {
    // Loops that were made for this sum need a reduction to run over them.
    const bool may_skip = is_first && region_.reductions.empty() && region_.extents.size() == loops_before;
    const std::optional<Expression> known = may_skip ? one_hot_sum(term, position, count) : std::nullopt;
    if (!known) return sum_of(term);
    has_reduced_loops_ = false;
    region_.reduced.clear();
    natural_order_.clear();
    return *known;
  }
  if (op.kind == variance) return reduce({Kind::moments, term.as(ValueType::real)}, 2);
  if (op.kind != mean) return reduce({op.kind == max ? Kind::max : Kind::min, term});
  const bool has_moments = std::ranges::any_of(region_.reductions, [&](const Reduction& other) {
    return other.kind == Kind::moments && other.term.id() == term.id();
  });
  if (has_moments) return reduce({Kind::moments, term}, 0) + reduce({Kind::moments, term}, 1);
  return reduce({Kind::sum, term}) / real_of(count);
}

Expression RegionBuilder::lower(const primitive::Softmax& op, const Node& node, const Expressions& point) {
  const size_t x = node.operands[0];
  const Sizes& shape = node.value.shape;
  const Expression term = load(x, across(point, shape, {op.axis}, true));
  const bool is_single = shape[op.axis].is(1);
  const Expression largest = is_single ? term : reduce({Kind::softmax, term}, 0);
  const Expression sum = is_single ? 1.0 : reduce({Kind::softmax, term}, 1);
  const Expression shifted = load(x, point) - largest;
  return op.log ? shifted - call(Op::log, sum) : call(Op::quick_exp, shifted) * (1.0 / sum);
}

Expression RegionBuilder::lower(const primitive::Normalize& op, const Node& node, const Expressions& point) {
  const size_t x = node.operands[0];
  const Size count = product(sizes_at(node.value.shape, op.axes));
  const Expression term = load(x, across(point, node.value.shape, op.axes, true));
  const auto scaled = [&](const Expression& value, const Expression& variance) {
    return value * call(Op::rsqrt, variance + op.epsilon);
  };
  if (count.is(1)) return op.centred ? scaled(zero_if_finite(term), 0.0) : scaled(term, term * term);
  if (!op.centred) return scaled(load(x, point), reduce({Kind::sum, term * term}) / real_of(count));
  const auto moment = [&](size_t result) { return reduce({Kind::moments, term}, result); };
  return scaled(load(x, point) - moment(0) - moment(1), moment(2));
}

Expression RegionBuilder::lower(const primitive::Scan& op, const Node& node, const Expressions& point) {
  const Size& length = node.value.shape[op.axis];
  if (length.is(1)) return load(node.operands[0], point);
  claim_alone("a cumulative sum");
  region_.reduced = loops_in(region_.loops_of(point[op.axis]));
  bool fits =
      region_.row_length() == length && point_over(region_.reduced, {length})[0].id() == point[op.axis].id();
  for (size_t axis = 0; axis < point.size(); ++axis)
    fits = fits && (axis == op.axis || (region_.loops_of(point[axis]) & bits_of(region_.reduced)) == 0);
  if (!fits) throw Misfit("only a whole cumulative sum can be written, in its own order");
  return reduce({op.reverse ? Kind::suffix_sum : Kind::prefix_sum, load(node.operands[0], point)});
}

Expression RegionBuilder::lower(const primitive::Scatter& op, const Node& node, const Expressions& point) {
  const bool is_sum = op.kind == primitive::Scatter::Kind::sum;
  const Expression lowest =
      node.value.type() == ValueType::real ? Expression(-HUGE_VAL) : Expression(Bounds{}.low);
  Expression nothing = is_sum ? Expression(0).as(node.value.type()) : lowest;
  const Size& count = graph_->node(node.operands[0]).value.shape[op.axis];
  if (count == 0) return nothing;
  // One update needs no reduction, unless a kernel is to find its target and leave all else as it is.
  const bool selects = !count.is(1) || (graph_->outputs().size() == 1 && !graph_->updated_inputs().empty());
  if (selects) claim_alone("a scatter");

  Expressions at = point;
  const size_t first = region_.extents.size();
  at[op.axis] = new_axis(count);
  if (selects) region_.reduced = loops_in(~uint64_t{0} << first);
  const Expression key = load(node.operands[0], at);
  const Expression term = load(node.operands[1], at).as(node.value.type());
  if (!selects) return where(call(Op::equal, key, point[op.axis]), term, nothing);
  return reduce({is_sum ? Kind::sum : Kind::max, term,
                 Reduction::Selection{key, point[op.axis], node.value.shape[op.axis]}});
}

Expression RegionBuilder::lower(const primitive::Matmul& op, const Node& node, const Expressions& point) {
  if (op.grouped || op.scaled) return lower_segmented(op, node, point);
  const Value& a = graph_->node(node.operands[0]).value;
  const Value& b = graph_->node(node.operands[1]).value;
  const Size& depth = a.shape.end()[op.transpose_a ? -2 : -1];
  if (depth == 0) return Expression(0).as(node.value.type());

  Expressions at = point;
  Sizes shape = node.value.shape;
  at.emplace_back(0);
  shape.push_back(depth);
  const Expression k = across(at, shape, {point.size()}, false).back();
  if (!depth.is(1) && special_.empty()) special_ = kProduct;

  const auto element = [&](const Value& operand, const Expression& outer, bool k_is_last) {
    if (operand.rank() == 1) return load(operand.node, {k});
    const Value stack{.shape = {operand.shape.begin(), operand.shape.end() - 2}};
    Expressions own =
        stack.broadcast_at({point.begin(), point.end() - std::min<ptrdiff_t>(2, std::ssize(point))})
            .operands();
    own.insert(own.end(), {k_is_last ? outer : k, k_is_last ? k : outer});
    return load(operand.node, std::move(own));
  };
  const Expression left = element(a, a.rank() == 1 ? 0 : point.end()[-2], !op.transpose_a);
  const Expression term = left * element(b, point.back(), op.transpose_b);
  return depth.is(1) ? term : reduce({Kind::sum, term});
}

void RegionBuilder::find_gemm() {
  if (special_ != kProduct || region_.reductions.size() != 1 || region_.reduced.size() != 1) return;
  const Expression& term = region_.reductions[0].term;
  if (term.op() != Op::multiply || !region_.written(false).empty()) return;
  const std::optional<size_t> a = plain_read(region_, term.operands()[0]);
  const std::optional<size_t> b = plain_read(region_, term.operands()[1]);
  if (!a || !b) return;
  const auto has_bytes = [&](size_t read) { return region_.reads[read].memory.element_bytes() == 1; };
  if (term.type() == ValueType::real || (has_bytes(*a) && has_bytes(*b))) region_.gemm = {*a, *b};
}

}  // namespace kernmill::compiler
