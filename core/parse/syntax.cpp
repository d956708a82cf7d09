#include "core/parse/syntax.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <optional>
#include <unordered_map>

#include "core/parse/grammar.hpp"

namespace kernmill {
namespace {

Binding binding_of(const OpInfo& info) {
  switch (info.op) {
    case Op::negate:
    case Op::logical_not: return Binding::prefix;
    case Op::add:
    case Op::subtract: return Binding::sum;
    case Op::multiply:
    case Op::divide: return Binding::product;
    case Op::logical_and: return Binding::logical_and;
    case Op::logical_or: return Binding::logical_or;
    default: return info.typing == Typing::comparison ? Binding::comparison : Binding::call;
  }
}

std::vector<Spelling<Syntax::Op>> all_spellings() {
  std::vector<Spelling<Syntax::Op>> spellings;
  // A function that a release adds must not take its name away from the inputs of older workloads.
  for (const OpInfo& info : public_ops())
    spellings.push_back({{info.op}, info.name, binding_of(info), info.operands, info.op <= Op::where});
  spellings.push_back({{Op::index}, "index", Binding::call, 1, false});
  for (const DTypeInfo& info : all_dtypes()) {
    if (info.for_operators) spellings.push_back({{Op::cast, info.dtype}, info.name, Binding::call, 1, false});
  }
  return spellings;
}

std::optional<double> constant_named(std::string_view name) {
  if (name == "inf") return std::numeric_limits<double>::infinity();
  if (name == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (name == "pi") return std::numbers::pi;
  return std::nullopt;
}

Syntax read_leaf(const Token& token, const Lexer& lexer) {
  if (token.kind == Token::Kind::name) {
    if (const auto constant = constant_named(token.text)) return {.number = *constant};
    return {.op = {Op::load}, .name = std::string(token.text)};
  }
  const std::optional<double> number = token.real();
  if (!number) lexer.fail(token, quote(token.text) + " is not a number that a float64 can hold");
  return {.number = *number};
}

std::string write_leaf(const Syntax& leaf) {
  if (leaf.op.code == Op::load) return leaf.name;
  return leaf.number == std::numbers::pi ? "pi" : fmt::format("{}", leaf.number);
}

const Grammar<Syntax>& grammar() {
  static const std::vector kSpellings = all_spellings();
  static const Grammar<Syntax> kGrammar{kSpellings, read_leaf, write_leaf};
  return kGrammar;
}

/// The value of a number with or without a minus before it.
std::optional<double> literal_of(const Syntax& node) {
  if (node.op.code == Op::constant) return node.number;
  if (node.op.code == Op::negate && node.operands[0].op.code == Op::constant) return -node.operands[0].number;
  return std::nullopt;
}

class Typer {
 public:
  Typer(const SyntaxScope& scope, const Field& blame) : scope_(scope), blame_(blame) {}

  Expression build(const Syntax& node, ValueType context) const {
    const ValueType own = resolved(claim_of(node), context);
    switch (node.op.code) {
      case Op::constant:
        return own == ValueType::real ? Expression(node.number) : static_cast<int64_t>(node.number);
      case Op::load: return scope_.input(node.name);
      case Op::index: return coordinate(node);
      case Op::cast:
        return build(node.operands[0], is_float(node.op.dtype) ? ValueType::real : ValueType::integer)
            .cast(node.op.dtype);
      default: return operation(node, own);
    }
  }

 private:
  /// What a subtree must be computed in. The stronger of two claims wins.
  enum class Claim { none, integer, real };

  static ValueType resolved(Claim claim, ValueType context) {
    if (claim == Claim::none) return context;
    return claim == Claim::real ? ValueType::real : ValueType::integer;
  }

  static Claim claim_of(ValueType type) {
    if (type == ValueType::boolean) return Claim::none;
    return type == ValueType::real ? Claim::real : Claim::integer;
  }

  /// Those that decide an operation's type.
  static std::span<const Syntax> typed_operands(const Syntax& node) {
    return std::span(node.operands).subspan(node.op.code == Op::where ? 1 : 0);
  }

  Claim claim_of_operands(const Syntax& node) const {
    Claim claim = Claim::none;
    for (const Syntax& operand : typed_operands(node)) claim = std::max(claim, claim_of(operand));
    return claim;
  }

  /// Remembered, since each of a node's ancestors asks.
  Claim claim_of(const Syntax& node) const {
    if (const auto known = claims_.find(&node); known != claims_.end()) return known->second;
    const Claim claim = find_claim(node);
    return claims_[&node] = claim;
  }

  Claim find_claim(const Syntax& node) const {
    switch (node.op.code) {
      case Op::constant:
        return node.number == std::trunc(node.number) && node.number < 0x1p53 ? Claim::none : Claim::real;
      case Op::load: return claim_of(scope_.input(node.name).type());
      case Op::index: return Claim::integer;
      case Op::cast: return claim_of(info_of(node.op.dtype).type);
      case Op::where: return claim_of_operands(node);
      case Op::pow: return claim_of_operands(node) == Claim::integer ? Claim::integer : Claim::real;
      default: break;
    }
    switch (info_of(node.op.code).typing) {
      case Typing::arithmetic: return claim_of_operands(node);
      case Typing::real: return Claim::real;
      case Typing::integer: return Claim::integer;
      default: return Claim::none;
    }
  }

  Expression operation(const Syntax& node, ValueType own) const {
    const OpInfo& info = info_of(node.op.code);
    const bool gives_truth = info.typing == Typing::comparison || info.typing == Typing::logical ||
                             info.typing == Typing::predicate;
    const ValueType type = gives_truth ? resolved(claim_of_operands(node), ValueType::real) : own;
    if (info.typing != Typing::real) check_literals(node);

    Expressions operands;
    for (const Syntax& operand : node.operands) {
      const bool is_condition = info.op == Op::where && operands.empty();
      operands.push_back(build(operand, is_condition ? ValueType::real : type));
      if (info.typing == Typing::integer && operands.back().type() == ValueType::real) {
        fail(fmt::format("{} takes integers, and {} is a float; convert it with int64(...)", info.name,
                         quote(operand.text())));
      }
      if (info.typing == Typing::arithmetic) operands.back() = operands.back().as(type);
    }
    if (info.op == Op::bit_not && operands[0].type() == ValueType::boolean) return !operands[0];
    return Expression::apply(info.op, std::move(operands));
  }

  /// Numbers are read as float64, so a larger one may already be another integer than was written.
  void check_literals(const Syntax& node) const {
    const auto is_inexact = [](const Syntax& operand) {
      const double size = std::abs(literal_of(operand).value_or(0));
      return size >= 0x1p53 && size <= 0x1p64;
    };
    const std::span operands = typed_operands(node);
    if (std::ranges::any_of(operands, is_inexact) &&
        std::ranges::any_of(operands,
                            [&](const Syntax& operand) { return claim_of(operand) == Claim::integer; })) {
      fail(
          "a number that meets an integer must be below 2^53 in size; pass a larger one as an input, or "
          "convert the integer with float32(...)");
    }
  }

  Expression coordinate(const Syntax& node) const {
    const auto rank = static_cast<double>(scope_.point.size());
    const double axis = literal_of(node.operands[0]).value_or(rank);
    if (axis != std::trunc(axis) || axis < -rank || axis >= rank)
      fail(fmt::format("{} must name one of the {} axes by its number", node.text(), rank));
    return scope_.point[static_cast<size_t>(axis < 0 ? axis + rank : axis)];
  }

  [[noreturn]] void fail(std::string_view cause) const {
    blame_.fail(fmt::format("in {}: {}", quote(blame_.string()), cause));
  }

  const SyntaxScope& scope_;
  const Field& blame_;
  mutable std::unordered_map<const Syntax*, Claim> claims_;
};

}  // namespace

Syntax Syntax::parse(std::string_view text, const std::string& pointer) {
  return ExpressionParser(grammar(), text, pointer).parse();
}

std::string Syntax::text() const { return grammar().write(*this); }

std::set<std::string> Syntax::inputs() const {
  std::set<std::string> names;
  collect_names(*this, names);
  return names;
}

Expression typed(const Syntax& syntax, const SyntaxScope& scope, ValueType otherwise, const Field& blame) {
  return Typer(scope, blame).build(syntax, otherwise);
}

bool is_reserved_in_expressions(std::string_view name) {
  const auto* function = grammar().spelt(name, Binding::call, Binding::call);
  return constant_named(name) || (function != nullptr && function->is_reserved);
}

}  // namespace kernmill
