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
struct WorkerPurpose {
  enum class Kind { monitor, build, trial };

  Kind kind = Kind::build;
  std::string device;
  bool for_users = false;  ///< It meets users' code, and is never trusted with Kernmill's own.
  Priority priority = Priority::low;

  bool operator==(const WorkerPurpose&) const = default;
};

struct CachedWorker {
  WorkerPurpose purpose;
  /// What it alone serves from now on: the user's kernel that has run in it, or a block size to build for.
  std::string tenant;
  std::unique_ptr<WorkerProcess> process;
  bool opening = false;  ///< The answer to its Open is still to come.
  int requests = 0;
  bool busy = true;
  std::chrono::steady_clock::time_point idle_since;
};

/// Keeps workers warm between requests, and ends those that stay idle. Thread-safe.
class WorkerCache {
 public:
  /// Exclusive use of a worker, which goes back to the cache afterwards if it is still usable.
  using Lease = std::shared_ptr<CachedWorker>;

  explicit WorkerCache(WorkerPool::Options options);

  /// The warmest idle worker for the purpose, or a new one, whose `requests` is zero.
  Lease take(const WorkerPurpose& purpose, const std::string& tenant = {});
  /// A new worker, whatever others there are.
  Lease take_new(const WorkerPurpose& purpose, const std::string& tenant);
  /// A new worker, or null if one has this purpose already.
  Lease take_first(const WorkerPurpose& purpose);

  /// The workers, busy or idle, that run trials on a device.
  int trial_workers(const std::string& device) const;

 private:
  /// Starts the process of a worker that was just added. Every process that meets users' code starts here,
  /// with `purpose.for_users` set.
  Lease start(CachedWorker& worker);
  Lease lease(CachedWorker& worker);
  void give_back(CachedWorker& worker);
  void retire_idle(const std::stop_token& stop);

  WorkerPool::Options options_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::list<CachedWorker> workers_;  ///< The most recently used first.
  std::jthread reaper_;
};

}  // namespace kernmill::worker
