#include "compiler/region/builder.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include <fmt/core.h>

#include "compiler/region/rewrite.hpp"
#include "core/limits.hpp"

namespace kernmill::compiler {
namespace {

/// Sets of loops are 64-bit masks. Splitting stops early enough to leave room for the reduced loops.
constexpr size_t kMostLoops = 62;
constexpr size_t kMostLoopsToSplit = 32;

/// OpenCL promises a kernel 1,024 bytes of parameters, and sizes need some of them.
constexpr size_t kMostBuffers = 96;

size_t count_buffers(const Region& region) {
  std::set<std::string_view> read;
  for (const Access& access : region.reads) read.insert(access.memory.buffer);
  return read.size() + region.writes.size();
}

Expression zero_of(const Value& value) { return Expression(0).as(value.type()); }

/// Whether a real is sure to be one of this dtype's numbers.
bool is_rounded(const Expression& value, DType dtype, int depth = 0) {
  constexpr int kDeepest = 6;
  const auto has_rounded = [&](size_t first) {
    return depth < kDeepest &&
           std::ranges::all_of(
               std::span(value.operands()).subspan(first),
               [&](const Expression& operand) { return is_rounded(operand, dtype, depth + 1); });
  };
  switch (value.op()) {
    case Op::constant: return value.real() == 0;
    case Op::load:
    case Op::cast: return value.dtype() == dtype;
    case Op::negate:
    case Op::abs:
    case Op::relu:
    case Op::min:
    case Op::max: return has_rounded(0);
    case Op::where: return has_rounded(1);
    default: return false;
  }
}

/// Less the roundings that a store of this dtype repeats.
Expression before_store(const Expression& value, DType dtype) {
  if (!is_float(dtype)) return value.cast(dtype);
  const bool is_repeated = value.op() == Op::cast && value.dtype() == dtype && size_of(dtype) == 2;
  return (is_repeated ? value.operands()[0] : value).cast(DType::float32);
}

Memory memory_of(const TensorView& tensor) {
  return {tensor.name, tensor.dtype, tensor.span(), tensor.alignment, tensor.constant};
}

/// Where a point lies along one axis of a tensor, or along several that follow each other in memory.
struct Position {
  Expression coordinate;
  Size extent;
  Size stride;
};

/// Whether they look like a quotient and its remainder, and one check of their sum can stand for both.
bool are_split(const Position& outer, const Position& inner, CoordinateAlgebra& algebra) {
  if (outer.stride != inner.stride * inner.extent || inner.coordinate.op() != Op::mod) return false;
  const int64_t most = kMaxElements / inner.extent.high();
  return !algebra.affine(outer.coordinate) && outer.coordinate.bounds().within({-most, most}) &&
         algebra.is_within(inner.coordinate, inner.extent);
}

/// Joining the axes that a reshape has split spares the division, also where no loop can be split for it.
std::vector<Position> positions_of(const TensorView& tensor, const Expressions& point,
                                   CoordinateAlgebra& algebra) {
  std::vector<size_t> axes(point.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(axes, std::greater(), [&](size_t axis) { return tensor.strides[axis].high(); });
  std::vector<Position> positions;
  for (const size_t axis : axes) {
    Position own{point[axis], tensor.shape[axis], tensor.strides[axis]};
    if (own.coordinate.is(0) && own.extent.is(1)) continue;
    if (!positions.empty() && are_split(positions.back(), own, algebra)) {
      const Position& outer = positions.back();
      own = {algebra.normalized(outer.coordinate * own.extent + own.coordinate), outer.extent * own.extent,
             own.stride};
      positions.pop_back();
    }
    positions.push_back(std::move(own));
  }
  return positions;
}

void add_scaled(Affine& sum, const Affine& term, const Size& times) {
  sum.offset = sum.offset + term.offset * times;
  sum.steps.resize(std::max(sum.steps.size(), term.steps.size()));
  for (size_t loop = 0; loop < term.steps.size(); ++loop)
    sum.steps[loop] = sum.steps[loop] + term.steps[loop] * times;
}

}  // namespace

Expression RegionBuilder::new_axis(const Size& extent) {
  if (axes_ == splits_.size()) splits_.emplace_back();
  Sizes& parts = splits_[axes_];
  if (parts.empty() || product(parts) != extent) parts = {extent};
  Expression coordinate = 0;
  for (size_t part = 0; part < parts.size() && !extent.is(1); ++part) {
    if (region_.extents.size() == kMostLoops)
      throw Misfit(fmt::format("it needs more than {} loops", kMostLoops));
    coordinate = coordinate * parts[part] + Expression::index(region_.extents.size(), parts[part]);
    region_.extents.push_back(parts[part]);
    origins_.push_back({axes_, part});
  }
  ++axes_;
  return algebra_.normalized(coordinate);
}

Expressions RegionBuilder::new_point(const Sizes& shape) {
  Expressions point;
  for (const Size& extent : shape) point.push_back(new_axis(extent));
  return point;
}

Expressions RegionBuilder::point_over(const Loops& loops, const Sizes& shape) {
  Expressions indices;
  Sizes extents;
  for (const size_t loop : loops)
    indices.push_back(Expression::index(loop, extents.emplace_back(region_.extents[loop])));
  Expressions point = reshaped(indices, extents, shape);
  for (Expression& coordinate : point) coordinate = algebra_.normalized(simplified(coordinate, nullptr));
  return point;
}

Loops RegionBuilder::loops_in(uint64_t bits) const {
  Loops loops;
  for (size_t loop = 0; loop < region_.extents.size(); ++loop) {
    if ((bits >> loop & 1) != 0) loops.push_back(loop);
  }
  return loops;
}

std::optional<RegionBuilder::Splits> RegionBuilder::wanted_splits() const {
  const auto& split = algebra_.wanted_split();
  if (region_.extents.size() >= kMostLoopsToSplit) return std::nullopt;
  if (!split) return splits_for_more_;
  Splits splits = splits_;
  const auto [axis, part] = origins_[split->loop];
  Sizes& parts = splits[axis];
  parts[part] = exact_quotient(parts[part], split->inner).value();
  parts.insert(parts.begin() + static_cast<ptrdiff_t>(part) + 1, split->inner);
  return splits;
}

void RegionBuilder::add_first(const Graph::Output& output) {
  const Expressions point = new_point(output.tensor.shape);
  write(output, point, bits_of(loops_in(~uint64_t{0})));
}

bool RegionBuilder::try_to_add(const Graph::Output& output) {
  // A scan has results only at its points, and the other special kernels only for their rows.
  const bool is_scan =
      !region_.reductions.empty() && region_.reductions[0].kind >= Reduction::Kind::prefix_sum;
  std::vector<Loops> choices{loops_in(is_scan ? ~uint64_t{0} : ~bits_of(region_.reduced))};
  if (special_.empty() && !natural_order_.empty()) choices.push_back(natural_order_);
  for (const Loops& loops : choices) {
    if (region_.extent_of(loops) != product(output.tensor.shape)) continue;
    RegionBuilder tried = *this;
    try {
      tried.write(output, tried.point_over(loops, output.tensor.shape), bits_of(loops));
    } catch (const Misfit&) {
      if (!splits_for_more_) splits_for_more_ = tried.wanted_splits();
      continue;
    }
    // Two launches beat one that has lost its special kernel, or that has found loops for one output alone.
    const bool reduces_more = tried.region_.reductions.size() > region_.reductions.size();
    if (reduces_more && (!tried.special_.empty() || !has_reduced_loops_)) continue;
    if (count_buffers(tried.region_) > kMostBuffers) continue;
    *this = std::move(tried);
    return true;
  }
  return false;
}

void RegionBuilder::write(const Graph::Output& output, const Expressions& point, uint64_t loops) {
  const TensorView& tensor = output.tensor;
  Access access{memory_of(tensor)};
  for (const auto& [at, extent, stride] : positions_of(tensor, point, algebra_)) {
    const std::optional<Affine> coordinate = algebra_.affine(at);
    if (!coordinate) throw Misfit("its shape does not follow the loops");
    add_scaled(access.address, *coordinate, stride);
  }
  Expression value = before_store(load(output.node, point), tensor.dtype);
  region_.writes.push_back({std::move(access), std::move(value)});
  written_loops_.push_back(loops);
}

/// With a point, the expression is a Map's: its indices are that point's coordinates, and its loads are
/// inlined.
Expression RegionBuilder::simplified(const Expression& value, const Expressions* point) {
  operations_ += point != nullptr ? nodes_of(value).size() : 0;
  if (operations_ > kMaxFusedOperations)
    throw Misfit(fmt::format("it would take more than {} operations", kMaxFusedOperations));

  return rewritten(value, [&](const Expression& node, Expressions operands) -> Expression {
    if (point != nullptr && node.op() == Op::index) return (*point)[node.source()];
    if (point != nullptr && node.op() == Op::load) return load(node.source(), std::move(operands));
    if (node.type() == ValueType::integer && (node.op() == Op::floor_div || node.op() == Op::mod))
      return algebra_.divided(node.op(), operands[0], operands[1]);
    const bool rounds = node.op() == Op::cast && node.type() == ValueType::real && size_of(node.dtype()) == 2;
    if (rounds && operands[0].type() == ValueType::real && is_rounded(operands[0], node.dtype()))
      return operands[0];
    return node.with_operands(std::move(operands));
  });
}

Expression RegionBuilder::load(size_t node, Expressions point) {
  const Node& source = graph_->node(node);
  if (product(source.value.shape) == 0) return zero_of(source.value);
  std::vector<uint64_t> key{node};
  for (Expression& coordinate : point) key.push_back((coordinate = algebra_.normalized(coordinate)).id());
  if (const auto known = inlined_.find(key); known != inlined_.end()) return known->second;
  return inlined_.emplace(std::move(key), inlined(source, point)).first->second;
}

Expression RegionBuilder::inlined(const Node& node, const Expressions& point) {
  if (const auto* input = std::get_if<primitive::Input>(&node.op)) return read(input->tensor, point);
  if (stored_ != nullptr && stored_->node == node.value.node) return read(stored_->tensor, point);
  Expression value = std::visit(
      [&]<class Op>(const Op& op) -> Expression {
        if constexpr (std::is_same_v<Op, primitive::Map>) return simplified(op.value, &point);
        if constexpr (requires { this->lower(op, node, point); }) return lower(op, node, point);
        throw std::logic_error("a primitive has no lowering");
      },
      node.op);
  for (size_t axis = 0; axis < point.size(); ++axis) {
    const Size& extent = node.value.shape[axis];
    if (!algebra_.is_within(point[axis], extent))
      value = where(within(point[axis], extent), value, zero_of(node.value));
  }
  return value;
}

Expression RegionBuilder::read(const TensorView& tensor, const Expressions& point) {
  Access access{memory_of(tensor)};
  Expressions operands;
  for (const auto& [at, extent, stride] : positions_of(tensor, point, algebra_)) {
    const bool is_safe = algebra_.is_within(at, extent);
    if (const std::optional<Affine> coordinate = algebra_.affine(at)) {
      add_scaled(access.address, *coordinate, stride);
      if (!is_safe) access.bounds.push_back({*coordinate, extent});
    } else {
      access.indices.push_back({stride, is_safe ? std::nullopt : std::optional(extent)});
      operands.push_back(at);
    }
  }
  region_.reads.push_back(std::move(access));
  return Expression::load(region_.reads.size() - 1, tensor.dtype, std::move(operands));
}

/// Loops follow memory: that of the terms where a kernel walks along them, and else that of the first result.
void RegionBuilder::order_loops() {
  region_.kept = loops_in(~bits_of(region_.reduced));
  const Access* walked = special_.empty() ? region_.largest_read(region_.terms()) : nullptr;
  // An address says nothing of the loops behind its indices, such as a pooling gradient's pixels.
  const bool shows_order = walked != nullptr && walked->indices.empty();
  sort_by_steps(region_.kept, (shows_order ? *walked : region_.writes.front().access).address);
  if (walked != nullptr) sort_by_steps(region_.reduced, walked->address);
}

Region RegionBuilder::finish() && {
  for (size_t i = 0; i < region_.writes.size(); ++i)
    region_.writes[i].per_row = (written_loops_[i] & bits_of(region_.reduced)) == 0;
  order_loops();
  find_gemm();
  place_window_result();
  return std::move(region_);
}

}  // namespace kernmill::compiler
