#include "compiler/tune/search.hpp"

#include <algorithm>

#include "compiler/tune/outcomes.hpp"
#include "compiler/tune/pipeline.hpp"
#include "compiler/tune/sampling.hpp"

namespace kernmill::compiler {
namespace {

using Clock = Pipeline::Clock;
using Seconds = Search::Seconds;

constexpr size_t kMaxSeeds = 6;
constexpr size_t kMaxBenchmarks = 3;
/// Beyond this multiple of the fastest time, a quiet device's noise cannot explain the difference.
constexpr double kNoiseMargin = 1.1;
/// Other programs can, if they came or went between two trials.
constexpr double kDisturbedMargin = 2.5;
constexpr size_t kMaxBenchmarksIfDisturbed = 6;

/// Past its budget a search starts no build, and tries what is built already for a little longer.
constexpr double kOvertime = 1.15;
/// Where builds are slow compared with the budget, those under way are all that a search will get. So it
/// awaits them if it has tried nothing, and wastes none that is ready until it has tried a few.
constexpr double kHardLimit = 2.5;
constexpr int kFewTrials = 4;
/// A CPU's kernels are compiled to native code, which takes seconds whatever the budget.
constexpr Seconds kLeastHardLimitOnCpu{4};
/// A candidate that hangs or crashes must not use up the others' time, yet a space full of them must end.
constexpr int kMaxUnchargedTrials = 4;

/// The time that a search has used, less the intervals that are not charged to it.
class Stopwatch {
 public:
  Seconds elapsed() const { return Clock::now() - start_; }
  Clock::time_point when(Seconds elapsed) const {
    return start_ + std::chrono::duration_cast<Clock::duration>(elapsed);
  }
  void exclude_since(Clock::time_point then) { start_ += Clock::now() - then; }

 private:
  Clock::time_point start_ = Clock::now();
};

/// Ends a search at its budget, and turns it from exploring to refining half way.
class SearchBudget {
 public:
  SearchBudget(Pipeline& pipeline, Seconds budget, const Task& task)
      : pipeline_(pipeline),
        task_(task),
        budget_(budget),
        hard_limit_(std::max(budget * kHardLimit,
                             task.bench.device().is_cpu ? kLeastHardLimitOnCpu : Seconds::zero())) {}

  std::optional<Builds::Result> next() {
    if (watch_.elapsed() < budget_ / 2) {
      if (auto result = pipeline_.take(watch_.when(budget_ / 2))) return result;
    }
    pipeline_.start_refining();
    if (watch_.elapsed() < budget_) {
      if (auto result = pipeline_.take(watch_.when(budget_))) return result;
    }
    if (auto result = take_starved()) return result;
    pipeline_.wind_down();
    if (trials_ == 0) return pipeline_.take(watch_.when(hard_limit_));
    const Seconds limit = trials_ < kFewTrials ? hard_limit_ : budget_ * kOvertime;
    return watch_.elapsed() < limit ? pipeline_.take(Clock::now()) : std::nullopt;
  }

  void give_way() {
    const Clock::time_point before = Clock::now();
    if (task_.give_way) task_.give_way();
    watch_.exclude_since(before);
  }

  void account(TrialStatus status, Clock::time_point started) {
    ++trials_;
    const bool cost_a_worker = status == TrialStatus::timeout || status == TrialStatus::crashed;
    if (cost_a_worker && uncharged_trials_++ < kMaxUnchargedTrials) watch_.exclude_since(started);
  }

  Seconds left() const { return std::max(budget_ - watch_.elapsed(), Seconds::zero()); }

 private:
  /// Builds that get only spare time may get none within the budget. A plan should not count as tuned for
  /// that.
  std::optional<Builds::Result> take_starved() {
    constexpr auto kLookAgain = std::chrono::milliseconds(100);
    while (trials_ + late_failures_ < kFewTrials && task_.bench.takes_spare_time()) {
      const Clock::time_point deadline = Clock::now() + kLookAgain;
      std::optional<Builds::Result> result = pipeline_.take(deadline);
      if (result && std::holds_alternative<Trial>(*result)) ++late_failures_;
      if (result || Clock::now() < deadline) return result;
    }
    return std::nullopt;
  }

