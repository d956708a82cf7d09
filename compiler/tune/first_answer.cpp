#include <algorithm>
#include <exception>
#include <set>

#include "compiler/compiler.hpp"
#include "compiler/tune/examiner.hpp"
#include "compiler/tune/outcomes.hpp"
#include "compiler/tune/shortlist.hpp"

namespace kernmill::compiler {
namespace {

/// With no reference, a plan is served once its group leads by this many, or this many plans have voted.
constexpr size_t kDecisiveLead = 2;
constexpr size_t kMaxVoters = 7;

/// Empty if the operator's attributes do not suit that batch.
std::optional<Workload> at_batch(const Workload& workload, int64_t batch) {
  try {
    return workload.with_batch(batch);
  } catch (const Error&) {
    return std::nullopt;
  }
}

class FirstAnswerSearch {
 public:
  FirstAnswerSearch(const Task& task, std::span<const Artifact> neighbours)
      : task_(task),
        parts_(task.workload, task.bench.device(), task.constraints, task.spaces),
        neighbourhood_(Neighbourhood::of(task.workload, neighbours)),
        builds_(task.bench),
        examiner_(task, task.workload, builds_) {
    for (const Artifact& neighbour : neighbours) builds_.borrow(neighbour);
    shortlists_.reserve(parts_.size());
    for (size_t i = 0; i < parts_.size(); ++i) {
      shortlists_.emplace_back(parts_[i], neighbourhood_, builds_,
                               [this](const Trial& trial) { fail(trial); });
    }
  }

  FirstAnswer run() {
    while (!decided() && advance()) {
      check_stop(task_);
      const Lowered whole = parts_.join(picks_);
      if (const auto* candidate = std::get_if<Candidate>(&whole)) {
        attempt(*candidate);
      } else {
        fail(rejection(config_of_picks(), std::get<Refusal>(whole)));
      }
    }
    return conclude();
  }

 private:
  struct Passed {
    Built built;
    Examiner::Finding finding;
    bool adapted = false;
  };

  bool voting() const { return examiner_.takes_votes() && !has_empty_result(task_.workload); }

  bool decided() const {
    return voting() ? examiner_.lead() >= kDecisiveLead || passed_.size() == kMaxVoters : !passed_.empty();
  }

  /// Moves each part to its next candidate, if it has one. False once none has.
  bool advance() {
    bool moved = false;
    for (size_t i = 0; i < shortlists_.size(); ++i) {
      std::optional<Candidate> next = shortlists_[i].next();
      if (!next && i == picks_.size()) return false;
      if (!next) continue;
      picks_.resize(std::max(picks_.size(), i + 1));
      picks_[i] = *std::move(next);
      moved = true;
    }
    return moved;
  }

  Config config_of_picks() const {
    Config whole;
    for (size_t i = 0; i < picks_.size(); ++i) whole.merge(parts_[i].prefixed(picks_[i].config));
    return whole;
  }

  void attempt(const Candidate& candidate) {
    if (!tried_.insert(candidate.config).second) return;
    const bool adapted = !candidate.steps.empty() && builds_.all_borrowed(source_digests(candidate));
    std::optional<Built> built = build(candidate);
    if (!built) return;
    const Examiner::Finding finding = examine(*built);
    if (finding.verdict.status == TrialStatus::ok) {
      passed_.push_back({*std::move(built), finding, adapted});
      return;
    }
    fail(examiner_.trial_of(candidate.config, finding));
    if (const int64_t threads = finding.verdict.kernel_threads; threads > 0) {
      for (Shortlist& shortlist : shortlists_) shortlist.narrow(threads);
    }
    // Another driver's binaries may be at fault, and not the configuration.
    if (builds_.discard_borrowed(built->source_digests)) tried_.erase(candidate.config);
  }

  std::optional<Built> build(const Candidate& candidate) {
    try {
      Builds::Result made = builds_.make(task_.workload, candidate, Builds::Pace::all_at_once, task_.stop);
      if (auto* built = std::get_if<Built>(&made)) return std::move(*built);
      fail(std::get<Trial>(made));
    } catch (const Error& error) {
      // Without a compiler, a later candidate may still make do with borrowed binaries.
      if (error.code() != ErrorCode::no_device || neighbourhood_.neighbours.empty()) throw;
      no_compiler_ = std::current_exception();
    }
    return std::nullopt;
  }

