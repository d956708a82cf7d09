#include "daemon/target.hpp"

#include <nlohmann/json.hpp>

#include "core/canonical.hpp"
#include "core/source_variants.hpp"

namespace kernmill::daemon {
namespace {

/// ` groups=2 stride=[2,2]`: those of a built-in operator that are not as most workloads have them.
std::string unusual_attributes(const Workload& workload) {
  static const Json kUsual = Json::parse(R"({
      "ceil_mode": false, "count_include_pad": true, "dilation": [1, 1], "epsilon": 1e-5, "groups": 1,
      "keepdims": false, "layout": "nchw", "log": false, "output_padding": [0, 0], "outputs": ["dx", "dw"],
      "padding": [0, 0, 0, 0], "stride": [1, 1], "transpose_a": false, "transpose_b": false})");
  Json attributes = canonical_json(workload);
  for (const char* shown : {"op", "dtype", "inputs"}) attributes.erase(shown);
  if (attributes.contains("axis") && attributes["axis"] == workload.inputs().front().shape.size() - 1)
    attributes.erase("axis");
  std::string text;
  for (const auto& [name, value] : attributes.items()) {
    if (!kUsual.contains(name) || kUsual[name] != value) text += " " + name + "=" + dump_json(value);
  }
  return text;
}

}  // namespace

Target make_target(Workload workload, DeviceInfo device, Constraints constraints) {
  const bool has_tensor_maps = device.backend == Backend::cuda && device.compute_capability >= 90;
  std::erase_if(constraints.features,
                [&](const std::string& name) { return name != kTensorMapFeature || !has_tensor_maps; });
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
  constexpr size_t kMaxAttributesLength = 72;
  constexpr size_t kKeyDigits = 8;
  const std::string mark = " #" + workload.key().substr(0, kKeyDigits);
  std::string label = workload.op_name() + " ";
  if (const auto* custom = std::get_if<CustomKernel>(&workload.op()))
    return label + custom->kernel + (custom->params.empty() ? "" : " " + to_string(custom->params)) + mark;
  label += to_string(workload.dtype());
  for (const Tensor& input : workload.inputs()) label += " " + input.name + to_string(input.shape);
  const std::string attributes = unusual_attributes(workload);
  if (attributes.size() <= kMaxAttributesLength) return label + attributes;
  return label + attributes.substr(0, kMaxAttributesLength) + "..." + mark;
}

}  // namespace kernmill::daemon
