// How the Tuner improves a stitched plan: by its regions' entries.

#include <algorithm>
#include <chrono>
#include <functional>
#include <map>
#include <numeric>
#include <span>
#include <utility>

#include "compiler/graph/cold_inputs.hpp"
#include "compiler/graph/partition.hpp"
#include "compiler/graph/stitch.hpp"
#include "daemon/compile/first_plan.hpp"
#include "daemon/compile/recheck.hpp"
#include "daemon/lending/lender_pool.hpp"
#include "daemon/tuning/budget.hpp"
#include "daemon/tuning/tuner.hpp"
#include "log/log.hpp"

namespace kernmill::daemon {
namespace {

using Seconds = std::chrono::duration<double>;
using Time = std::chrono::steady_clock;

/// Each new plan sends every runner to fetch and load it, so a long tune publishes only after each round: a
/// quarter of its budget, or this long if that is longer.
constexpr Seconds kShortestRound{10};
constexpr int kRounds = 4;
constexpr double kShareForTiming = 0.2;
/// A region that has been tuned is less likely to gain from a tune that is ordered than one that has not.
constexpr double kWeightOnceTuned = 0.25;

bool is_reduced(const Plan& plan) { return plan.validation.coverage == Validation::Coverage::reduced; }

/// Whether a region's plan is worth a new plan of its graph. It is a strict order, so two machines never
/// replace each other's graph by turns.
bool is_better(const Plan& plan, const Plan& held) {
  if (is_reduced(plan) != is_reduced(held)) return is_reduced(held) && (plan.tuned || !held.tuned);
  return plan.tuned && !has_same_code(plan, held) && (!held.tuned || plan.time_us < held.time_us);
}

/// A stitched plan's regions, by their workloads' text.
std::map<std::string, Artifact> regions_by_text(const Artifact& stitched) {
  std::map<std::string, Artifact> regions;
  for (Artifact& region : compiler::graph::regions_of(stitched)) {
    std::string text = region.plan.workload;
    regions.emplace(std::move(text), std::move(region));
  }
  return regions;
}

bool has_same_regions(const Plan& one, const Plan& other) {
  return std::ranges::equal(one.regions, other.regions, has_same_code);
}

}  // namespace

/// One job. The graph is partitioned anew, since its plan may be another compiler's.
class Tuner::GraphTune {
 public:
  GraphTune(Tuner& tuner, const cache::Job& job, CachedPtr old, const DeviceInfo& device,
            const JobControl& control)
      : tuner_(tuner),
        catalog_(tuner.catalog_),
        job_(job),
        control_(control),
        old_(std::move(old)),
        target_(target_of(old_->entry, device)),
        partition_(compiler::graph::partition(target_.workload, device, target_.constraints)),
        cold_inputs_(compiler::graph::cold_inputs(partition_)) {}

  Result run() {
    gather();
    const Seconds budget = remaining_budget(job_);
    Seconds spent = target_.device.is_cpu ? time_again(budget * kShareForTiming) : Seconds(0);
    const std::vector<size_t> order = regions_to_tune();
    std::vector<double> weights(order.size());
    std::ranges::transform(order, weights.begin(), [this](size_t index) { return weight_of(index); });

    const Seconds round = std::max(budget / kRounds, kShortestRound);
    Seconds published_at{0};
    for (size_t turn = 0; turn < order.size(); ++turn) {
      const double left_s = std::max((budget - spent).count(), 0.0);
      if (turn > 0 && left_s < kShortestSearchSeconds / 2) break;
      if (spent >= published_at + round) {
        publish(/*is_final=*/false);
        published_at = spent;
      }
      spent += tune_region(order[turn], first_share(std::span(weights).subspan(turn), left_s));
    }
    const CachedPtr cached = publish(/*is_final=*/true);
    const double time_us = total([](const Region&) { return 1.0; });
    const double before_us = total([](const Region& region) { return region.speedup; });
    return {cached, !has_same_regions(cached->entry.plan, old_->entry.plan),
            time_us > 0 ? before_us / time_us : 1};
  }

 private:
  struct Region {
    CachedPtr cached;
    int64_t calls = 0;
    double speedup = 1;  ///< Over what the graph had when the job began.
  };

  /// Brings each region's best entry into `regions_` and `artifacts_`.
  void gather() {
    // What has yet to pass the gates here must not get in by this way.
    if (old_->state.unchecked && !is_lent(target_.device)) {
      tuner_.checker_.check(*old_, target_.device, control_);
      if (!catalog_.find(job_.key)) throw Error(ErrorCode::not_found, "the job's entry is gone");
    }
    catalog_.admit_regions(old_->entry, target_.device);
    std::map<std::string_view, const Plan*> held;
    for (const Plan& region : old_->entry.plan.regions) held.emplace(region.workload, &region);
    for (const Workload& workload : partition_.regions) {
      Region& region = regions_.emplace_back();
      in_region(workload, [&] { region.cached = entry_for(workload); });
      const Plan& plan = artifacts_.emplace_back(tuner_.artifact_of(region.cached->entry)).plan;
      const auto was = held.find(workload.text());
      if (was != held.end() && !has_same_code(plan, *was->second) && plan.time_us > 0)
        region.speedup = std::max(was->second->time_us / plan.time_us, 1.0);
    }
    for (const auto& call : partition_.calls) regions_[call.region].calls += call.once ? 0 : 1;
  }

