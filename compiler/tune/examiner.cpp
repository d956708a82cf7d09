#include "compiler/tune/examiner.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "compiler/tune/outcomes.hpp"
#include "compiler/tune/proposals.hpp"
#include "compiler/tune/sampling.hpp"

namespace kernmill::compiler {
namespace {

/// A kernel with a race gives every plan a group of its own, and each group costs a trial of each newcomer.
constexpr size_t kMaxGroups = 4;
constexpr size_t kMaxReferenceBuilds = 3;

/// The reference runs alone first, so that no candidate takes the blame for its crash.
Runnable build_reference(const Task& task, const Workload& reference, Builds& builds) {
  const std::unique_ptr<Space> space = task.spaces(reference, task.bench.device(), {});
  std::optional<Trial> failure;
  size_t attempts = 0;
  Proposals proposals(*space);
  while (const std::optional<Config> next = proposals.next()) {
    const Config& config = *next;
    const Lowered lowered = space->lower(config);
    if (const auto* refusal = std::get_if<Refusal>(&lowered)) {
      if (!failure) failure = rejection(config, *refusal);
      continue;
    }
    const Builds::Result made =
        builds.make(reference, std::get<Candidate>(lowered), Builds::Pace::all_at_once, task.stop);
    if (const auto* built = std::get_if<Built>(&made)) {
      const Verdict verdict = task.bench.trial(
          {.workload = reference, .candidate = built->runnable, .timing = TrialRequest::Timing::quick},
          task.stop);
      if (verdict.status == TrialStatus::ok) return built->runnable;
      failure = {.config = config, .status = verdict.status, .message = verdict.message};
      if (verdict.kernel_threads > 0) proposals.narrow(verdict.kernel_threads);
    } else {
      failure = std::get<Trial>(made);
    }
    if (++attempts == kMaxReferenceBuilds) break;
  }
  const Trial& last = failure.value();
  throw Error(
      ErrorCode::invalid_workload,
      fmt::format("the reference kernel does not work ({}): {}", to_string(last.status), last.message),
      "/workload/reference", {last});
}

}  // namespace

Examiner::Examiner(const Task& task, const Workload& workload, Builds& builds)
    : task_(task), workload_(workload) {
  const auto* custom = workload.custom();
  if (custom == nullptr) return;
  if (!custom->reference) {
    takes_votes_ = true;
  } else if (is_custom(*custom->reference) && !has_empty_result(workload)) {
    reference_ = build_reference(task, *custom->reference, builds);
  }
}

Examiner::Finding Examiner::examine(const Built& candidate, TrialRequest::Timing timing,
                                    std::optional<double> time_to_beat_us, const Runnable* baseline) {
  check_stop(task_);
  if (candidate.runnable.plan.launches.empty() && has_empty_result(workload_)) return {};
  TrialRequest request{.workload = workload_,
                       .candidate = candidate.runnable,
                       .timing = timing,
                       .time_to_beat_us = time_to_beat_us,
                       .passed_before = candidate.passed_before};
  if (!takes_votes_) request.oracle = reference_ ? &*reference_ : baseline;
  if (!groups_.empty()) request.oracle = &groups_[leader_].representative;
  Finding finding{sampled_trial(task_, request), leader_};
  if (finding.verdict.status == TrialStatus::ok) conclusive_ = finding.verdict.conclusive;
  if (!takes_votes_) return finding;

  if (finding.verdict.status == TrialStatus::wrong_result && !groups_.empty())
    return find_group(request, finding.verdict);
  if (finding.verdict.status != TrialStatus::ok) return finding;
  if (groups_.empty()) {
    groups_.push_back({.representative = candidate.runnable});
  } else {
    count_vote(leader_);
  }
  return finding;
}

Examiner::Finding Examiner::find_group(TrialRequest request, Verdict mismatch) {
  const auto passes = [&](const Runnable* oracle) {
    request.oracle = oracle;
    const Verdict verdict = task_.bench.trial(request, task_.stop);
    mismatch.time_us = verdict.time_us;
    return verdict.status == TrialStatus::ok;
  };
  mismatch.message = fmt::format("differs from {}, and there is no reference to say which is right: {}",
                                 to_string(groups_[leader_].representative.plan.config), mismatch.message);
  for (size_t group = 0; group < groups_.size(); ++group) {
    if (group == leader_ || !passes(&groups_[group].representative)) continue;
    count_vote(group);
    return {{.time_us = mismatch.time_us, .message = mismatch.message}, group};
  }
  // With no oracle a trial still finds outputs left unwritten and writes out of bounds.
  if (groups_.size() == kMaxGroups || !passes(nullptr)) return {mismatch};
  groups_.push_back({.representative = request.candidate});
  return {{.time_us = mismatch.time_us, .message = mismatch.message}, groups_.size() - 1};
}

void Examiner::count_vote(size_t group) {
  if (++groups_[group].members > groups_[leader_].members) leader_ = group;
}

bool Examiner::accepts(const Finding& finding) const {
  return finding.verdict.status == TrialStatus::ok && finding.group == leader_;
}

Trial Examiner::trial_of(const Config& config, const Finding& finding) const {
  if (accepts(finding)) return {.config = config, .time_us = finding.verdict.time_us};
  Trial trial{.config = config, .status = finding.verdict.status, .message = finding.verdict.message};
  if (trial.status != TrialStatus::ok) return trial;
  trial.status = TrialStatus::wrong_result;
  if (trial.message.empty()) {
    trial.message = fmt::format("differs from {}, which more configurations agree with",
                                to_string(groups_[leader_].representative.plan.config));
  }
  return trial;
}

Validation::Against Examiner::against() const {
  using enum Validation::Against;
  if (!takes_votes_) return conclusive_ ? reference : nothing;
  return !groups_.empty() && groups_[leader_].members > 1 ? agreement : nothing;
}

size_t Examiner::lead() const {
  if (groups_.empty()) return 0;
  size_t runner_up = 0;
  for (size_t group = 0; group < groups_.size(); ++group) {
    if (group != leader_) runner_up = std::max(runner_up, groups_[group].members);
  }
  return groups_[leader_].members - runner_up;
}

}  // namespace kernmill::compiler
