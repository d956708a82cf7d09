#include "compiler/graph/partition.hpp"

#include <algorithm>
#include <unordered_map>

#include <fmt/core.h>

#include "compiler/graph/find_attention.hpp"
#include "compiler/graph/horizontal.hpp"
#include "compiler/graph/layouts.hpp"
#include "compiler/graph/legalize.hpp"
#include "compiler/graph/memory.hpp"
#include "compiler/graph/operands.hpp"
#include "compiler/graph/recompute.hpp"
#include "compiler/graph/schedule.hpp"
#include "compiler/graph/siblings.hpp"
#include "compiler/graph/simplify.hpp"
#include "core/error.hpp"

namespace kernmill::compiler::graph {
namespace {

bool has_kernel(const Group& group) { return group.region.workload != nullptr; }

std::vector<Group> fused(Model& model, RegionWorkloads& workloads) {
  std::vector<Group> groups = group_operations(model, workloads);
  if (const auto misfit = std::ranges::find_if_not(groups, has_kernel); misfit != groups.end()) {
    const Operation& operation = model.graph.operations[misfit->members.front()];
    throw Error(ErrorCode::invalid_workload,
                fmt::format("a node of the operator {}, whose result is {}, is past the limits of one kernel",
                            operation.op, to_string(model.graph.values[operation.results.front()].shape)),
                "/workload/nodes");
  }
  // What is worth recomputing shows only once it is known what is stored, and changes that in turn.
  constexpr int kMostRounds = 2;
  for (int round = 0; round < kMostRounds; ++round) {
    std::vector<Storage> before = model.storage;
    if (!recompute_cheap_values(model, groups)) break;
    std::vector<Group> regrouped = group_operations(model, workloads);
    if (!std::ranges::all_of(regrouped, has_kernel)) {
      model.storage = std::move(before);
      break;
    }
    groups = std::move(regrouped);
  }
  return merge_siblings(model, std::move(groups), workloads);
}

/// Lists the groups as calls, and the values that they store as tensors.
class CallList {
 public:
  CallList(const Model& model, Partition& partition) : model_(model), partition_(partition) {
    for (size_t output = 0; output < model.graph.outputs.size(); ++output) {
      if (const auto input = model.input_updated_by(output)) updated_.insert(*input);
    }
  }

  void add(const Group& group) {
    const Workload& workload = *group.region.workload;
    const auto [region, is_new] = regions_.try_emplace(workload.key(), partition_.regions.size());
    if (is_new) partition_.regions.push_back(workload);

    const size_t position = partition_.calls.size();
    Partition::Call call{.region = region->second, .once = group.once};
    for (const auto& [name, value] : group.region.values) {
      const size_t index = call.tensors[name] = tensor_of(value);
      Partition::Tensor& tensor = partition_.tensors[partition_.tensors[index].within.value_or(index)];
      tensor.lifetime = {tensor.lifetime ? tensor.lifetime->first : position, position};
      if (tensor.role == Role::scratch && tensor.view.constant && !group.once) tensor.role = Role::prepared;
    }
    partition_.calls.push_back(std::move(call));
  }

 private:
  size_t tensor_of(ValueId value) {
    if (const auto known = tensors_.find(value); known != tensors_.end()) return known->second;
    const Storage& storage = model_.storage[value];
    Partition::Tensor tensor{model_.view_of(value)};
    if (value < model_.graph.inputs.size()) {
      const OperatorGraph::Input& input = model_.graph.inputs[value];
      tensor.view = input.tensor;
      tensor.donated = input.donated && !updated_.contains(value);
      tensor.role = input.donated || updated_.contains(value) ? Role::inout : Role::input;
    } else if (storage.output) {
      tensor.view = model_.graph.outputs[*storage.output].tensor;
      tensor.role = model_.input_updated_by(*storage.output) ? Role::inout : Role::output;
    } else if (storage.whole) {
      tensor.within = tensor_of(*storage.whole);
      tensor.offset = storage.offset * size_of(tensor.view.dtype);
    }
    partition_.tensors.push_back(std::move(tensor));
    return tensors_[value] = partition_.tensors.size() - 1;
  }