  CachedPtr entry_for(const Workload& workload) {
    const Target target = make_target(workload, target_.device, partition_.region_constraints);
    if (control_.stop.stop_requested()) throw Error(ErrorCode::cancelled, "the tune was stopped");
    CachedPtr cached = catalog_.find_as_good(target);
    if (cached && cached->state.unchecked && !is_lent(target.device)) {
      tuner_.checker_.check(*cached, target.device, control_);
      cached = catalog_.find_as_good(target);
    }
    if (!cached) return make_entry(target, nullptr);
    // The budget may never reach it, and older code may have a fault that has since been fixed.
    return is_outdated(cached->entry) ? make_entry(target_of(cached->entry, target.device), cached) : cached;
  }

  /// Whether this compiler would no longer make the entry's code of its configuration.
  bool is_outdated(const Entry& entry) const {
    const CompileService& compile_service = tuner_.compile_service_;
    return !entry.pinned && entry.provenance.revision != compile_service.revision() &&
           !std::ranges::equal(compile_service.sources(target_of(entry, target_.device), entry.plan.config),
                               entry.source_digests, {}, &Source::digest);
  }

  CachedPtr make_entry(const Target& target, const CachedPtr& outdated) {
    std::vector<Artifact> neighbours;
    if (outdated) neighbours.push_back(tuner_.artifact_of(outdated->entry));
    FirstPlan first = make_first_plan(catalog_, tuner_.compile_service_, target, {.stop = control_.stop},
                                      std::move(neighbours))
                          .value();
    CachedPtr cached = catalog_.admit({.target = target,
                                       .artifact = first.answer.artifact,
                                       .trials = std::move(first.trials),
                                       .replaces = outdated ? outdated->plan_id : "",
                                       .improved = true});
    if (!cached) throw Error(ErrorCode::unavailable, "its entry changed while it was being made");
    return cached;
  }

  /// A CPU times first answers while it builds the other regions, so some seem many times slower than they
  /// are. They would draw the budget. Returns the time that it took.
  Seconds time_again(Seconds limit) {
    Seconds spent{0};
    for (const size_t index : regions_to_tune()) {
      if (spent >= limit) break;
      const Entry& entry = regions_[index].cached->entry;
      if (entry.plan.tuned) continue;
      if (control_.give_way) control_.give_way();
      const Time::time_point start = Time::now();
      in_region(partition_.regions[index], [&] {
        const compiler::Verdict verdict = tuner_.compile_service_.revalidate(
            target_of(entry, target_.device), artifacts_[index], {.stop = control_.stop});
        if (proves_bad(verdict.status)) {
          catalog_.discard(entry.key);
          throw Error(ErrorCode::unavailable, verdict.message);
        }
        double& time_us = artifacts_[index].plan.time_us;
        if (verdict.status == TrialStatus::ok) time_us = std::min(time_us, verdict.time_us);
      });
      spent += Time::now() - start;
    }
    return spent;
  }

  /// The heaviest first.
  std::vector<size_t> regions_to_tune() const {
    std::vector<size_t> order(regions_.size());
    std::iota(order.begin(), order.end(), 0);
    std::erase_if(order, [this](size_t index) {
      const Entry& entry = regions_[index].cached->entry;
      return job_.ordered ? entry.pinned : !catalog_.needs_tuning(entry);
    });
    std::ranges::stable_sort(order, std::greater(), [this](size_t index) { return weight_of(index); });
    return order;
  }

  double time_of(size_t index) const {
    return static_cast<double>(regions_[index].calls) * artifacts_[index].plan.time_us;
  }

  double weight_of(size_t index) const {
    return time_of(index) * (catalog_.needs_tuning(regions_[index].cached->entry) ? 1 : kWeightOnceTuned);
  }

  double total(double (*factor)(const Region&)) const {
    double sum = 0;
    for (size_t i = 0; i < regions_.size(); ++i) sum += time_of(i) * factor(regions_[i]);
    return sum;
  }

  /// Returns the time that it took, less its pauses.
  Seconds tune_region(size_t index, double budget_s) {
    Region& region = regions_[index];
    const double others_us = total([](const Region&) { return 1.0; }) - time_of(index);
    Seconds paused{0};
    JobControl control = control_;
    control.cold_inputs = cold_inputs_[index];
    control.give_way = [&] {
      const Time::time_point before = Time::now();
      if (control_.give_way) control_.give_way();
      paused += Time::now() - before;
    };
    // The job shows what the whole graph would take with each configuration.
    control.on_trial = [&](Trial trial) {
      trial.config["region"] = static_cast<int64_t>(index);
      if (trial.time_us) trial.time_us = others_us + static_cast<double>(region.calls) * *trial.time_us;
      control_.on_trial(trial);
    };
    const Time::time_point start = Time::now();
    in_region(partition_.regions[index], [&] {
      const cache::Job own{.key = region.cached->entry.key, .ordered = job_.ordered, .budget_s = budget_s};
      const Result result = tuner_.tune(own, target_.device, {}, control);
      artifacts_[index] = tuner_.artifact_of(result.cached->entry);
      region.cached = result.cached;
      region.speedup *= result.speedup;
    });
    return Time::now() - start - paused;
  }

