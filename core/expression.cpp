#include "core/expression.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <stdexcept>
#include <unordered_set>

#include <fmt/core.h>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace kernmill {
namespace {

__extension__ using Wide = __int128;

uint64_t mixed(uint64_t digest, uint64_t word) {
  digest = (std::rotl(digest, 23) + word + 1) * 0x9E3779B97F4A7C15U;
  digest = (digest ^ (digest >> 32)) * 0xD6E8FEB86659FD93U;
  return digest ^ (digest >> 32);
}

/// Unbounded if any of them overflows, since that wraps.
Bounds spanning(std::initializer_list<Wide> values) {
  const auto [low, high] = std::minmax(values);
  if (low < Bounds{}.low || high > Bounds{}.high) return {};
  return {static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

Bounds bounds_of(Op op, const Expressions& operands) {
  const Bounds a = operands.front().bounds();
  const Bounds b = operands.back().bounds();
  const auto corners = [&](auto combine) {
    return spanning(
        {combine(a.low, b.low), combine(a.low, b.high), combine(a.high, b.low), combine(a.high, b.high)});
  };
  const auto monotonic = [&] {
    return corners([op](int64_t x, int64_t y) { return Wide{apply_integer(op, x, y)}; });
  };
  switch (op) {
    case Op::negate: return spanning({-Wide{a.low}, -Wide{a.high}});
    case Op::add: return corners([](Wide x, Wide y) { return x + y; });
    case Op::subtract: return corners([](Wide x, Wide y) { return x - y; });
    case Op::multiply: return corners([](Wide x, Wide y) { return x * y; });
    case Op::abs: return spanning({0, std::max(-Wide{a.low}, Wide{a.high})});
    case Op::relu:
    case Op::sign:
    case Op::min:
    case Op::max: return monotonic();
    case Op::floor_div:
    case Op::trunc_div: return b.low > 0 ? monotonic() : Bounds{};
    case Op::mod: return b.low > 0 ? Bounds{0, b.high - 1} : Bounds{};
    case Op::shift_right: return b.low >= 0 ? monotonic() : Bounds{};
    case Op::bit_and: return b.low >= 0 ? Bounds{0, b.high} : Bounds{};
    case Op::philox: return Bounds::of(DType::uint32);
    case Op::order_key: return Bounds::of(DType::int32);
    case Op::where: return spanning({operands[1].bounds().low, operands[1].bounds().high, b.low, b.high});
    default: return {};
  }
}

ValueType common_type(std::span<const Expression> operands) {
  return std::ranges::count(operands, ValueType::real, &Expression::type) > 0 ? ValueType::real
                                                                              : ValueType::integer;
}

/// Converts the operands, and gives the result's type.
ValueType convert(Op op, Expressions& operands) {
  const auto all_to = [](std::span<Expression> some, ValueType type) {
    for (Expression& operand : some) operand = operand.as(type);
    return type;
  };
  switch (info_of(op).typing) {
    case Typing::arithmetic: return all_to(operands, common_type(operands));
    case Typing::real: return all_to(operands, ValueType::real);
    case Typing::integer: return all_to(operands, ValueType::integer);
    case Typing::logical: return all_to(operands, ValueType::boolean);
    case Typing::comparison: all_to(operands, common_type(operands)); return ValueType::boolean;
    case Typing::predicate: all_to(operands, ValueType::real); return ValueType::boolean;
    case Typing::special: break;
  }
  if (op == Op::order_key) return ValueType::integer;
  if (op != Op::where) throw std::logic_error("a leaf is not an operation");
  operands[0] = operands[0].as(ValueType::boolean);
  const std::span choices = std::span(operands).subspan(1);
  return all_to(choices, choices[0].type() == choices[1].type() ? choices[0].type() : common_type(choices));
}

/// Keeps the arithmetic of coordinates short. It leaves alone what Size would saturate.
std::optional<Expression> simplified(Op op, const Expressions& operands) {
  const Expression& a = operands.front();
  const Expression& b = operands.back();
  const Bounds sizes{-kMaxElements, kMaxElements};
  if (a.is_integer_constant() && b.is_integer_constant() && a.bounds().within(sizes) &&
      b.bounds().within(sizes) && bounds_of(op, operands).within(sizes)) {
    if (op == Op::negate) return 0 - a.size();
    if (op == Op::add) return a.size() + b.size();
    if (op == Op::subtract) return a.size() - b.size();
    if (op == Op::multiply) return a.size() * b.size();
  }
  switch (op) {
    case Op::floor:
    case Op::ceil:
    case Op::round:
    case Op::trunc: return a;
    case Op::add: return a.is(0) ? b : (b.is(0) ? std::optional(a) : std::nullopt);
    case Op::subtract: return b.is(0) ? std::optional(a) : std::nullopt;
    case Op::multiply: return a.is(1) ? b : (b.is(1) ? std::optional(a) : std::nullopt);
    case Op::floor_div: return b.is(1) ? std::optional(a) : std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace

Bounds Bounds::of(DType dtype) {
  const DTypeInfo& info = info_of(dtype);
  if (info.type == ValueType::real || info.bytes == 8) return {};
  return {static_cast<int64_t>(info.lowest), static_cast<int64_t>(info.highest)};
}

struct Expression::Node {
  Op op = Op::constant;
  ValueType type = ValueType::integer;
  Expressions operands;
  double real = 0;
  Size size;
  size_t source = 0;
  DType dtype = DType::float32;
  Bounds bounds;
  uint64_t id = 0;
  int depth = 0;
};

Expression::Expression(Node node) {
  if (node.type == ValueType::boolean) node.bounds = {0, 1};
  for (const uint64_t word :
       {static_cast<uint64_t>(node.op), static_cast<uint64_t>(node.type), std::bit_cast<uint64_t>(node.real),
        static_cast<uint64_t>(node.size.value()), node.size.fingerprint(), uint64_t{node.size.varies()},
        uint64_t{node.source}, static_cast<uint64_t>(node.dtype)}) {
    node.id = mixed(node.id, word);
  }
  for (const Expression& operand : node.operands) {
    node.id = mixed(node.id, operand.id());
    node.depth = std::max(node.depth, operand.node_->depth + 1);
  }
  if (node.depth > kMaxFusedDepth) {
    throw Error(ErrorCode::invalid_workload,
                fmt::format("the fused operations would nest more than {} deep", kMaxFusedDepth));
  }
  node_ = std::make_shared<const Node>(std::move(node));
}

Expression::Expression(double real) : Expression(Node{.type = ValueType::real, .real = real}) {}

Expression::Expression(const Size& integer)
    : Expression(Node{.size = integer, .bounds = {integer.low(), integer.high()}}) {}

Expression Expression::index(size_t axis, const Size& extent) {
  if (extent.is(1)) return 0;
  return Expression(Node{.op = Op::index,
                         .size = extent,
                         .source = axis,
                         .bounds = {0, std::max<int64_t>(extent.high() - 1, 0)}});
}

Expression Expression::load(size_t source, DType dtype, Expressions coordinates) {
  return Expression(Node{.op = Op::load,
                         .type = info_of(dtype).type,
                         .operands = std::move(coordinates),
                         .source = source,
                         .dtype = dtype,
                         .bounds = Bounds::of(dtype)});
}

Expression Expression::reduced(size_t slot, ValueType type) {
  return Expression(Node{.op = Op::reduced, .type = type, .source = slot});
}

Expression Expression::apply(Op op, Expressions operands) {
  const ValueType type = convert(op, operands);
  if (type != ValueType::integer)
    return Expression(Node{.op = op, .type = type, .operands = std::move(operands)});
  if (std::optional<Expression> shorter = simplified(op, operands)) return *std::move(shorter);
  const Bounds bounds = bounds_of(op, operands);
  return Expression(Node{.op = op, .operands = std::move(operands), .bounds = bounds});
}

Expression Expression::cast(DType dtype) const {
  const ValueType to = info_of(dtype).type;
  const bool fits = type() != ValueType::real && bounds().within(Bounds::of(dtype));
  if (type() == to && (to == ValueType::real ? dtype == DType::float32 : fits)) return *this;
  if (dtype == DType::float32 && is_integer_constant() && !size().varies())
    return static_cast<double>(size().value());
  return Expression(Node{.op = Op::cast,
                         .type = to,
                         .operands = {*this},
                         .dtype = dtype,
                         .bounds = fits && to == ValueType::integer ? bounds() : Bounds::of(dtype)});
}

Expression Expression::as(ValueType type) const { return cast(widest_dtype(type)); }

Expression Expression::with_operands(Expressions operands) const {
  if (std::ranges::equal(operands, node_->operands, {}, &Expression::id, &Expression::id)) return *this;
  if (op() == Op::cast) return operands.front().cast(dtype());
  return op() == Op::load ? load(source(), dtype(), std::move(operands)) : apply(op(), std::move(operands));
}

Op Expression::op() const { return node_->op; }
ValueType Expression::type() const { return node_->type; }
const Expressions& Expression::operands() const { return node_->operands; }
double Expression::real() const { return node_->real; }
const Size& Expression::size() const { return node_->size; }
size_t Expression::source() const { return node_->source; }
DType Expression::dtype() const { return node_->dtype; }
const Bounds& Expression::bounds() const { return node_->bounds; }
uint64_t Expression::id() const { return node_->id; }

DType widest_dtype(ValueType type) {
  return std::array{DType::float32, DType::int64, DType::boolean}.at(static_cast<size_t>(type));
}

Expressions nodes_of(std::span<const Expression> roots,
                     const std::function<bool(const Expression&)>& is_leaf) {
  Expressions nodes;
  std::unordered_set<uint64_t> seen;
  const auto visit = [&](const auto& self, const Expression& node) -> void {
    if (!seen.insert(node.id()).second) return;
    if (!is_leaf || !is_leaf(node)) {
      for (const Expression& operand : node.operands()) self(self, operand);
    }
    nodes.push_back(node);
  };
  for (const Expression& root : roots) visit(visit, root);
  return nodes;
}

}  // namespace kernmill
