#pragma once

#include <array>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "compiler/bench.hpp"
#include "compiler/worker/validate/arena.hpp"
#include "compiler/worker/validate/harness.hpp"
#include "compiler/worker/validate/test_case.hpp"
#include "runtime/loaded_plan.hpp"

namespace kernmill::worker {

/// Runs trials on one device, in a process that may be lost to any of them. docs/validation.md describes
/// the checks. What is not the candidate's fault is thrown, as an Error or a DeviceError.
class Validator {
 public:
  /// Told before a candidate's code runs how many seconds that may take, and told zero after.
  using Watchdog = std::function<void(double seconds)>;
  /// It is told this when the validator begins to fill buffers for a candidate that has yet to run.
  static constexpr double kPreparing = -1;

  Validator(std::unique_ptr<runtime::Device> device, const std::string& harness_binary, Watchdog watchdog);

  compiler::Verdict trial(const compiler::TrialRequest& request, std::optional<int64_t> memory_cap,
                          const compiler::ColdInputs& cold = {});
  compiler::PairedTimes paired_benchmark(const Workload& workload, const compiler::Runnable& incumbent,
                                         const compiler::Runnable& candidate,
                                         std::optional<int64_t> memory_cap,
                                         const compiler::ColdInputs& cold = {});

  /// Whether a candidate may have damaged this process, so that it should judge no other.
  bool tainted() const { return tainted_; }
  /// Gives back the memory that other programs would miss.
  void shrink();

 private:
  /// A plan's launches that run once, which are checked but never timed, and its others.
  struct Phases {
    explicit Phases(const runtime::LoadedPlan& plan) : once(plan.only(true)), each_call(plan.only(false)) {}

    runtime::LoadedPlan once;
    runtime::LoadedPlan each_call;
  };

  TestCase& test_case_for(const Workload& workload, bool thorough);
  runtime::LoadedPlan load(const compiler::Runnable& runnable);
  void consult_oracle(TestCase& test_case, const compiler::Runnable& oracle,
                      std::optional<int64_t> memory_cap);
  compiler::Verdict examine(const compiler::TrialRequest& request, TestCase& test_case,
                            std::optional<int64_t> memory_cap, const compiler::ColdInputs& cold);
  /// Makes the first `count` of `cold_memory_`. False if there is no room, and plans are then timed warm.
  bool reserve_cold_memory(size_t count, std::optional<int64_t> memory_cap, int64_t used_bytes);
  /// Runs all of the plan, under the watchdog, and gives the microseconds of one call.
  double run(const Phases& plan, const runtime::Bindings& buffers, double timeout);

  std::unique_ptr<runtime::Device> device_;
  Watchdog watchdog_;
  Harness harness_;
  Arena arena_;
  std::array<runtime::Memory, 2> cold_memory_;  ///< For each plan of a paired benchmark.
  runtime::KernelCache kernels_;
  std::list<TestCase> test_cases_;  ///< The most recent first.
  bool tainted_ = false;
  bool preparing_ = false;  ///< Only the validator's own kernels have run in this trial.
};

}  // namespace kernmill::worker