  Pipeline& pipeline_;
  const Task& task_;
  Seconds budget_;
  Seconds hard_limit_;
  Stopwatch watch_;
  int trials_ = 0;
  int late_failures_ = 0;
  int uncharged_trials_ = 0;
};

}  // namespace

Search::Search(const Task& task, const Part& part, Builds& builds)
    : task_(task), part_(part), builds_(builds), examiner_(task, part.workload, builds) {}

std::optional<double> Search::try_incumbent(const Built& incumbent) {
  const Examiner::Finding finding = examine(incumbent, true);
  if (examiner_.accepts(finding)) return finding.verdict.time_us;
  builds_.discard_borrowed(incumbent.source_digests);
  return std::nullopt;
}

std::vector<Config> Search::adapt(std::span<const Config> seeds) const {
  std::vector<Config> adapted;
  for (const Config& seed : seeds) {
    if (adapted.size() == kMaxSeeds) break;
    const std::vector<Config> variants = part_.space->adaptations(part_.extract(seed));
    // That another shape's winner does not suit this one is no failure worth a trial.
    const auto best = std::ranges::find_if(variants, [this](const Config& config) {
      return std::holds_alternative<Candidate>(part_.space->lower(config));
    });
    if (best != variants.end() && std::ranges::count(adapted, *best) == 0) adapted.push_back(*best);
  }
  return adapted;
}

Seconds Search::run(std::span<const Config> seeds, Seconds budget) {
  Frontier frontier(*part_.space, adapt(seeds));
  for (const Measured& incumbent : measured_) {
    const Config& config = incumbent.built.runnable.plan.config;
    frontier.exclude(config);
    frontier.record(config, incumbent.time_us());
    if (const auto threads = thread_limit_of(config)) frontier.narrow(*threads);
  }

  Pipeline pipeline(task_, part_, builds_, std::move(frontier));
  SearchBudget search_budget(pipeline, budget, task_);
  while (const std::optional<Builds::Result> result = search_budget.next()) {
    check_stop(task_);
    if (const auto* failure = std::get_if<Trial>(&*result)) {
      report_trial(*failure);
      continue;
    }
    search_budget.give_way();
    const Clock::time_point started = Clock::now();
    const auto& built = std::get<Built>(*result);
    const Examiner::Finding finding = examine(built, false);
    const Verdict& verdict = finding.verdict;
    search_budget.account(verdict.status, started);
    if (examiner_.accepts(finding)) pipeline.record(built.runnable.plan.config, verdict.time_us);
    if (verdict.kernel_threads > 0) pipeline.narrow(verdict.kernel_threads);
  }
  check_stop(task_);
  return search_budget.left();
}

Examiner::Finding Search::examine(const Built& built, bool is_incumbent) {
  const Plan& plan = built.runnable.plan;
  Examiner::Finding finding;
  try {
    finding = examine_against_baseline(built);
  } catch (const Error& error) {
    // Where a plan with less scratch had room, this one's scratch is at fault, and the search goes on.
    const bool no_room = error.code() == ErrorCode::device_busy || error.code() == ErrorCode::too_large;
    const auto needs_less_scratch = [&](const Measured& other) {
      return other.built.runnable.plan.scratch_bytes() < plan.scratch_bytes();
    };
    if (!no_room || std::ranges::none_of(measured_, needs_less_scratch)) throw;
    finding.verdict = {.status = TrialStatus::rejected, .message = error.what()};
  }
  if (finding.verdict.status == TrialStatus::ok) measured_.push_back({built, finding, is_incumbent});
  if (examiner_.accepts(finding)) best_us_ = ranking().front()->time_us();
  report_trial(examiner_.trial_of(plan.config, finding));
  return finding;
}

/// Samples may miss an element that is wrong, but a plan that is right there shows it. The plans that agreed
/// with a wrong baseline are as wrong, so each becomes the baseline in turn.
Examiner::Finding Search::examine_against_baseline(const Built& built) {
  while (true) {
    const Built* baseline = measured_.empty() ? nullptr : &measured_.front().built;
    Examiner::Finding finding = examiner_.examine(built, TrialRequest::Timing::ranking, best_us_,
                                                  baseline != nullptr ? &baseline->runnable : nullptr);
    if (baseline == nullptr || finding.verdict.oracle_error.empty()) return finding;
    report_trial({.config = baseline->runnable.plan.config,
                  .status = TrialStatus::wrong_result,
                  .message = finding.verdict.oracle_error});
    measured_.erase(measured_.begin());
    best_us_ = measured_.empty() ? std::nullopt : std::optional(ranking().front()->time_us());
  }
}

void Search::report_trial(Trial trial) {
  trial.config = part_.prefixed(trial.config);
  report(task_, trial);
  if (trial.status != TrialStatus::ok) failures_.push_back(std::move(trial));
}

std::vector<const Search::Measured*> Search::ranking() const {
  std::vector<const Measured*> ranked;
  for (const Measured& measured : measured_) {
    if (examiner_.accepts(measured.finding)) ranked.push_back(&measured);
  }
  std::ranges::stable_sort(ranked, {}, &Measured::time_us);
  return ranked;
}

Search::Winner Search::finish() {
  const std::vector<const Measured*> ranked = ranking();
  if (ranked.empty()) give_up(failures_);
  const auto incumbent = std::ranges::find_if(ranked, &Measured::is_incumbent);
  if (incumbent != ranked.end()) return benchmark_fastest(**incumbent, ranked);
  Winner winner{.built = ranked.front()->built};
  winner.built.runnable.plan.time_us = ranked.front()->time_us();
  return winner;
}

Search::Winner Search::benchmark_fastest(const Measured& incumbent,
                                         const std::vector<const Measured*>& ranked) const {
  Winner winner{.built = incumbent.built, .is_incumbent = true};
  winner.built.runnable.plan.time_us = incumbent.time_us();
  // How much slower a plan was in its trial than in a paired benchmark: the ranking may be off by as much.
  double disturbance = 1;
  size_t benchmarks = 0;
  for (const Measured* candidate : ranked) {
    if (candidate == &incumbent) continue;
    const double margin = benchmarks == 0 ? kDisturbedMargin : kNoiseMargin * disturbance;
    const size_t most = disturbance > kNoiseMargin ? kMaxBenchmarksIfDisturbed : kMaxBenchmarks;
    if (benchmarks++ == most || candidate->time_us() > margin * ranked.front()->time_us()) break;
    if (task_.give_way) task_.give_way();
    check_stop(task_);
    const PairedTimes paired =
        benchmark_at_largest(task_, part_.workload, incumbent.built.runnable, candidate->built.runnable);
    disturbance = std::max(
        {disturbance, incumbent.time_us() / paired.incumbent_us, candidate->time_us() / paired.candidate_us});
    // Each benchmark has conditions of its own, so candidates are compared by their ratio to the incumbent.
    if (paired.candidate_wins && paired.incumbent_us > winner.speedup * paired.candidate_us) {
      winner = {.built = candidate->built, .speedup = paired.incumbent_us / paired.candidate_us};
      winner.built.runnable.plan.time_us = std::min(paired.candidate_us, candidate->time_us());
    } else if (winner.is_incumbent) {
      double& time_us = winner.built.runnable.plan.time_us;
      time_us = std::min(time_us, paired.incumbent_us);
    }
  }
  return winner;
}

}  // namespace kernmill::compiler
