#pragma once

#include <optional>
#include <vector>

#include "compiler/bench.hpp"
#include "runtime/loaded_plan.hpp"

namespace kernmill {

/// A plan that is ready to run on real values, and has just done so in `rough_us` on the host's clock.
struct Contender {
  const LoadedPlan& plan;
  const Bindings& buffers;
  double rough_us = 0;
};

/// The microseconds of one run, with warm caches.
double time_trial(Device& device, const Contender& contender, TrialRequest::Timing timing,
                  std::optional<double> time_to_beat_us);

Duel time_duel(Device& device, const Contender& incumbent, const Contender& challenger);

/// Judges times that were taken in pairs, one after the other.
Duel judge_duel(const DeviceInfo& device, const std::vector<double>& incumbent_us,
                const std::vector<double>& challenger_us);

/// How long one run may take before it counts as hung.
double patience_seconds(const Workload& workload, const DeviceInfo& device,
                        std::optional<double> time_to_beat_us);

}  // namespace kernmill
