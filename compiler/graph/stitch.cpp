#include "compiler/graph/stitch.hpp"

#include <algorithm>
#include <stdexcept>

#include <fmt/core.h>

#include "compiler/graph/buffers.hpp"
#include "compiler/graph/verifier.hpp"
#include "core/error.hpp"
#include "core/plan_arguments.hpp"

namespace kernmill::compiler::graph {
namespace {

Launch bound(Launch launch, const Call& call) {
  for (Argument& argument : launch.args) {
    if (std::string* name = buffer_name(argument)) *name = call.buffers.at(*name).buffer;
  }
  launch.once = launch.once || call.once;
  return launch;
}

/// The whole is checked, and tuned, as far as its least region is.
void sum_up(Plan& plan) {
  using enum Validation::Coverage;
  plan.tuned = std::ranges::all_of(plan.regions, &Plan::tuned);
  plan.validation.coverage = plan.ranges.empty() ? full : sampled;
  for (const Plan& region : plan.regions) {
    plan.required.insert(region.required.begin(), region.required.end());
    if (region.validation.coverage == reduced) plan.validation.coverage = reduced;
    plan.validation.against = std::max(plan.validation.against, region.validation.against);
  }
  for (const Call& call : plan.calls) plan.time_us += call.once ? 0 : plan.regions[call.region].time_us;

  if (!plan.ranges.empty()) plan.required.emplace(kRangesFeature);
  if (!std::ranges::all_of(plan.buffers, &std::string::empty, &Buffer::within))
    plan.required.emplace(kOffsetsFeature);
  if (std::ranges::any_of(plan.calls, &Call::once)) plan.required.emplace(kPrepareFeature);
}

}  // namespace

Artifact stitch(const Partition& partition, std::span<const Artifact> regions) {
  const DeviceInfo& device = partition.device;
  Artifact whole{.plan = {.workload = partition.workload,
                          .device = {device.backend, device.name, device.fingerprint()},
                          .ranges = partition.ranges}};
  Plan& plan = whole.plan;
  for (const Artifact& region : regions) {
    plan.regions.push_back(region.plan);
    whole.binaries.insert(region.binaries.begin(), region.binaries.end());
  }
  auto [buffers, calls] = bind_calls(partition, plan.regions);
  plan.buffers = std::move(buffers);
  plan.calls = std::move(calls);
  for (const Call& call : plan.calls) {
    const Artifact& region = regions[call.region];
    for (const Launch& launch : region.plan.launches) plan.launches.push_back(bound(launch, call));
    std::ranges::copy(region.source_digests, std::back_inserter(whole.source_digests));
  }
  sum_up(plan);

  if (const auto cap = partition.constraints.max_scratch_bytes; cap && plan.scratch_bytes() > *cap) {
    throw Error(ErrorCode::too_large,
                fmt::format("the graph needs {} bytes of scratch; max_scratch_bytes allows {}",
                            plan.scratch_bytes(), *cap),
                "/max_scratch_bytes");
  }
  if (const std::optional<std::string> flaw = find_flaw(plan))
    throw std::logic_error("a graph was stitched wrongly: " + *flaw);
  return whole;
}

std::vector<Artifact> regions_of(const Artifact& stitched) {
  std::vector<Artifact> regions(stitched.plan.regions.size());
  auto digests = stitched.source_digests.begin();
  for (const Call& call : stitched.plan.calls) {
    const Plan& plan = stitched.plan.regions[call.region];
    const auto own = std::exchange(digests, digests + std::ssize(plan.launches));
    Artifact& region = regions[call.region];
    if (!region.plan.workload.empty()) continue;
    region = {plan, {own, digests}};
    for (const Launch& launch : plan.launches) {
      if (const auto binary = stitched.binaries.find(launch.binary); binary != stitched.binaries.end())
        region.binaries.insert(*binary);
    }
  }
  return regions;
}

}  // namespace kernmill::compiler::graph
