#include "compiler/worker/validate/timing.hpp"

#include <algorithm>
#include <cmath>
#include <memory>

#include "compiler/worker/validate/cold_runs.hpp"

namespace kernmill::worker {
namespace {

/// A run this long is timed well enough by the host's clock.
constexpr double kLongRunUs = 3000;

constexpr double kLeastGain = 0.005;
/// A paired benchmark goes on while noise may be hiding a gain of this size.
constexpr double kGainWorthWaitingFor = 0.03;
constexpr int kMostSets = 3;

int count_within(double budget_us, double each_us, int fewest, int most) {
  return static_cast<int>(std::clamp<double>(budget_us / std::max(each_us, 1.0), fewest, most));
}

runtime::Stopwatch stopwatch_of(runtime::Device& device, const WarmPlan& warm, int repeats) {
  if (!warm.cold_memory || warm.plan.plan().launches.empty())
    return runtime::plan_stopwatch(device, warm.plan, warm.buffers, repeats);
  auto runs = std::make_shared<const ColdRuns>(device, warm.plan, warm.buffers, warm.cold, repeats,
                                               warm.cold_memory, device.info().limits.cache_bytes);
  return [runs, stopwatch = runs->stopwatch()](int rounds) { return stopwatch(rounds); };
}

/// A CPU is shared with other programs, which only ever add time. A GPU's noise goes both ways.
double typical(const DeviceInfo& device, const std::vector<double>& times) {
  return device.is_cpu ? std::ranges::min(times) : runtime::median(times);
}

/// Whether the median gain of the pairs stands out from their noise.
bool gains_in_pairs(const std::vector<double>& incumbent_us, const std::vector<double>& candidate_us) {
  const double usual_us = runtime::median(incumbent_us);
  std::vector<double> gains(incumbent_us.size());
  for (size_t i = 0; i < gains.size(); ++i) gains[i] = (incumbent_us[i] - candidate_us[i]) / usual_us;
  const double gain = runtime::median(gains);
  for (double& each : gains) each = std::abs(each - gain);
  // The standard error of a median, from the median deviation, which an outlier does not move.
  const double noise = 1.86 * runtime::median(gains) / std::sqrt(static_cast<double>(gains.size()));
  return gain > std::max(kLeastGain, 2.5 * noise);
}

/// Where other programs disturb most runs, pairs say little, but the undisturbed runs still do. Of two equal
/// plans, one has the five fastest runs less than one time in 32.
bool has_fastest_runs(const std::vector<double>& incumbent_us, const std::vector<double>& candidate_us) {
  const double to_beat = (1 - kLeastGain) * std::ranges::min(incumbent_us);
  return std::ranges::count_if(candidate_us, [&](double time) { return time < to_beat; }) >= 5;
}

}  // namespace

double time_trial(runtime::Device& device, const WarmPlan& warm, compiler::TrialRequest::Timing timing,
                  std::optional<double> time_to_beat_us) {
  const double rough = warm.rough_us;
  // The host's clock also counts a launch and a wait.
  const bool hopeless = time_to_beat_us && rough > 2 * *time_to_beat_us + 30;
  const bool brief = timing != compiler::TrialRequest::Timing::ranking || hopeless;
  if (rough > (brief ? kLongRunUs / 3 : 100 * kLongRunUs) && !warm.plan.plan().launches.empty()) return rough;
  const double scale = device.info().is_cpu ? 8 : 1;
  const double batch_us = (brief ? 250 : 500) * scale;
  const int repeats = count_within(batch_us, rough, 1, brief ? 16 : 40);
  const int rounds =
      brief ? 2 : count_within(10 * kLongRunUs * scale, rough * repeats, 1, device.info().is_cpu ? 7 : 3);
  return typical(device.info(), stopwatch_of(device, warm, repeats)(rounds));
}

compiler::PairedTimes time_paired(runtime::Device& device, const WarmPlan& incumbent,
                                  const WarmPlan& candidate) {
  const double rough = std::max(incumbent.rough_us, candidate.rough_us);
  const double scale = device.info().is_cpu ? 5 : 1;
  const int repeats = count_within(1000 * scale, rough, 1, 50);
  const int rounds = count_within(30'000 * scale, rough * repeats, 5, 15);
  const std::array stopwatches{stopwatch_of(device, incumbent, repeats),
                               stopwatch_of(device, candidate, repeats)};
  std::array<std::vector<double>, 2> times;
  compiler::PairedTimes result;
  for (int set = 0; set < kMostSets; ++set) {
    for (int round = 0; round < rounds; ++round) {
      // Each goes first in turn, so that a drifting clock favours neither.
      for (const int side : {round % 2, 1 - round % 2})
        times.at(side).push_back(stopwatches.at(side)(1).front());
    }
    result = compare_paired_times(device.info(), times[0], times[1]);
    if (result.candidate_wins || result.candidate_us > (1 - kGainWorthWaitingFor) * result.incumbent_us)
      break;
  }
  return result;
}

compiler::PairedTimes compare_paired_times(const DeviceInfo& device, const std::vector<double>& incumbent_us,
                                           const std::vector<double>& candidate_us) {
  compiler::PairedTimes result{typical(device, incumbent_us), typical(device, candidate_us)};
  result.candidate_wins = result.candidate_us < result.incumbent_us &&
                          (gains_in_pairs(incumbent_us, candidate_us) ||
                           (device.is_cpu && has_fastest_runs(incumbent_us, candidate_us)));
  return result;
}

double run_timeout_seconds(const Workload& workload, const DeviceInfo& device,
                           std::optional<double> time_to_beat_us) {
  const double least = device.is_cpu ? 3 : 2;
  if (time_to_beat_us) return least + 100 * *time_to_beat_us / 1e6;
  // Rates that the plainest kernel beats on the slowest CPU. Some that call themselves GPUs are no faster.
  const auto megahertz = static_cast<double>(device.limits.units * device.limits.clock_mhz);
  const double speed = device.is_cpu ? 1 : std::clamp(megahertz / 2400, 1.0, 50.0);
  const Effort effort = effort_of(workload);
  const double plain = (effort.flops / 1e8 + effort.bytes / 2e7) / speed;
  const auto* custom = workload.custom();
  const bool unknown = custom != nullptr && effort.flops == 0;
  return (unknown ? 10 : least) + plain;
}

}  // namespace kernmill::worker
