#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <thread>

#include "daemon/daemon.hpp"
#include "tests/cache/samples.hpp"

namespace kernmill::daemon {

/// Whether the condition comes true within a time that only a hang would use up.
inline bool eventually(const std::function<bool()>& condition) {
  const auto deadline = Clock::now() + std::chrono::seconds(20);
  while (!condition()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

/// A compiler whose plans are made up, and that a test can hold still or make fail. It adapts whenever it
/// has a neighbour. Set the plain fields only while no work is under way.
class FakeCompileService final : public CompileService {
 public:
  struct Search {
    int64_t batch = 0;
    std::vector<Config> seeds;
    double budget_s = 0;
    compiler::ColdInputs cold_inputs;
  };

  worker::Inventory inventory{.devices = {cache::hopper()}};
  std::string compiler = "r1";
  bool improves = true;
  double speedup = 1;
  std::function<void(Plan&)> shape_first_answer = [](Plan&) {};
  std::function<void(Plan&, const Constraints&)> shape_tuned = [](Plan&, const Constraints&) {};
  std::function<compiler::Verdict()> full_check = [] { return compiler::Verdict{.time_us = 40}; };
  std::atomic<bool> hold_misses = false;
  std::atomic<bool> hold_adapting = true;  ///< Whether that also holds those which may not compile.
  std::atomic<bool> hold_tunes = false;
  std::atomic<int> held = 0;
  std::atomic<bool> busy = false;
  std::atomic<int> first_answers = 0;
  std::atomic<int> checks = 0;            ///< Each fails if the binary is "wrong".
  std::atomic<int> failures_to_come = 0;  ///< Of the next first answers or tunes.
  ErrorCode failure = ErrorCode::device_busy;

  std::vector<Search> searches() const {
    const std::scoped_lock lock(mutex_);
    return searches_;
  }

  worker::Inventory probe() override { return inventory; }
  std::string revision() const override { return compiler; }
  bool busy_with_others(const DeviceInfo&) override { return busy; }
  int64_t compiles() const override { return compiles_; }
  int64_t trials() const override { return 0; }

  compiler::FirstAnswer first_answer(const Target& target, std::span<const Artifact> neighbours,
                                     const JobControl& control) override {
    ++first_answers;
    if (control.may_compile || hold_adapting) block_while(hold_misses, control);
    fail_if_told();
    const bool adapted = !neighbours.empty();
    if (!adapted) ++compiles_;
    Artifact artifact = cache::artifact_for(target.workload, target.device,
                                            adapted ? *neighbours[0].binaries.begin()->second : "first");
    shape_first_answer(artifact.plan);
    control.on_trial({.config = artifact.plan.config, .time_us = 10});
    return {artifact, adapted};
  }

  compiler::Tuned tune(const Target& target, const Artifact& incumbent, std::span<const Config> seeds,
                       std::chrono::duration<double> budget, const JobControl& control) override {
    const int64_t batch = target.workload.batch().value_or(0);
    {
      const std::scoped_lock lock(mutex_);
      searches_.push_back({batch, {seeds.begin(), seeds.end()}, budget.count(), control.cold_inputs});
    }
    fail_if_told();
    Artifact best = cache::artifact_for(target.workload, target.device, fmt::format("best for {}", batch));
    best.plan.tuned = true;
    best.plan.time_us = 5;
    shape_tuned(best.plan, target.constraints);
    control.on_trial({.config = best.plan.config, .time_us = 5});
    block_while(hold_tunes, control);
    control.on_trial({.config = incumbent.plan.config, .time_us = 11});
    for (const Trial& trial : failed_trials()) control.on_trial(trial);
    return {best, improves, speedup};
  }

  compiler::Verdict revalidate(const Target&, const Artifact& artifact, const JobControl&) override {
    ++checks;
    if (artifact.binaries.contains(sha256("wrong"))) return {.status = TrialStatus::wrong_result};
    return full_check();
  }

  std::vector<Source> sources(const Target&, const Config& config) const override {
    return {{.kernel = "run", .text = "// " + kernmill::to_string(config)}};
  }

 private:
  static std::vector<Trial> failed_trials() {
    return {
        {{{"TILE", 3}}, TrialStatus::compile_error, {}, "kernel.cu(7): error: <b>\xff is undefined\n  more"},
        {{{"TILE", 2048}}, TrialStatus::rejected, {}, "block of 2048 threads; this device allows 1024"},
        {{{"TILE", 4096}}, TrialStatus::rejected, {}, "block of 4096 threads; this device allows 1024"}};
  }

  void block_while(const std::atomic<bool>& hold, const JobControl& control) {
    ++held;
    while (hold && !control.stop.stop_requested()) {
      if (control.give_way) control.give_way();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    --held;
    if (control.stop.stop_requested()) throw Error(ErrorCode::cancelled, "stopped");
  }

  void fail_if_told() {
    int left = failures_to_come;
    while (left > 0 && !failures_to_come.compare_exchange_weak(left, left - 1)) {
    }
    if (left == 0) return;
    throw Error(failure, "as told", {},
                failure == ErrorCode::no_working_config ? failed_trials() : std::vector<Trial>());
  }

  std::atomic<int64_t> compiles_ = 0;
  mutable std::mutex mutex_;
  std::vector<Search> searches_;
};

/// A daemon that never makes a test wait.
inline Daemon::Options fast_options() {
  using std::chrono::milliseconds;
  return {.replicator = {.shortest_pause = milliseconds(5), .longest_pause = milliseconds(20)},
          // A lender that goes between two offers has no connection to close, so only its lease tells.
          .lenders = {.lease = milliseconds(5000), .grace = milliseconds(1)},
          .scheduler = {.quiet = milliseconds(0), .retry_delay = milliseconds(1), .poll = milliseconds(2)},
          .upkeep_period = milliseconds(5)};
}

}  // namespace kernmill::daemon
