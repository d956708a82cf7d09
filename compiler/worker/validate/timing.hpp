#pragma once

#include <optional>
#include <vector>

#include "compiler/bench.hpp"
#include "runtime/loaded_plan.hpp"

namespace kernmill::worker {

/// A plan that is ready to run on real values, and has just done so in `rough_us` on the host's clock.
struct Contender {
  const runtime::LoadedPlan& plan;
  const runtime::Bindings& buffers;
  double rough_us = 0;
};

/// The microseconds of one run, with warm caches.
double time_trial(runtime::Device& device, const Contender& contender, compiler::TrialRequest::Timing timing,
                  std::optional<double> time_to_beat_us);

compiler::Duel time_duel(runtime::Device& device, const Contender& incumbent, const Contender& challenger);

/// Judges times that were taken in pairs, one after the other.
compiler::Duel judge_duel(const DeviceInfo& device, const std::vector<double>& incumbent_us,
                          const std::vector<double>& challenger_us);

/// How long one run may take before it counts as hung.
double patience_seconds(const Workload& workload, const DeviceInfo& device,
                        std::optional<double> time_to_beat_us);

}  // namespace kernmill::worker
