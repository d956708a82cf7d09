#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <optional>
#include <stop_token>
#include <thread>
#include <vector>

#include "compiler/tune/builds.hpp"
#include "compiler/tune/frontier.hpp"
#include "compiler/tune/parts.hpp"

namespace kernmill::compiler {

/// Threads that lower and build the frontier's configurations a little ahead of the one thread that tries
/// them. Destroying it abandons the builds under way.
class Pipeline {
 public:
  using Clock = std::chrono::steady_clock;

  Pipeline(const Task& task, const Part& part, Builds& builds, Frontier frontier);
  ~Pipeline();
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  /// The next plan to try, or the trial of one that was refused or did not build. Empty at the deadline,
  /// when the space is spent, or when the task is stopped. Throws what a build threw.
  std::optional<Builds::Result> take(Clock::time_point deadline);
  void record(const Config& config, double time_us);
  void narrow(int64_t block_threads);
  void start_refining();
  /// No more builds start.
  void wind_down();

 private:
  void work(const std::stop_token& stop);
  std::optional<Config> claim(const std::stop_token& stop);
  Builds::Result prepare(const Config& config, const std::stop_token& stop) const;
  /// Whether there is a configuration to claim. Needs the lock.
  bool has_next();

  const Task& task_;
  const Part& part_;
  Builds& builds_;
  const size_t width_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  Frontier frontier_;
  Frontier::Phase phase_ = Frontier::Phase::explore;
  std::optional<Config> next_;
  bool winding_down_ = false;
  size_t building_ = 0;
  std::deque<Builds::Result> ready_;
  std::exception_ptr error_;

  std::vector<std::jthread> threads_;  ///< Last, so that they end before what they use.
};

}  // namespace kernmill::compiler
