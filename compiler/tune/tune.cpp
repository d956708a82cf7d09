#include <algorithm>
#include <deque>
#include <numeric>

#include "compiler/compiler.hpp"
#include "compiler/tune/outcomes.hpp"
#include "compiler/tune/search.hpp"

namespace kernmill::compiler {
namespace {

using Seconds = Search::Seconds;

/// Keeps every deadline far inside the clock's range.
constexpr Seconds kLongestBudget = std::chrono::hours(24 * 365);
/// Even a part that is quick beside the others gets this share of their weight.
constexpr double kLeastShare = 0.2;

/// The incumbent's launches for one part. Empty if its configuration no longer lowers to the same code.
std::optional<Built> incumbent_of(const Task& task, const Part& part, const Config& whole, Builds& builds) {
  const Lowered lowered = part.space->lower(part.extract(whole));
  const auto* candidate = std::get_if<Candidate>(&lowered);
  if (candidate == nullptr || !builds.all_borrowed(source_digests(*candidate))) return std::nullopt;
  return std::get<Built>(builds.make(part.workload, *candidate, Builds::Pace::one_at_a_time, task.stop));
}

/// Whether this compiler would still make the same code of the plan's configuration.
bool is_current(const Parts& parts, const Artifact& artifact) {
  const Lowered lowered = parts.lower(artifact.plan.config);
  const auto* candidate = std::get_if<Candidate>(&lowered);
  return candidate != nullptr && source_digests(*candidate) == artifact.source_digests;
}

/// Searches each part for a share of the budget in proportion to its time, and joins their winners. Empty if
/// each part keeps its incumbent, or if they cannot be joined.
std::optional<Built> search_parts(const Task& task, const Parts& parts, Builds& builds,
                                  const Config& incumbent, std::span<const Config> seeds, Seconds budget) {
  std::deque<Search> searches;
  std::vector<double> weights;
  for (size_t i = 0; i < parts.size(); ++i) {
    Search& search = searches.emplace_back(task, parts[i], builds);
    const std::optional<Built> own = incumbent_of(task, parts[i], incumbent, builds);
    weights.push_back(own ? search.try_incumbent(*own).value_or(0) : 0);
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight = total > 0 ? std::max(weight / total, kLeastShare) : 1;

  Config best;
  bool has_changed = false;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Seconds share = budget * weights[i] / std::accumulate(weights.begin() + i, weights.end(), 0.0);
    budget -= share - searches[i].run(seeds, share);
    const Search::Winner winner = searches[i].finish();
    best.merge(parts[i].prefixed(winner.built.runnable.plan.config));
    has_changed = has_changed || !winner.is_incumbent;
  }
  if (!has_changed) return std::nullopt;
  const Lowered whole = parts.lower(best);
  if (const auto* refusal = std::get_if<Refusal>(&whole)) {
    report(task, rejection(best, *refusal));
    return std::nullopt;
  }
  return std::get<Built>(
      builds.make(task.workload, std::get<Candidate>(whole), Builds::Pace::all_at_once, task.stop));
}

Tuned conclude(const Task& task, Search& search, const Plan& incumbent) {
  const Search::Winner winner = search.finish();
  Tuned tuned{winner.built.artifact(), !winner.is_incumbent, winner.speedup};
  Plan& plan = tuned.artifact.plan;
  // Noise only ever adds time, so of two measurements of one plan the lower is the better.
  if (winner.is_incumbent && incumbent.validation.coverage != Validation::Coverage::reduced &&
      incumbent.time_us > 0) {
    plan.time_us = std::min(plan.time_us, incumbent.time_us);
  }
  plan.tuned = true;
  plan.validation = {whole_coverage(task.workload), search.against()};
  return tuned;
}

Tuned search_from(const Task& task, const Parts& parts, const Artifact& incumbent,
                  std::span<const Config> seeds, Seconds budget) {
  Builds builds(task.bench);
  builds.borrow(incumbent);
  // If the incumbent's binaries fail here, its configuration is still the likeliest of all.
  std::vector<Config> all_seeds{incumbent.plan.config};
  all_seeds.insert(all_seeds.end(), seeds.begin(), seeds.end());

  const Part joined{.workload = task.workload};
  Search search(task, parts.size() == 1 ? parts[0] : joined, builds);
  search.try_incumbent(Built::of(incumbent));
  if (parts.size() == 1) {
    search.run(all_seeds, budget);
  } else if (const auto candidate =
                 search_parts(task, parts, builds, incumbent.plan.config, all_seeds, budget)) {
    search.try_candidate(*candidate);
  }
  return conclude(task, search, incumbent.plan);
}

/// Older code may owe its speed to a fault that has since been fixed, so it does not compete.
Tuned search_afresh(const Task& task, const Parts& parts, const Artifact& outdated,
                    std::span<const Config> seeds, Seconds budget) {
  try {
    Tuned tuned =
        search_from(task, parts, first_answer(task, std::span(&outdated, 1)).artifact, seeds, budget);
    tuned.improved = true;
    tuned.speedup = 1;
    return tuned;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::no_working_config) throw;
    // The first trial of the incumbent's configuration must be of its own binaries, and these were of others.
    const Verdict own = revalidate(task, outdated);
    std::vector<Trial> trials{{.config = outdated.plan.config, .status = own.status, .message = own.message}};
    trials.insert(trials.end(), error.trials().begin(), error.trials().end());
    throw Error(error.code(), error.what(), error.pointer(), std::move(trials));
  }
}

}  // namespace

Tuned tune(const Task& task, const Artifact& incumbent, std::span<const Config> seeds, Seconds budget) {
  if (incumbent.plan.launches.empty()) {
    Tuned tuned{.artifact = incumbent};
    tuned.artifact.plan.tuned = true;
    return tuned;
  }
  budget = std::clamp(budget, Seconds::zero(), kLongestBudget);
  const Parts parts(task.workload, task.bench.device(), task.constraints, task.spaces);
  if (is_current(parts, incumbent)) return search_from(task, parts, incumbent, seeds, budget);
  return search_afresh(task, parts, incumbent, seeds, budget);
}

}  // namespace kernmill::compiler
