#include "tests/graph/pretend_plans.hpp"

#include "compiler/graph/stitch.hpp"
#include "core/digest.hpp"
#include "core/graph.hpp"

namespace kernmill::compiler::graph::test {

std::vector<Artifact> pretend_plans(const Partition& partition, bool scratch) {
  std::vector<Artifact> artifacts;
  for (const Workload& region : partition.regions) {
    Plan plan{.workload = region.text(),
              .device = {partition.device.backend, partition.device.name, partition.device.fingerprint()},
              .time_us = 1,
              .ranges = region.ranges()};
    if (!plan.ranges.empty()) plan.required.emplace(kRangesFeature);
    const std::vector<bool> live = region.graph().live_nodes();
    for (const Node& node : region.graph().nodes()) {
      const auto* input = std::get_if<primitive::Input>(&node.op);
      if (input != nullptr && live[node.value.node] && input->tensor.name != region.outputs().front().name)
        plan.buffers.push_back(Buffer::of(input->tensor, Role::input));
    }
    for (const Graph::Output& output : region.graph().outputs())
      plan.buffers.push_back(Buffer::of(
          output.tensor, region.input(output.tensor.name) != nullptr ? Role::inout : Role::output));
    for (int64_t i = 0; scratch && i < std::ssize(artifacts) % 3; ++i)
      plan.buffers.push_back(
          {{"partial" + std::to_string(i), DType::float32, {40 + 300 * i}}, Role::scratch});

    Launch& launch = plan.launches.emplace_back(Launch{.binary = sha256(region.key()), .kernel = "pretend"});
    for (const Buffer& buffer : plan.buffers) launch.args.emplace_back(BufferRef{buffer.tensor.name});
    Binaries binaries{{launch.binary, std::make_shared<const std::string>(region.key())}};
    artifacts.push_back({std::move(plan), {region.key()}, std::move(binaries)});
  }
  return artifacts;
}

Plan pretend_plan(const Workload& workload, const DeviceInfo& device, const Features& features) {
  const Partition parts = partition(workload, device, {features});
  return stitch(parts, pretend_plans(parts)).plan;
}

}  // namespace kernmill::compiler::graph::test
