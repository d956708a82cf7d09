#include "daemon/target.hpp"

#include <algorithm>
#include <functional>
#include <variant>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "compiler/graph/partition.hpp"
#include "core/graph.hpp"
#include "core/operator_graph.hpp"
#include "core/parse/names.hpp"
#include "core/source_variants.hpp"

namespace kernmill::daemon {
namespace {

constexpr size_t kMaxAttributesLength = 72;
constexpr size_t kMaxGraphInputsShown = 3;
constexpr size_t kMaxOperatorsShown = 5;
constexpr size_t kKeyDigits = 8;

/// ` groups=2 stride=[2,2]`: those of a built-in operator that are not as most workloads have them.
std::string unusual_attributes(const Workload& workload) {
  static const Json kUsual = Json::parse(R"({
      "ceil_mode": false, "count_include_pad": true, "dilation": [1, 1], "epsilon": 1e-5, "groups": 1,
      "keepdims": false, "layout": "nchw", "log": false, "output_padding": [0, 0], "outputs": ["dx", "dw"],
      "padding": [0, 0, 0, 0], "stride": [1, 1], "transpose_a": false, "transpose_b": false})");
  Json attributes = parse_json(workload.text());
  for (const char* shown : {"op", "dtype", "inputs", "ranges"}) attributes.erase(shown);
  if (attributes.contains("axis") && attributes["axis"] == workload.inputs().front().shape.size() - 1)
    attributes.erase("axis");
  std::string text;
  for (const auto& [name, value] : attributes.items()) {
    if (!kUsual.contains(name) || kUsual[name] != value) text += " " + name + "=" + dump_json(value);
  }
  return text;
}

/// ` x[T, 8]`, or ` x[T, 8](float16, strides [1, T])`. A graph's names may be any text.
std::string describe(const TensorView& input, DType usual) {
  std::string notes;
  if (input.dtype != usual) notes += fmt::format(", {}", to_string(input.dtype));
  if (!input.is_row_major()) notes += ", strides " + to_string(input.strides);
  if (input.alignment != kFullAlignment) notes += fmt::format(", alignment {}", input.alignment);
  return fmt::format(" {}{}{}", quote_unless_identifier(input.name), to_string(input.shape),
                     notes.empty() ? "" : "(" + notes.substr(2) + ")");
}

std::string describe_ranges(const Workload& workload) {
  return workload.ranges().empty() ? "" : " " + to_string(workload.ranges());
}

std::string describe_inputs(const Workload& workload) {
  std::string text;
  for (const Node& node : workload.graph().nodes()) {
    if (const auto* input = std::get_if<primitive::Input>(&node.op))
      text += describe(input->tensor, workload.dtype());
  }
  return text + describe_ranges(workload);
}

/// The shapes of the few inputs with the most axes, which say more than a bias's does.
std::string describe_main_inputs(const Workload& graph, bool with_constants) {
  std::vector<const TensorView*> inputs;
  for (const OperatorGraph::Input& input : graph.operators()->inputs) {
    if (with_constants || !input.tensor.constant) inputs.push_back(&input.tensor);
  }
  std::ranges::stable_sort(inputs, std::greater(),
                           [](const TensorView* input) { return input->shape.size(); });
  std::string text;
  for (size_t i = 0; i < std::min(inputs.size(), kMaxGraphInputsShown); ++i)
    text += fmt::format(" {}{}", quote_unless_identifier(inputs[i]->name), to_string(inputs[i]->shape));
  return text + (inputs.size() > kMaxGraphInputsShown ? " ..." : "") + describe_ranges(graph);
}

/// A model is known by its size and by what it is called with, and a region by what it fuses.
std::string describe_graph(const Workload& workload) {
  const std::vector<std::string> operators = operators_of(workload);
  const std::string_view dtype = to_string(workload.dtype());
  if (compiler::graph::needs_partition(workload)) {
    return fmt::format("graph {}{} ({} node{})", dtype,
                       describe_main_inputs(workload, /*with_constants=*/false), operators.size(),
                       operators.size() == 1 ? "" : "s");
  }
  std::vector<std::string_view> distinct;
  for (const std::string& name : operators) {
    if (std::ranges::count(distinct, name) == 0) distinct.emplace_back(name);
  }
  if (distinct.empty()) distinct = {"graph"};
  if (distinct.size() > kMaxOperatorsShown) {
    distinct.resize(kMaxOperatorsShown);
    distinct.back() = "...";
  }
  return fmt::format("{} {}{}", fmt::join(distinct, "+"), dtype,
                     describe_main_inputs(workload, /*with_constants=*/true));
}

bool can_use(std::string_view feature, const Workload& workload, const DeviceInfo& device) {
  const bool is_hopper_or_later = device.backend == Backend::cuda && device.compute_capability >= 90;
  if (feature == kTensorMapFeature) return is_hopper_or_later;
  if (feature == kDependentLaunchFeature) return is_hopper_or_later && is_graph(workload);
  if (!is_graph(workload) || (feature != kOffsetsFeature && feature != kPrepareFeature)) return false;
  const auto is_weight = [](const OperatorGraph::Input& input) { return input.tensor.constant; };
  if (feature == kPrepareFeature && has_contraction(workload) &&
      std::ranges::any_of(workload.operators()->inputs, is_weight)) {
    return true;
  }
  return compiler::graph::needs_partition(workload);
}

}  // namespace

