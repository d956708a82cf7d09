#pragma once

#include "compiler/tune/sampling.hpp"
#include "tests/support/devices.hpp"

namespace kernmill::compiler::test {

/// Builds and checks a candidate, with time enough for a simulator or a crowded machine.
inline Verdict patient_trial(Bench& bench, const Workload& workload, const Candidate& candidate) {
  constexpr double kLeisurelyUs = 1e6;
  Runnable runnable = build_runnable(bench, workload, candidate);
  runnable.plan.ranges = workload.ranges();
  return sampled_trial({.workload = workload, .bench = bench}, {.workload = workload,
                                                                .candidate = runnable,
                                                                .timing = TrialRequest::Timing::quick,
                                                                .time_to_beat_us = kLeisurelyUs});
}

}  // namespace kernmill::compiler::test
