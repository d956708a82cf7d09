#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "compiler/tune/examiner.hpp"
#include "compiler/tune/parts.hpp"

namespace kernmill::compiler {

/// The search of one part's space, and the paired benchmarks that end it.
class Search {
 public:
  using Seconds = std::chrono::duration<double>;

  struct Winner {
    Built built;  ///< With its time.
    bool is_incumbent = false;
    double speedup = 1;  ///< Over the incumbent, in their paired benchmark.
  };

  /// The arguments must outlive it. Only `run` needs the part to have a space.
  Search(const Task& task, const Part& part, Builds& builds);

  /// Tries the plan to beat, and returns its time if it passes. Comes before `run`, if at all.
  std::optional<double> try_incumbent(const Built& incumbent);
  /// `seeds` are configurations of the whole. Returns how much of the budget is left.
  Seconds run(std::span<const Config> seeds, Seconds budget);
  /// Tries a plan that was found elsewhere.
  void try_candidate(const Built& built) { examine(built, false); }
  /// Throws Error(no_working_config) if nothing passed.
  Winner finish();

  Validation::Against against() const { return examiner_.against(); }

 private:
  struct Measured {
    Built built;
    Examiner::Finding finding;
    bool is_incumbent = false;

    double time_us() const { return finding.verdict.time_us; }
  };

  std::vector<Config> adapt(std::span<const Config> seeds) const;
  Examiner::Finding examine(const Built& built, bool is_incumbent);
  Examiner::Finding examine_against_baseline(const Built& built);
  void report_trial(Trial trial);
  /// Those that still count as right, the fastest first.
  std::vector<const Measured*> ranking() const;
  Winner benchmark_fastest(const Measured& incumbent, const std::vector<const Measured*>& ranked) const;

  const Task& task_;
  const Part& part_;
  Builds& builds_;
  Examiner examiner_;
  std::vector<Measured> measured_;
  std::vector<Trial> failures_;
  std::optional<double> best_us_;
};

}  // namespace kernmill::compiler