  /// A graph counts as tuned once a job has spent its budget, though its lightest regions may not be.
  CachedPtr publish(bool is_final) {
    if (control_.stop.stop_requested()) throw Error(ErrorCode::cancelled, "the tune was stopped");
    Artifact stitched = compiler::graph::stitch(partition_, artifacts_);
    CachedPtr present = catalog_.find(job_.key);
    if (!present) throw Error(ErrorCode::not_found, "the job's entry is gone");
    const Entry& entry = present->entry;
    const bool is_teammates = present->plan_id != old_->plan_id && present->state.received;
    if (entry.pinned || (is_teammates && !job_.ordered && !catalog_.needs_tuning(entry))) return present;
    const bool improved = !has_same_regions(stitched.plan, entry.plan);
    if (!improved && !is_final) return present;
    // The same launches under a new id would only send every runner to fetch them.
    if (!improved && entry.plan.tuned && !catalog_.needs_tuning(entry)) return present;
    stitched.plan.tuned = is_final || entry.plan.tuned;
    CachedPtr cached = catalog_.admit({.target = target_,
                                       .artifact = stitched,
                                       .replaces = present->plan_id,
                                       .improved = improved,
                                       .revision = is_final ? "" : entry.provenance.revision});
    if (!cached) throw Error(ErrorCode::unavailable, "the entry changed while it was being tuned");
    return cached;
  }

  static void in_region(const Workload& region, const std::function<void()>& work) {
    try {
      work();
    } catch (const Error& error) {
      // A region that has gone is made again by the job's next attempt.
      const bool has_gone = error.code() == ErrorCode::not_found;
      throw region_failure(has_gone ? Error(ErrorCode::unavailable, error.what()) : error, region);
    }
  }

  Tuner& tuner_;
  Catalog& catalog_;
  const cache::Job& job_;
  const JobControl& control_;
  const CachedPtr old_;
  const Target target_;
  const compiler::graph::Partition partition_;
  // These are in the partition's order.
  const std::vector<compiler::ColdInputs> cold_inputs_;
  std::vector<Region> regions_;
  std::vector<Artifact> artifacts_;
};

Tuner::Result Tuner::tune_graph(const cache::Job& job, const CachedPtr& old, const DeviceInfo& device,
                                const JobControl& control) {
  return GraphTune(*this, job, old, device, control).run();
}

void Tuner::take_up_regions(const Cached& graph, const DeviceInfo& device) {
  const Entry& entry = graph.entry;
  if (entry.pinned || graph.state.unchecked) return;
  std::map<std::string_view, const Plan*> best;
  for (const Plan& region : entry.plan.regions) best.emplace(region.workload, &region);
  const std::vector<CachedPtr> candidates = catalog_.regions_of(entry);
  std::map<std::string_view, const Entry*> better;
  for (const CachedPtr& candidate : candidates) {
    const Plan& plan = candidate->entry.plan;
    const auto held = best.find(plan.workload);
    if (held == best.end() || !plan.satisfies(entry.constraints)) continue;
    candidate->last_use->touch();
    // Another compiler's plan may be what the graph's tune has just replaced.
    if (plan.tuned && catalog_.needs_tuning(candidate->entry)) continue;
    if (candidate->state.unchecked || !is_better(plan, *held->second)) continue;
    held->second = &plan;
    better[held->first] = &candidate->entry;
  }
  if (better.empty()) return;

  const Target target = target_of(entry, device);
  const auto partition = compiler::graph::partition(target.workload, device, target.constraints);
  const std::map<std::string, Artifact> held = regions_by_text(artifact_of(entry));
  std::vector<Artifact> regions;
  for (const Workload& workload : partition.regions) {
    // Another compiler has partitioned it, and its tune will do so anew.
    if (!held.contains(workload.text())) return;
    const auto found = better.find(workload.text());
    regions.push_back(found != better.end() ? artifact_of(*found->second) : held.at(workload.text()));
  }
  Artifact stitched = compiler::graph::stitch(partition, regions);
  stitched.plan.tuned = stitched.plan.tuned || entry.plan.tuned;
  if (catalog_.admit({.target = target,
                      .artifact = stitched,
                      .replaces = graph.plan_id,
                      .improved = !has_same_regions(stitched.plan, entry.plan),
                      .revision = entry.provenance.revision})) {
    log::info("{} on {} has taken up better plans for {} of its regions", label_of(target.workload),
              device.id, better.size());
  }
}

}  // namespace kernmill::daemon
