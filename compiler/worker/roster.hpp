#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "compiler/worker/process.hpp"

namespace kernmill::worker {

/// What a worker is for. It keeps that for life.
struct Duty {
  enum class Kind { monitor, build, trial };

  Kind kind = Kind::build;
  std::string device;
  bool for_users = false;  ///< It meets users' code, and is never trusted with Kernmill's own.
  Priority priority = Priority::low;

  bool operator==(const Duty&) const = default;
};

struct Member {
  Duty duty;
  /// What it alone serves from now on: the user's kernel that has run in it, or a block size to build for.
  std::string tenant;
  std::unique_ptr<WorkerProcess> process;
  bool opening = false;  ///< The answer to its Open is still to come.
  int requests = 0;
  bool busy = true;
  std::chrono::steady_clock::time_point idle_since;
};

/// Keeps workers warm between requests, and ends those that stay idle. Thread-safe.
class Roster {
 public:
  /// Exclusive use of a worker, which goes back to the roster afterwards if it is still usable.
  using Lease = std::shared_ptr<Member>;

  explicit Roster(WorkerPool::Options options);

  /// The warmest idle worker for the duty, or a new one, whose `requests` is zero.
  Lease take(const Duty& duty, const std::string& tenant = {});
  /// A new worker, whatever others there are.
  Lease take_new(const Duty& duty, const std::string& tenant);
  /// A new worker, or null if one has this duty already.
  Lease take_first(const Duty& duty);

  /// The workers, busy or idle, that run trials on a device.
  int trial_workers(const std::string& device) const;

 private:
  /// Starts the process of a member that was just added. Every process that meets users' code starts here,
  /// with `duty.for_users` set.
  Lease start(Member& member);
  Lease lease(Member& member);
  void give_back(Member& member);
  void retire_idle(const std::stop_token& stop);

  WorkerPool::Options options_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::list<Member> members_;  ///< The most recently used first.
  std::jthread janitor_;
};

}  // namespace kernmill::worker
