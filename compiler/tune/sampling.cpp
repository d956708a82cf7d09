#include "compiler/tune/sampling.hpp"

#include <algorithm>
#include <bit>
#include <optional>
#include <random>
#include <string>
#include <utility>

#include <fmt/core.h>

#include "compiler/tune/outcomes.hpp"

namespace kernmill::compiler {
namespace {

constexpr int kRandomSamples = 2;

/// The nearest value of the range that is not above `value`, or else its least.
int64_t floor_within(const Range& range, int64_t value) {
  return std::clamp(value - value % range.multiple_of, range.min, range.max);
}

/// Tiles are powers of two, so this value below the range's end fills whole ones of the most widths.
int64_t roundest(const Range& range) {
  for (auto tile = static_cast<int64_t>(std::bit_floor<uint64_t>(range.max));; tile /= 2) {
    if (const int64_t value = (range.max - 1) / tile * tile; value >= range.min || tile == 1) return value;
  }
}

/// The least value of one size that needs the same grids as its largest. It starts the plan's last tile.
int64_t start_of_last_tile(const Plan& plan, const std::string& name) {
  Config sizes = largest_sizes(plan.ranges);
  const auto has_full_grids = [&](int64_t value) {
    sizes[name] = value;
    return std::ranges::equal(plan.launches_at(sizes), plan.launches, {}, &Launch::grid, &Launch::grid);
  };
  const Range& range = plan.ranges.at(name);
  int64_t low = range.min / range.multiple_of;
  int64_t high = range.max / range.multiple_of;
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (has_full_grids(middle * range.multiple_of)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return high * range.multiple_of;
}

Runnable at(const Runnable& runnable, const Config& sizes) {
  return {runnable.plan.at(sizes), runnable.binaries};
}

/// Parsing tries only the ends of a workload's ranges, so one that is wrong between them shows here.
Workload at(const Workload& workload, const Config& sizes) {
  try {
    return workload.at(sizes);
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("with {}: {}", to_string(sizes), error.what()), "/workload/ranges");
  }
}

Verdict trial_at(const Task& task, const TrialRequest& request, const Config& sizes,
                 TrialRequest::Timing timing) {
  check_stop(task);
  const Workload workload = at(request.workload, sizes);
  const Runnable candidate = at(request.candidate, sizes);
  const auto oracle = request.oracle != nullptr ? std::optional(at(*request.oracle, sizes)) : std::nullopt;
  Verdict verdict = task.bench.trial({.workload = workload,
                                      .candidate = candidate,
                                      .oracle = oracle ? &*oracle : nullptr,
                                      .timing = timing,
                                      .time_to_beat_us = request.time_to_beat_us,
                                      .passed_before = request.passed_before},
                                     task.stop);
  for (std::string* text : {&verdict.message, &verdict.oracle_error}) {
    if (!text->empty()) *text = fmt::format("with {}: {}", to_string(sizes), *text);
  }
  return verdict;
}

Verdict trial_at_each(const Task& task, const TrialRequest& request, const std::vector<Config>& samples) {
  using enum TrialRequest::Timing;
  Verdict whole = trial_at(task, request, samples.front(), request.timing);
  for (size_t i = 1; i < samples.size() && whole.status == TrialStatus::ok; ++i) {
    Verdict verdict = trial_at(task, request, samples[i], request.timing == recheck ? recheck : quick);
    if (whole.oracle_error.empty()) whole.oracle_error = verdict.oracle_error;
    whole.conclusive = whole.conclusive || verdict.conclusive;
    if (verdict.status == TrialStatus::ok) continue;
    verdict.oracle_error = whole.oracle_error;
    return verdict;
  }
  return whole;
}

}  // namespace

std::vector<Config> sample_sizes(const Workload& workload, const Plan& plan) {
  const Ranges& ranges = workload.ranges();
  std::vector<Config> samples{largest_sizes(ranges)};
  const auto add = [&](const auto& pick) {
    Config sizes;
    for (const auto& [name, range] : ranges) sizes[name] = floor_within(range, pick(name, range));
    if (std::ranges::count(samples, sizes) == 0) samples.push_back(std::move(sizes));
  };
  add([](const std::string&, const Range& range) { return range.min; });
  // With unequal values, a kernel that takes one size for another shows.
  for (const auto& least : ranges)
    add([&](const std::string& name, const Range& range) {
      return name == least.first ? range.min : range.max;
    });
  for (const int64_t step : {-1, 0, 1})
    add([&](const std::string&, const Range& range) { return roundest(range) + step * range.multiple_of; });
  for (const int64_t step : {-1, 0})
    add([&](const std::string& name, const Range&) { return start_of_last_tile(plan, name) + step; });

  std::seed_seq seed(workload.key().begin(), workload.key().end());
  std::mt19937_64 random(seed);
  for (int i = 0; i < kRandomSamples; ++i) {
    add([&](const std::string&, const Range& range) {
      return range.min + static_cast<int64_t>(random() % static_cast<uint64_t>(range.max - range.min + 1));
    });
  }
  return samples;
}

Verdict sampled_trial(const Task& task, const TrialRequest& request) {
  const Plan& plan = request.candidate.plan;
  if (plan.ranges != request.workload.ranges())
    return {.status = TrialStatus::rejected, .message = "the plan's ranges are not those of its workload"};
  if (plan.ranges.empty()) return task.bench.trial(request, task.stop);
  try {
    return trial_at_each(task, request, sample_sizes(request.workload, plan));
  } catch (const Error& error) {
    // One of the plan's formulas gives a number that cannot be launched.
    if (error.code() != ErrorCode::invalid_request) throw;
    return {.status = TrialStatus::rejected, .message = error.what()};
  }
}

PairedTimes benchmark_at_largest(const Task& task, const Workload& workload, const Runnable& incumbent,
                                 const Runnable& candidate) {
  const Config sizes = largest_sizes(workload.ranges());
  return task.bench.paired_benchmark(workload.at(sizes), at(incumbent, sizes), at(candidate, sizes),
                                     task.stop);
}

}  // namespace kernmill::compiler
