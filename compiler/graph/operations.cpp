#include "compiler/graph/operations.hpp"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "core/integer_expression.hpp"

namespace kernmill::compiler::graph {
namespace {

bool is_one_of(std::string_view op, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, op) > 0;
}

void gather_names(const Json& sizes, std::set<std::string>& names) {
  if (sizes.is_array()) {
    for (const Json& size : sizes) gather_names(size, names);
  } else if (sizes.is_string() && !is_one_of(sizes.get_ref<const std::string&>(), {"inf", "-inf", "nan"})) {
    names.merge(IntegerExpression::parse(sizes.get_ref<const std::string&>(), "").names());
  }
}

}  // namespace

Kind kind_of(const Operation& operation) {
  const std::string& op = operation.op;
  if (is_one_of(op, {"reshape", "transpose", "slice", "broadcast"})) return Kind::view;
  if (is_one_of(op, {"elementwise", "cast", "fill", "random"}) || operation.inputs.contains("running_mean"))
    return Kind::pointwise;
  if (is_one_of(op, {"concatenate", "pad", "gather", "embedding", "resize"})) return Kind::gathering;
  if (is_one_of(op, {"reduce", "argmax", "argmin", "softmax"}) || op.ends_with("_norm"))
    return Kind::reduction;
  // So an operator that is not listed here still compiles, as a kernel of its own.
  return Kind::heavy;
}

std::string main_operator(const Workload& workload) {
  const OperatorGraph* graph = workload.operators();
  if (graph == nullptr || graph->operations.empty()) return workload.op_name();
  return std::ranges::max_element(graph->operations, {}, kind_of)->op;
}

bool is_convolution(const Operation& operation) { return operation.op.starts_with("conv"); }

bool is_grouped_convolution(const Operation& operation) {
  return is_convolution(operation) && operation.attributes.value("groups", int64_t{1}) > 1;
}

bool has_channels_first(const Operation& operation) {
  return operation.attributes.at("layout").get_ref<const std::string&>().starts_with("nc");
}

std::set<std::string> ranges_in(const Operation& operation) {
  std::set<std::string> names;
  for (const char* attribute : {"shape", "start", "stop", "pads", "value", "size"}) {
    if (const auto found = operation.attributes.find(attribute); found != operation.attributes.end())
      gather_names(*found, names);
  }
  return names;
}

int64_t elements_of(const OperatorGraph::Value& value) { return product(value.shape).high(); }

int64_t bytes_of(const OperatorGraph::Value& value) { return elements_of(value) * size_of(value.dtype); }

std::vector<size_t> count_uses(const OperatorGraph& graph) {
  std::vector<size_t> uses(graph.values.size());
  for (const Operation& operation : graph.operations) {
    for (const auto& [name, value] : operation.inputs) ++uses[value];
  }
  for (const OperatorGraph::Output& output : graph.outputs) ++uses[output.value];
  return uses;
}

bool scatters_in_place(const OperatorGraph& graph, const OperatorGraph::Output& output,
                       std::span<const size_t> uses) {
  const OperatorGraph::Value& result = graph.values[output.value];
  if (!result.producer || result.dtype != output.tensor.dtype) return false;
  const Operation& operation = graph.operations[*result.producer];
  if (!is_one_of(operation.op, {"scatter", "scatter_add"})) return false;
  const ValueId x = operation.inputs.at("x");
  return x < graph.inputs.size() && graph.inputs[x].tensor.name == output.tensor.name && uses[x] == 1;
}

}  // namespace kernmill::compiler::graph