  const Model& model_;
  Partition& partition_;
  std::set<ValueId> updated_;
  std::unordered_map<std::string, size_t> regions_;
  std::unordered_map<ValueId, size_t> tensors_;
};

/// A plan lists them although no call writes them.
void add_empty_outputs(const Workload& workload, Partition& partition) {
  for (const auto& [tensor, value] : workload.operators()->outputs) {
    if (product(tensor.shape) == 0)
      partition.tensors.push_back(
          {tensor, workload.input(tensor.name) != nullptr ? Role::inout : Role::output});
  }
}

/// Refuses a graph that cannot fit before anything is compiled for it, and leaves its regions what room there
/// is.
void check_memory(Partition& partition) {
  std::vector<Block> blocks;
  std::set<std::string_view> callers;
  const DeviceLimits& limits = partition.device.limits;
  double total = 0;
  for (const Partition::Tensor& tensor : partition.tensors) {
    if (!tensor.lifetime) continue;
    if (tensor.bytes() > limits.max_buffer_bytes) {
      throw Error(ErrorCode::too_large,
                  fmt::format("a tensor of {} needs {} bytes, but one buffer on {} may have only {}",
                              to_string(tensor.view.shape), tensor.bytes(), partition.device.id,
                              limits.max_buffer_bytes));
    }
    if (tensor.role == Role::scratch)
      blocks.push_back({tensor.bytes(), tensor.lifetime->first, tensor.lifetime->second});
    if (tensor.role == Role::prepared) blocks.push_back({tensor.bytes(), 0, partition.calls.size()});
    if (!tensor.view.name.empty() && callers.insert(tensor.view.name).second)
      total += static_cast<double>(tensor.bytes());
  }
  const int64_t peak = peak_bytes(blocks);
  if (total + static_cast<double>(peak) > static_cast<double>(limits.memory_bytes)) {
    throw Error(ErrorCode::too_large, fmt::format("the graph's inputs and outputs need {:.0f} bytes, and its "
                                                  "values {} more at one time, but {} has {}",
                                                  total, peak, partition.device.id, limits.memory_bytes));
  }
  const std::optional<int64_t> cap = partition.constraints.max_scratch_bytes;
  if (!cap) return;
  if (peak > *cap) {
    throw Error(
        ErrorCode::too_large,
        fmt::format("the graph's values need {} bytes of scratch at one time; max_scratch_bytes allows {}",
                    peak, *cap),
        "/max_scratch_bytes");
  }
  // A region may have several scratch buffers, and not all fit the gaps between the values.
  constexpr int64_t kShare = 4;
  partition.region_constraints.max_scratch_bytes = (*cap - peak) / kShare;
}

}  // namespace

bool needs_partition(const Workload& workload) {
  return workload.operators() != nullptr && !is_one_kernel(workload);
}

Partition partition(const Workload& workload, const DeviceInfo& device, const Constraints& constraints) {
  Partition result{.workload = workload.text(),
                   .device = device,
                   .constraints = constraints,
                   .ranges = workload.ranges(),
                   .region_constraints = constraints};
  Features& features = result.region_constraints.features;
  const bool has_offsets = features.erase(std::string(kOffsetsFeature)) > 0;
  // What is prepared takes memory for good.
  if (constraints.max_scratch_bytes) features.erase(std::string(kPrepareFeature));

  OperatorGraph graph = *workload.operators();
  simplify(graph);
  find_attention(graph, device, result.region_constraints, workload.allows_tf32());
  Model model = model_of(std::move(graph), features.contains(kPrepareFeature));
  model.ranges = workload.ranges();
  model.allows_tf32 = workload.allows_tf32();
  model.has_tensor_cores = device.backend == Backend::cuda && device.compute_capability >= 80;
  choose_layouts(model);
  if (has_offsets) assemble_concatenations(model, offset_alignment(device.backend));
  RegionWorkloads workloads(model);
  legalize(model, workloads);

  CallList calls(model, result);
  std::vector<Group> groups = schedule(model, absorb_operands(model, fused(model, workloads), workloads));
  for (const Group& group : schedule(model, fuse_horizontally(model, std::move(groups), workloads)))
    calls.add(group);
  add_empty_outputs(workload, result);
  check_memory(result);
  return result;
}

}  // namespace kernmill::compiler::graph
