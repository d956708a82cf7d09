#include "compiler/families/expression_code.hpp"

#include <cmath>
#include <vector>

#include <fmt/format.h>

namespace kernmill::compiler {
namespace {

using Op = Expression::Op;

std::string literal(double number) {
  if (std::isnan(number)) return "NOT_A_NUMBER";
  // Rounded first: the largest float's usual spellings lie a little above it.
  const auto rounded = static_cast<float>(number);
  if (std::isinf(rounded)) return rounded > 0 ? "INFINITE" : "(-INFINITE)";
  return fmt::format("({:.8e}f)", rounded);
}

bool is_square(const Expression& expression) {
  return expression.op == Op::pow && expression.operands[1].op == Op::number &&
         expression.operands[1].number == 2;
}

bool is_cube(const Expression& expression) {
  return expression.op == Op::pow && expression.operands[1].op == Op::number &&
         expression.operands[1].number == 3;
}

}  // namespace

std::string expression_code(const Expression& expression,
                            const std::function<std::string(const std::string&)>& input) {
  std::vector<std::string> operands;
  operands.reserve(expression.operands.size());
  for (const Expression& operand : expression.operands) operands.push_back(expression_code(operand, input));
  if (is_square(expression)) return fmt::format("op_square({})", operands[0]);
  if (is_cube(expression)) return fmt::format("op_cube({})", operands[0]);

  switch (expression.op) {
    case Op::number: return literal(expression.number);
    case Op::input: return input(expression.name);
    case Op::negate: return fmt::format("(-{})", operands[0]);
    case Op::add:
    case Op::subtract:
    case Op::multiply:
    case Op::divide: return fmt::format("({} {} {})", operands[0], to_string(expression.op), operands[1]);
    case Op::less:
    case Op::less_equal:
    case Op::greater:
    case Op::greater_equal:
    case Op::equal:
    case Op::not_equal:
      return fmt::format("(float)({} {} {})", operands[0], to_string(expression.op), operands[1]);
    default: return fmt::format("op_{}({})", to_string(expression.op), fmt::join(operands, ", "));
  }
}

double instruction_count(const Expression& expression) {
  double count = 0;
  for (const Expression& operand : expression.operands) count += instruction_count(operand);
  switch (expression.op) {
    case Op::number:
    case Op::input: return 0;
    case Op::divide:
    case Op::exp:
    case Op::sqrt:
    case Op::sigmoid:
    case Op::silu: return count + 8;
    case Op::log:
    case Op::sin:
    case Op::cos:
    case Op::tanh:
    case Op::erf: return count + 22;
    case Op::gelu: return count + 12;
    case Op::pow: return count + (is_square(expression) || is_cube(expression) ? 2 : 60);
    default: return count + 1;
  }
}

}  // namespace kernmill::compiler
