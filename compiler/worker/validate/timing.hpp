#pragma once

#include <optional>
#include <vector>

#include "compiler/bench.hpp"
#include "runtime/loaded_plan.hpp"

namespace kernmill::worker {

/// A plan that is ready to run on real values, and has just done so in `rough_us` on the host's clock.
struct WarmPlan {
  const runtime::LoadedPlan& plan;
  const runtime::Bindings& buffers;
  double rough_us = 0;
  /// With `cold_memory`, which has ColdRuns::memory_bytes(), each timed run finds these outside the cache.
  compiler::ColdInputs cold;
  runtime::Memory cold_memory;
};

/// The microseconds of one run.
double time_trial(runtime::Device& device, const WarmPlan& warm, compiler::TrialRequest::Timing timing,
                  std::optional<double> time_to_beat_us);

compiler::PairedTimes time_paired(runtime::Device& device, const WarmPlan& incumbent,
                                  const WarmPlan& candidate);

/// Judges times that were taken in pairs, one after the other.
compiler::PairedTimes compare_paired_times(const DeviceInfo& device, const std::vector<double>& incumbent_us,
                                           const std::vector<double>& candidate_us);

/// How long one run may take before it counts as hung.
double run_timeout_seconds(const Workload& workload, const DeviceInfo& device,
                           std::optional<double> time_to_beat_us);

}  // namespace kernmill::worker
