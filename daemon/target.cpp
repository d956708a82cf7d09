#include "daemon/target.hpp"

#include <variant>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "core/graph.hpp"
#include "core/parse/names.hpp"
#include "core/source_variants.hpp"

namespace kernmill::daemon {
namespace {

constexpr size_t kMaxAttributesLength = 72;
constexpr size_t kMaxGraphInputsShown = 4;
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

/// The first `most` inputs, and the ranges of the sizes.
std::string describe_inputs(const Workload& workload, size_t most) {
  std::string text;
  size_t count = 0;
  for (const Node& node : workload.graph().nodes()) {
    const auto* input = std::get_if<primitive::Input>(&node.op);
    if (input != nullptr && count++ < most) text += describe(input->tensor, workload.dtype());
  }
  if (count > most) text += " ...";
  return workload.ranges().empty() ? text : text + " " + to_string(workload.ranges());
}

}  // namespace

Target make_target(Workload workload, DeviceInfo device, Constraints constraints) {
  const bool has_tensor_maps = device.backend == Backend::cuda && device.compute_capability >= 90;
  std::erase_if(constraints.features,
                [&](const std::string& name) { return name != kTensorMapFeature || !has_tensor_maps; });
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

std::string label_of(const Workload& workload) {
  const std::string mark = " #" + workload.key().substr(0, kKeyDigits);
  std::string label = workload.op_name() + " ";
  if (const CustomKernel* custom = workload.custom())
    return label + custom->kernel + (custom->params.empty() ? "" : " " + to_string(custom->params)) + mark;
  label += to_string(workload.dtype());
  if (workload.op_name() == "graph") return label + describe_inputs(workload, kMaxGraphInputsShown) + mark;
  label += describe_inputs(workload, workload.inputs().size());
  const std::string attributes = unusual_attributes(workload);
  if (attributes.size() <= kMaxAttributesLength) return label + attributes;
  return label + attributes.substr(0, kMaxAttributesLength) + "..." + mark;
}

}  // namespace kernmill::daemon
