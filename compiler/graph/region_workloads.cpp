#include "compiler/graph/region_workloads.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "compiler/region/fusion.hpp"
#include "compiler/region/layer_product.hpp"
#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/parse/descriptor.hpp"

namespace kernmill::compiler::graph {
namespace {

constexpr size_t kMostOperations = 256;

bool is_within_limits(const Workload& workload) {
  const OperatorGraph& graph = *workload.operators();
  if (graph.operations.size() > kMostOperations || graph.inputs.size() > kMaxInputs ||
      graph.outputs.size() > kMaxInputs) {
    return false;
  }
  if (std::ranges::any_of(graph.inputs, &OperatorGraph::Input::donated)) return false;
  if (graph.outputs.size() == 1 && scatters_in_place(graph, graph.outputs.front(), count_uses(graph)))
    return true;
  // A kernel's buffers never overlap, and no other writes an input.
  return std::ranges::none_of(
      workload.outputs(), [&](const TensorDesc& output) { return workload.input(output.name) != nullptr; });
}

/// Any other would compute an operand again for each row or column of the result.
bool has_plain_products(const Graph& graph, const Region& region) {
  if (region.gemm || region.segmented || region.reductions.empty()) return true;
  if (gains_by_computing_operands(region)) return true;
  const std::vector<bool> live = graph.live_nodes();
  const auto is_input = [&](size_t node) {
    const Node& operand = graph.node(node);
    return std::holds_alternative<primitive::Input>(operand.op) ||
           // A truth value is read through a cast.
           (operand.operands.size() == 1 && graph.node(operand.operands[0]).value.dtype == DType::boolean &&
            graph.node(operand.operands[0]).operands.empty());
  };
  return std::ranges::all_of(graph.nodes(), [&](const Node& node) {
    return !live[node.value.node] || !std::holds_alternative<primitive::Matmul>(node.op) ||
           (region.reductions.size() == 1 && std::ranges::all_of(node.operands, is_input));
  });
}

/// The one region of a workload that is one kernel.
std::optional<Region> only_region(const Workload& workload) {
  if (!is_within_limits(workload)) return std::nullopt;
  try {
    const std::shared_ptr<const Graph> graph = workload.graph_with(Variation::batch);
    std::vector<Fused> regions = fuse(*graph);
    if (regions.size() != 1 || !has_plain_products(*graph, regions.front().region)) return std::nullopt;
    return std::move(regions.front().region);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_workload) throw;
    return std::nullopt;
  }
}

/// A reduction's threads follow what it reads, so each element of a transposed copy would be a store of its
/// own.
bool transposes_while_reducing(const Region& region) {
  constexpr int64_t kFewPoints = 1 << 18;
  const Access* read = region.largest_read(region.terms());
  if (read == nullptr || (region.rows() * region.row_length()).high() < kFewPoints) return false;
  const auto is_unit = [](const Size& step) { return step.is(1); };
  const auto fastest = std::ranges::find_if(read->address.steps, is_unit);
  if (fastest == read->address.steps.end()) return false;
  const auto loop = static_cast<size_t>(fastest - read->address.steps.begin());
  return std::ranges::any_of(region.writes, [&](const Region::Write& write) {
    const int64_t bytes = write.access.address.step(loop).high() * write.access.memory.element_bytes();
    return !write.per_row && bytes > kFullAlignment && !uses_reduction(write.value);
  });
}

class Writer {
 public:
  Writer(const Model& model, std::span<const ValueId> stored) : model_(model), stored_(stored) {}

  void add_operation(size_t position) {
    const Operation& operation = model_.graph.operations[position];
    Json node = operation.attributes;
    node["inputs"] = Json::object();
    for (const auto& [name, value] : operation.inputs) node["inputs"][name] = reference(value);
    ranges_.merge(ranges_in(operation));
    Json& nodes = json_["nodes"];
    for (const ValueId result : operation.results) {
      const std::string& name = model_.graph.values[result].result;
      references_[result] = name.empty() ? Json(nodes.size()) : Json::array({nodes.size(), name});
    }
    nodes.push_back(std::move(node));
  }

  void add_output(ValueId value) {
    if (model_.storage[value].in_place) {
      const Operation& scatter = model_.graph.operations[model_.graph.values[value].producer.value()];
      const std::string name = references_.at(scatter.inputs.at("x"));
      json_["outputs"][name] = references_.at(value);
      values[name] = value;
      return;
    }
    TensorView tensor = view_of(value);
    tensor.constant = false;
    const std::string name = fmt::format("out{}", json_["outputs"].size());
    (json_["outputs"][name] = describe(tensor, std::nullopt))["value"] = references_.at(value);
    values[name] = value;
  }

  Json finish() {
    Ranges named;
    for (const std::string& name : ranges_) named[name] = model_.ranges.at(name);
    if (!named.empty()) json_["ranges"] = ranges_to_json(named);
    if (model_.allows_tf32) json_["math"] = "tf32";
    return std::move(json_);
  }

  std::map<std::string, ValueId, std::less<>> values;

 private:
  TensorView view_of(ValueId value) {
    TensorView tensor = model_.view_of(value);
    for (const Sizes* sizes : {&tensor.shape, &tensor.strides}) {
      for (const Size& size : *sizes) {
        if (size.is_ranged()) ranges_.merge(size.formula().names());
      }
    }
    return tensor;
  }

  const Json& reference(ValueId value) {
    if (const auto known = references_.find(value); known != references_.end()) return known->second;
    if (model_.storage[value].recomputed && std::ranges::count(stored_, value) == 0) {
      add_operation(model_.graph.values[value].producer.value());
      return references_.at(value);
    }
    const std::string name = fmt::format("in{}", json_["inputs"].size());
    json_["inputs"][name] = describe_input(view_of(value), DType::float32);
    values[name] = value;
    return references_[value] = name;
  }

  const Model& model_;
  std::span<const ValueId> stored_;
  Json json_{
      {"op", "graph"}, {"inputs", Json::object()}, {"nodes", Json::array()}, {"outputs", Json::object()}};
  std::map<ValueId, Json> references_;
  std::set<std::string> ranges_;
};

}  // namespace

bool is_one_kernel(const Workload& workload) { return only_region(workload).has_value(); }

RegionWorkload RegionWorkloads::of(std::span<const size_t> operations, std::vector<ValueId> outputs,
                                   std::span<const ValueId> stored) {
  Writer writer(model_, stored);
  for (const size_t operation : operations) writer.add_operation(operation);
  // A region's first output gives its loops.
  std::ranges::stable_sort(outputs, std::greater(),
                           [&](ValueId value) { return elements_of(model_.graph.values[value]); });
  for (const ValueId output : outputs) writer.add_output(output);

  const Json json = writer.finish();
  const bool may_part = operations.size() > 1;
  const auto [tried, is_new] = tried_.try_emplace((may_part ? "several" : "one") + dump_json(json));
  if (is_new) {
    Workload workload = Workload::parse(json);
    const std::optional<Region> region = only_region(workload);
    if (region && !(may_part && transposes_while_reducing(*region)))
      tried->second = std::make_shared<const Workload>(std::move(workload));
  }
  return {tried->second, std::move(writer.values)};
}

}  // namespace kernmill::compiler::graph