Target make_target(Workload workload, DeviceInfo device, Constraints constraints) {
  std::erase_if(constraints.features,
                [&](const std::string& name) { return !can_use(name, workload, device); });
  if (!workload.ranges().empty()) constraints.features.emplace(kRangesFeature);
  std::string key = entry_key(workload.key(), device.fingerprint(), constraints);
  return {std::move(workload), std::move(device), std::move(constraints), std::move(key)};
}

std::vector<Target> variants_of(const Target& target) {
  std::vector<Workload> workloads = source_variants(target.workload);
  std::vector<Target> variants{target};
  for (size_t i = 1; i < workloads.size(); ++i)
    variants.push_back(make_target(std::move(workloads[i]), target.device, target.constraints));
  return variants;
}

Target target_of(const Entry& entry, DeviceInfo device) {
  return {workload_of(entry), std::move(device), entry.constraints, entry.key};
}

Workload workload_of(const Entry& entry) { return Workload::parse(parse_json(entry.plan.workload)); }

Target target_of_region(const Plan& region, DeviceInfo device, Constraints constraints) {
  return make_target(Workload::parse(parse_json(region.workload)), std::move(device), std::move(constraints));
}

bool is_custom_entry(const Entry& entry) { return !is_stitched(entry.plan) && is_custom(workload_of(entry)); }

bool serves_meanwhile(const Entry& entry, const Constraints& wanted) {
  Constraints fewer = wanted;
  const size_t lacking = std::erase_if(fewer.features, [&](const std::string& name) {
    return !entry.constraints.features.contains(name) &&
           (is_stitched(entry.plan) || name == kPrepareFeature || name == kDependentLaunchFeature);
  });
  return lacking > 0 && stands_in_for(entry, fewer);
}

bool has_same_code(const Plan& one, const Plan& other) {
  return one.workload == other.workload && one.config == other.config &&
         std::ranges::equal(one.launches, other.launches, {}, &Launch::binary, &Launch::binary);
}

void set_fingerprint(Plan& plan, const std::string& fingerprint) {
  plan.device.fingerprint = fingerprint;
  for (Plan& region : plan.regions) region.device.fingerprint = fingerprint;
}

std::vector<int64_t> calls_per_region(const Plan& plan) {
  std::vector<int64_t> counts(plan.regions.size());
  for (const Call& call : plan.calls) counts.at(call.region) += call.once ? 0 : 1;
  return counts;
}

std::vector<std::string> operators_of(const Workload& workload) {
  if (!is_graph(workload)) return {workload.op_name()};
  std::vector<std::string> names;
  for (const OperatorGraph::Operation& operation : workload.operators()->operations)
    names.push_back(operation.op);
  return names;
}

Error region_failure(const Error& error, const Workload& region) {
  // A pointer into the region means nothing in the graph.
  const std::string pointer = error.pointer().starts_with("/workload") ? "/workload" : error.pointer();
  return {error.code(), fmt::format("in the graph's region {}: {}", label_of(region), error.what()), pointer,
          error.trials()};
}

std::string label_of(const Workload& workload) {
  const std::string mark = " #" + workload.key().substr(0, kKeyDigits);
  if (is_graph(workload)) return describe_graph(workload) + mark;
  std::string label = workload.op_name() + " ";
  if (const CustomKernel* custom = workload.custom())
    return label + custom->kernel + (custom->params.empty() ? "" : " " + to_string(custom->params)) + mark;
  label += to_string(workload.dtype());
  label += describe_inputs(workload);
  const std::string attributes = unusual_attributes(workload);
  if (attributes.size() <= kMaxAttributesLength) return label + attributes;
  return label + attributes.substr(0, kMaxAttributesLength) + "..." + mark;
}

}  // namespace kernmill::daemon
