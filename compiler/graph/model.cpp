#include "compiler/graph/model.hpp"

#include <algorithm>

namespace kernmill::compiler::graph {
namespace {

/// A kernel repeats no more operations than this for one operand.
constexpr size_t kMostRecomputed = 8;

/// Whether the value is an input that an output overwrites, or may be recomputed from one.
std::vector<bool> values_at_risk(const Model& model) {
  std::vector<bool> at_risk(model.graph.values.size());
  for (size_t output = 0; output < model.graph.outputs.size(); ++output) {
    if (const auto input = model.input_updated_by(output)) at_risk[*input] = true;
  }
  for (const Operation& operation : model.graph.operations) {
    if (kind_of(operation) != Kind::view && operation.op != "cast") continue;
    at_risk[operation.results.front()] = at_risk[operation.inputs.at("x")];
  }
  return at_risk;
}

void attach_outputs(Model& model) {
  OperatorGraph& graph = model.graph;
  const std::vector<bool> at_risk = values_at_risk(model);
  const std::vector<size_t> uses = count_uses(graph);
  std::vector<size_t> others;
  for (size_t output = 0; output < graph.outputs.size(); ++output) {
    const auto& [tensor, value] = graph.outputs[output];
    if (scatters_in_place(graph, graph.outputs[output], uses)) {
      model.storage[value] = {
          .strides = tensor.strides, .alignment = tensor.alignment, .output = output, .in_place = true};
    } else {
      others.push_back(output);
    }
  }
  for (const size_t output : others) {
    auto& [tensor, value] = graph.outputs[output];
    const bool updates = model.input_updated_by(output).has_value();
    // An update is a copy that runs last, so it cannot read what another overwrites.
    if (updates && at_risk[value]) value = model.add_copy(value, graph.values[value].dtype);
    if (updates || !graph.values[value].producer || model.storage[value].output ||
        graph.values[value].dtype != tensor.dtype) {
      value = model.add_copy(value, tensor.dtype);
    }
    model.storage[value] = {.strides = tensor.strides, .alignment = tensor.alignment, .output = output};
  }
  graph.order_by_need();
}

bool widens(const OperatorGraph& graph, const Operation& operation) {
  if (operation.op != "cast") return false;
  return size_of(graph.values[operation.results.front()].dtype) >
         size_of(graph.values[operation.inputs.at("x")].dtype);
}

void find_constants(Model& model) {
  for (const Operation& operation : model.graph.operations) {
    const bool is_constant =
        std::ranges::all_of(operation.inputs,
                            [&](const auto& input) { return model.storage[input.second].constant; }) &&
        std::ranges::none_of(operation.results,
                             [&](ValueId result) { return model.storage[result].output.has_value(); }) &&
        ranges_in(operation).empty();
    for (const ValueId result : operation.results) model.storage[result].constant = is_constant;
  }
}

/// Views, casts to a wider dtype, and what follows from positions alone, such as a causal mask.
void find_recomputed(Model& model) {
  const OperatorGraph& graph = model.graph;
  std::vector<size_t> operations(graph.values.size());
  std::vector<bool> reads_nothing(graph.values.size());
  for (const Operation& operation : graph.operations) {
    const ValueId result = operation.results.front();
    Storage& storage = model.storage[result];
    size_t count = 1;
    bool is_generated = kind_of(operation) <= Kind::pointwise;
    for (const auto& [name, value] : operation.inputs) {
      count += operations[value];
      is_generated = is_generated && reads_nothing[value];
    }
    const bool is_cheap =
        is_generated || kind_of(operation) == Kind::view || (widens(graph, operation) && !storage.constant);
    storage.recomputed = is_cheap && count <= kMostRecomputed && !storage.output;
    operations[result] = storage.recomputed ? count : 0;
    reads_nothing[result] = storage.recomputed && is_generated;
  }
}

}  // namespace

ValueId Model::add_copy(ValueId value, DType dtype) {
  const ValueId copy = graph.values.size();
  const Sizes shape = graph.values[value].shape;
  graph.values.push_back({shape, dtype, graph.operations.size()});
  graph.operations.push_back({.op = "elementwise",
                              .attributes = {{"op", "elementwise"}, {"expr", "x"}},
                              .inputs = {{"x", value}},
                              .results = {copy}});
  storage.push_back({.strides = row_major_strides(shape)});
  return copy;
}

TensorView Model::view_of(ValueId value) const {
  const Storage& own = storage[value];
  return {.dtype = graph.values[value].dtype,
          .shape = graph.values[value].shape,
          .strides = own.strides,
          .alignment = own.alignment,
          .constant = own.constant};
}

std::vector<ValueId> Model::sources_of(const Operation& operation) const {
  std::vector<ValueId> sources;
  for (const auto& [name, value] : operation.inputs) {
    if (!storage[value].recomputed) {
      sources.push_back(value);
    } else {
      std::ranges::copy(sources_of(graph.operations[graph.values[value].producer.value()]),
                        std::back_inserter(sources));
    }
  }
  std::ranges::sort(sources);
  sources.erase(std::ranges::unique(sources).begin(), sources.end());
  return sources;
}

std::optional<ValueId> Model::input_updated_by(size_t output) const {
  const std::string& name = graph.outputs[output].tensor.name;
  const auto name_of = [](const OperatorGraph::Input& input) -> const std::string& {
    return input.tensor.name;
  };
  const auto found = std::ranges::lower_bound(graph.inputs, name, {}, name_of);
  if (found == graph.inputs.end() || found->tensor.name != name) return std::nullopt;
  return found - graph.inputs.begin();
}

Model model_of(OperatorGraph graph, bool prepares) {
  std::erase_if(graph.outputs,
                [](const OperatorGraph::Output& output) { return product(output.tensor.shape) == 0; });
  Model model{.graph = std::move(graph), .prepares = prepares};
  for (const OperatorGraph::Value& value : model.graph.values)
    model.storage.push_back({.strides = row_major_strides(value.shape)});
  for (size_t input = 0; input < model.graph.inputs.size(); ++input) {
    const TensorView& tensor = model.graph.inputs[input].tensor;
    model.storage[input] = {
        .strides = tensor.strides, .alignment = tensor.alignment, .constant = tensor.constant};
  }
  attach_outputs(model);
  if (prepares) find_constants(model);
  find_recomputed(model);
  return model;
}

}  // namespace kernmill::compiler::graph
