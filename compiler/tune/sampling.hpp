#pragma once

// A bench knows nothing of ranges. These put a plan that has them to it at some of its sizes.

#include <vector>

#include "compiler/compiler.hpp"

namespace kernmill::compiler {

/// The sizes at which a plan is tried, the largest first: the ends of its ranges, both sides of the edges of
/// tiles, and a few that are random but the same for one workload.
std::vector<Config> sample_sizes(const Workload& workload, const Plan& plan);

/// Bench::trial() at each of those, up to the first failure, whose message names its sizes. The time is that
/// of the largest.
Verdict sampled_trial(const Task& task, const TrialRequest& request);

/// Bench::paired_benchmark() at the largest sizes.
PairedTimes benchmark_at_largest(const Task& task, const Workload& workload, const Runnable& incumbent,
                                 const Runnable& candidate);

}  // namespace kernmill::compiler