  Examiner::Finding examine(Built& built) {
    try {
      return examiner_.examine(built, TrialRequest::Timing::quick);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::device_busy) throw;
      const std::optional<Verdict> verdict = examine_at_smaller_batch(built);
      if (!verdict) throw;
      built.runnable.plan.validation.coverage = Validation::Coverage::reduced;
      return {*verdict};
    }
  }

  /// Empty if no smaller batch both fits and runs the very same binaries.
  std::optional<Verdict> examine_at_smaller_batch(const Built& built) {
    const int64_t full = task_.workload.batch().value_or(0);
    for (int64_t batch = full / 2; batch > 0; batch /= 2) {
      const std::optional<Workload> resized = at_batch(task_.workload, batch);
      if (!resized) continue;
      const Workload& smaller = *resized;
      const Lowered lowered = Parts(smaller, task_.bench.device(), task_.constraints, task_.spaces)
                                  .lower(built.runnable.plan.config);
      const auto* candidate = std::get_if<Candidate>(&lowered);
      if (candidate == nullptr || source_digests(*candidate) != built.source_digests) continue;
      const Built small =
          std::get<Built>(builds_.make(smaller, *candidate, Builds::Pace::one_at_a_time, task_.stop));
      try {
        Verdict verdict =
            Examiner(task_, smaller, builds_).examine(small, TrialRequest::Timing::quick).verdict;
        verdict.time_us *= static_cast<double>(full) / static_cast<double>(batch);
        return verdict;
      } catch (const Error& error) {
        if (error.code() != ErrorCode::device_busy) throw;
      }
    }
    return std::nullopt;
  }

  /// The plans that passed are reported only now, when the vote among them is over.
  FirstAnswer conclude() {
    const bool tied = voting() && examiner_.lead() == 0;
    Passed* chosen = nullptr;
    for (Passed& passed : passed_) {
      const Trial trial = examiner_.trial_of(passed.built.runnable.plan.config, passed.finding);
      if (trial.status != TrialStatus::ok) {
        fail(trial);
      } else if (tied) {
        fail({.config = trial.config,
              .status = TrialStatus::wrong_result,
              .message = "as many configurations differ from this one as agree with it; add a reference to "
                         "say which are right"});
      } else {
        report(task_, trial);
        if (chosen == nullptr) chosen = &passed;
      }
    }
    if (chosen == nullptr && no_compiler_) std::rethrow_exception(no_compiler_);
    if (chosen == nullptr) give_up(std::move(failures_));

    Plan& plan = chosen->built.runnable.plan;
    plan.time_us = chosen->finding.verdict.time_us;
    plan.validation.against = examiner_.against();
    plan.tuned = plan.launches.empty();
    return {chosen->built.artifact(), chosen->adapted};
  }

  void fail(const Trial& trial) {
    failures_.push_back(trial);
    report(task_, trial);
  }

  const Task& task_;
  Parts parts_;
  Neighbourhood neighbourhood_;
  Builds builds_;
  Examiner examiner_;
  std::vector<Shortlist> shortlists_;
  std::vector<Candidate> picks_;
  std::set<Config> tried_;
  std::vector<Passed> passed_;
  std::vector<Trial> failures_;
  std::exception_ptr no_compiler_;
};

}  // namespace

FirstAnswer first_answer(const Task& task, std::span<const Artifact> neighbours) {
  check_fits(task.workload, task.bench.device());
  try {
    return FirstAnswerSearch(task, neighbours).run();
  } catch (const Error& error) {
    // The families point into the workload, and clients look for the place in their request.
    if (error.code() != ErrorCode::invalid_workload || error.pointer().starts_with("/workload")) throw;
    throw Error(error.code(), error.what(), "/workload" + error.pointer(), error.trials());
  }
}

}  // namespace kernmill::compiler
