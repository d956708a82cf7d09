#pragma once

#include <optional>
#include <vector>

#include "compiler/compiler.hpp"
#include "compiler/tune/builds.hpp"

namespace kernmill::compiler {

/// Runs trials of one workload against the best reference there is: the host's reference, a user's
/// reference kernel or, with neither, the majority of the configurations themselves. For that it sorts the
/// plans into groups, within which all give the same outputs. With a reference there is one group.
class Examiner {
 public:
  struct Finding {
    Verdict verdict;  ///< Ok for a member of any group, though only the leading group is taken to be right.
    size_t group = 0;
  };

  /// Builds the user's reference kernel, if there is one, and throws Error(invalid_workload) if that fails.
  Examiner(const Task& task, const Workload& workload, Builds& builds);

  /// `baseline` is a plan that passed earlier. A host reference judges it too, where the two differ.
  Finding examine(const Built& candidate, TrialRequest::Timing timing,
                  std::optional<double> time_to_beat_us = {}, const Runnable* baseline = nullptr);
  /// How a finding stands now. Later findings may change the majority.
  Trial trial_of(const Config& config, const Finding& finding) const;
  bool accepts(const Finding& finding) const;

  /// Whether the majority is the only reference.
  bool takes_votes() const { return takes_votes_; }
  /// What the plans that it accepts have been compared with.
  Validation::Against against() const;
  /// By how many plans the leading group is ahead of the next. A tie leaves the lead where it was.
  size_t lead() const;

 private:
  struct Group {
    Runnable representative;
    size_t members = 1;
  };

  Finding find_group(TrialRequest request, Verdict mismatch);
  void count_vote(size_t group);

  const Task& task_;
  const Workload& workload_;
  bool takes_votes_ = false;
  bool conclusive_ = true;
  std::optional<Runnable> reference_;
  std::vector<Group> groups_;
  size_t leader_ = 0;
};

}  // namespace kernmill::compiler
