#pragma once

#include <optional>
#include <vector>

#include "compiler/compiler.hpp"
#include "compiler/tune/builds.hpp"

namespace kernmill::compiler {

/// Runs trials of one workload against the best authority there is: the host's reference, a user's
/// reference kernel or, with neither, the majority of the configurations themselves. For that it sorts the
/// plans into camps, within which all give the same outputs. With a reference there is one camp.
class Examiner {
 public:
  struct Finding {
    Verdict verdict;  ///< Ok for a member of any camp, though only the leading camp is taken to be right.
    size_t camp = 0;
  };

  /// Builds the user's reference kernel, if there is one, and throws Error(invalid_workload) if that fails.
  Examiner(const Task& task, const Workload& workload, Builds& builds);

  /// `rival` is a plan that passed earlier. A host reference judges it too, where the two differ.
  Finding examine(const Runnable& candidate, TrialRequest::Timing timing,
                  std::optional<double> time_to_beat_us = {}, const Runnable* rival = nullptr);
  /// How a finding stands now. Later findings may change the majority.
  Trial trial_of(const Config& config, const Finding& finding) const;
  bool accepts(const Finding& finding) const;

  /// Whether the majority is the only authority.
  bool takes_votes() const { return takes_votes_; }
  /// What the plans that it accepts have been compared with.
  Validation::Against against() const;
  /// By how many plans the leading camp is ahead of the next. A tie leaves the lead where it was.
  size_t lead() const;

 private:
  struct Camp {
    Runnable founder;
    size_t members = 1;
  };

  Finding find_camp(TrialRequest request, Verdict dissent);
  void count_vote(size_t camp);

  const Task& task_;
  const Workload& workload_;
  bool takes_votes_ = false;
  bool conclusive_ = true;
  std::optional<Runnable> reference_;
  std::vector<Camp> camps_;
  size_t leader_ = 0;
};

}  // namespace kernmill::compiler
