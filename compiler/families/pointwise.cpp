#include "compiler/families/pointwise.hpp"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "compiler/families/expression_code.hpp"

namespace kernmill::compiler {
namespace {

using Op = Expression::Op;

enum class Access { vector, repeated, gathered };

Access access_of(const Axes& axes, int64_t width) {
  // An input of the whole shape is a vector anywhere, whatever its sizes are.
  if (axes.size() == 1 && axes[0].step.offset.is(1)) return Access::vector;
  if (std::ranges::all_of(axes, [](const Axis& axis) { return axis.step.offset.is(0); }))
    return Access::repeated;
  if (is_vector(axes, width)) return Access::vector;
  return runs_evenly(axes, width) && axes.back().step.offset.is(0) ? Access::repeated : Access::gathered;
}

Expression substituted(Expression expression, const std::string& name, const Expression& replacement) {
  if (expression.op == Op::input && expression.name == name) return replacement;
  for (Expression& operand : expression.operands)
    operand = substituted(std::move(operand), name, replacement);
  return expression;
}

const std::optional<Expression>& users_epilogue(const Workload& workload) {
  static const std::optional<Expression> none;
  return std::visit(
      [](const auto& op) -> const std::optional<Expression>& {
        if constexpr (requires { op.epilogue; }) {
          return op.epilogue;
        } else {
          return none;
        }
      },
      workload.op());
}

/// The code of one value. A long expression becomes a function of its own: a call costs little beside it, and
/// a copy for each element that a thread takes would multiply the compile time.
std::string value_code(KernelWriter& writer, std::string_view name, const Expression& expression,
                       const std::function<std::string(const std::string&)>& input) {
  constexpr double kMostInlineInstructions = 128;
  if (instruction_count(expression) <= kMostInlineInstructions) return expression_code(expression, input);

  std::map<std::string, std::string> names;
  std::vector<std::string> parameters;
  std::vector<std::string> arguments;
  for (const std::string& each : expression.inputs()) {
    names[each] = fmt::format("x{}", arguments.size());
    parameters.push_back("float " + names[each]);
    arguments.push_back(input(each));
  }
  writer.add(
      fmt::format("OUT_OF_LINE float {}_value({}) {{ return {}; }}\n", name, fmt::join(parameters, ", "),
                  expression_code(expression, [&](const std::string& each) { return names.at(each); })));
  return fmt::format("{}_value({})", name, fmt::join(arguments, ", "));
}

}  // namespace

Expression input_expression(std::string name) { return {.op = Op::input, .name = std::move(name)}; }

double Pointwise::bytes(const Problem& problem) const {
  double total = 0;
  for (const Input& input : inputs) {
    auto size = static_cast<double>(input.memory.holds_floats ? 4 : problem.element_bytes());
    for (const Axis& axis : input.axes)
      size *= axis.step.offset.is(0) ? 1 : static_cast<double>(axis.extent.value());
    total += size;
  }
  return total;
}

double Pointwise::instructions(int64_t width) const {
  const auto lanes = static_cast<double>(width);
  double total = lanes * instruction_count(expression);
  for (const Input& input : inputs) {
    const double load = 5 * static_cast<double>(input.axes.size());
    total += access_of(input.axes, width) == Access::gathered ? lanes * load : load;
  }
  return total;
}

Pointwise broadcast_pointwise(const Problem& problem, const Expression& expression, const Sizes& shape) {
  Pointwise pointwise{.shape = shape, .expression = expression};
  for (const std::string& name : expression.inputs()) {
    if (problem.workload.input(name) == nullptr) continue;
    pointwise.inputs.push_back(
        {name, {name}, axes_of(shape, broadcast_strides(problem.shape_of(name), shape))});
  }
  return pointwise;
}

Pointwise epilogue_of(const Problem& problem) {
  const Workload& workload = problem.workload;
  const auto* convolution = std::get_if<Convolution>(&workload.op());
  const bool is_norm = std::holds_alternative<Norm>(workload.op());
  const bool adds_bias = workload.input("bias") != nullptr &&
                         (is_norm || convolution != nullptr || std::holds_alternative<Dense>(workload.op()));
  // No user's name has a space. The bias that is added is apart from one that an epilogue may name, since
  // a convolution's lies along the channels and the other is broadcast.
  const std::string added = "added bias";

  Expression value = input_expression("out");
  if (is_norm && workload.input("scale") != nullptr) {
    value = {.op = Op::multiply, .operands = {value, input_expression("scale")}};
  }
  if (adds_bias) value = {.op = Op::add, .operands = {value, input_expression(added)}};
  if (const auto& epilogue = users_epilogue(workload)) value = substituted(*epilogue, "out", value);

  Pointwise pointwise = broadcast_pointwise(problem, value, problem.shape_of(problem.output().name));
  if (value.inputs().contains(added)) {
    Sizes bias = problem.shape_of("bias");
    if (convolution != nullptr && convolution->layout == Layout::nchw) bias.insert(bias.end(), {1, 1});
    pointwise.inputs.push_back(
        {added, {"bias"}, axes_of(pointwise.shape, broadcast_strides(bias, pointwise.shape))});
  }
  pointwise.exact_sum = TransposedSum::of(problem);
  return pointwise;
}

void define_pointwise(KernelWriter& writer, std::string_view name, const Pointwise& pointwise,
                      int64_t width) {
  std::string loads;
  std::map<std::string, std::string> values;
  for (const auto& [input, memory, axes] : pointwise.inputs) {
    const Access access = access_of(axes, width);
    const std::string array = fmt::format("in{}", values.size());
    const std::string from = writer.read(memory);
    const int64_t count = access == Access::repeated ? 1 : width;
    loads += fmt::format("  float {}[{}];\n  ", array, count);
    if (access == Access::gathered) {
      loads += fmt::format("FOR(i, {}) {}({} + ({}), 1, {} + i);\n", width, memory.load(), from,
                           offset_code(writer, axes, "at + i"), array);
    } else {
      loads += fmt::format("{}({} + ({}), {}, {});\n", memory.load(), from, offset_code(writer, axes, "at"),
                           count, array);
    }
    values[input] = array + (access == Access::repeated ? "[0]" : "[i]");
  }
  if (pointwise.exact_sum) loads += fmt::format("  {}\n", pointwise.exact_sum->define(writer, width));
  const std::string result = value_code(writer, name, pointwise.expression, [&](const std::string& input) {
    return values.contains(input) ? values[input] : "values[i]";
  });
  writer.add(fmt::format(
      "INLINE void {}(Args args, index_t at, float* values) {{\n{}  FOR(i, {}) values[i] = {};\n}}\n", name,
      loads, width, result));
}

}  // namespace kernmill::compiler
