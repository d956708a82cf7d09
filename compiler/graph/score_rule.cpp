#include "compiler/graph/score_rule.hpp"

#include <algorithm>
#include <cmath>

namespace kernmill::compiler::graph {
namespace {

Syntax applied(Op op, std::vector<Syntax> operands) { return {.op = {op}, .operands = std::move(operands)}; }

bool is_product(const Syntax& node) {
  return node.op.code == Op::load && node.name == ScoreRule::product().name;
}

int64_t count_products(const Syntax& node) {
  int64_t count = is_product(node) ? 1 : 0;
  for (const Syntax& operand : node.operands) count += count_products(operand);
  return count;
}

bool has_product(const Syntax& node) { return count_products(node) > 0; }

/// Of a number, with any signs and roundings.
std::optional<double> value_of(const Syntax& node) {
  const Op op = node.op.code;
  if (op == Op::constant) return node.number;
  if (op != Op::negate && (op != Op::cast || !is_float(node.op.dtype))) return std::nullopt;
  const std::optional<double> inner = value_of(node.operands[0]);
  if (!inner) return std::nullopt;
  return op == Op::negate ? -*inner : rounded(node.op.dtype, *inner);
}

bool hides(const Syntax& node) { return value_of(node) == -HUGE_VAL; }

/// Whether a finite product goes only through operations that keep it finite.
bool keeps_product_finite(const Syntax& node) {
  if (is_product(node) || !has_product(node)) return true;
  if (!std::ranges::all_of(node.operands, keeps_product_finite)) return false;
  switch (node.op.code) {
    case Op::negate:
    case Op::add:
    case Op::subtract:
    case Op::multiply:
    case Op::min:
    case Op::max:
    case Op::tanh: return true;
    case Op::divide: return !has_product(node.operands[1]);
    case Op::where: return !has_product(node.operands[0]);
    case Op::cast: return is_float(node.op.dtype) && size_of(node.op.dtype) > 1;
    default: return false;
  }
}

/// Rounds each branch of a choice apart, which shows a number that overflows to -inf.
void sink_casts(Syntax& node) {
  while (node.op.code == Op::cast && is_float(node.op.dtype) && node.operands[0].op.code == Op::where &&
         has_product(node)) {
    Syntax choice = std::move(node.operands[0]);
    for (const size_t branch : {1, 2})
      choice.operands[branch] = cast_syntax(node.op.dtype, std::move(choice.operands[branch]));
    node = std::move(choice);
  }
  for (Syntax& operand : node.operands) sink_casts(operand);
}

void replace_by_operand(Syntax& node, size_t position) {
  Syntax operand = std::move(node.operands[position]);
  node = std::move(operand);
}

/// Moves the conditions under which a sum is not -inf out of it.
void take_masks(Syntax& node, std::vector<Syntax>& conditions) {
  const auto take_condition = [&](const Syntax& choice) {
    const Syntax& condition = choice.operands[0];
    conditions.push_back(hides(choice.operands[2]) ? condition : applied(Op::logical_not, {condition}));
  };
  if (!has_product(node)) return;
  if (node.op.code == Op::where && (hides(node.operands[1]) || hides(node.operands[2]))) {
    take_condition(node);
    replace_by_operand(node, hides(node.operands[2]) ? 1 : 2);
    take_masks(node, conditions);
  } else if (node.op.code == Op::add && std::ranges::any_of(node.operands, is_additive_mask)) {
    const size_t mask = is_additive_mask(node.operands[0]) ? 0 : 1;
    take_condition(node.operands[mask]);
    replace_by_operand(node, 1 - mask);
    take_masks(node, conditions);
  } else if (node.op.code == Op::add || node.op.code == Op::cast) {
    for (Syntax& operand : node.operands) take_masks(operand, conditions);
  }
}

/// Gives whether the node is a function of the product alone.
bool drop_roundings(Syntax& node) {
  bool is_alone = node.op.code != Op::index && (node.op.code != Op::load || is_product(node));
  for (Syntax& operand : node.operands) is_alone = drop_roundings(operand) && is_alone;
  if (node.op.code == Op::cast && has_product(node) && (is_alone || node.op.dtype == DType::float32))
    replace_by_operand(node, 0);
  return is_alone;
}

/// Of an expression that has the product once.
void take_scale(Syntax& node, double& scale) {
  for (Syntax& operand : node.operands) take_scale(operand, scale);
  if (node.op.code != Op::multiply && node.op.code != Op::divide) return;
  const size_t side = is_product(node.operands[0]) ? 0 : 1;
  const std::optional<double> factor = value_of(node.operands[1 - side]);
  if (!is_product(node.operands[side]) || !factor || !std::isnormal(*factor)) return;
  scale = node.op.code == Op::multiply ? scale * *factor : scale / *factor;
  replace_by_operand(node, side);
}

void replace_product(Syntax& node, const Syntax& with) {
  if (is_product(node)) {
    node = with;
    return;
  }
  for (Syntax& operand : node.operands) replace_product(operand, with);
}

bool may_be_infinite(const Syntax& node) {
  if (const std::optional<double> number = value_of(node)) return std::isinf(*number);
  if (node.op.code == Op::load) return !is_product(node);
  const size_t first = node.op.code == Op::where ? 1 : 0;
  return std::ranges::any_of(std::span(node.operands).subspan(first), may_be_infinite);
}

}  // namespace

Syntax cast_syntax(DType dtype, Syntax value) {
  Syntax cast{.op = {Op::cast, dtype}};
  cast.operands.push_back(std::move(value));
  return cast;
}

bool is_additive_mask(const Syntax& value) {
  if (value.op.code != Op::where) return false;
  const Syntax& a = value.operands[1];
  const Syntax& b = value.operands[2];
  return (hides(a) && value_of(b) == 0) || (hides(b) && value_of(a) == 0);
}

std::optional<ScoreRule> ScoreRule::of(Syntax scores) {
  if (!has_product(scores) || !keeps_product_finite(scores)) return std::nullopt;
  sink_casts(scores);
  std::vector<Syntax> conditions;
  take_masks(scores, conditions);
  drop_roundings(scores);

  ScoreRule rule;
  if (count_products(scores) == 1) take_scale(scores, rule.scale);
  if (!is_product(scores)) rule.score = std::move(scores);
  for (Syntax& condition : conditions)
    rule.visible = rule.visible ? applied(Op::logical_and, {*rule.visible, condition}) : std::move(condition);
  return rule;
}

std::optional<Syntax> ScoreRule::without_product() const {
  if (!visible && !(score && may_be_infinite(*score))) return std::nullopt;
  Syntax value = score.value_or(product());
  replace_product(value, cast_syntax(DType::float32, {}));
  if (!visible) return value;
  const Syntax infinity{.number = HUGE_VAL};
  return applied(Op::where, {*visible, value, applied(Op::negate, {infinity})});
}

}  // namespace kernmill::compiler::graph
