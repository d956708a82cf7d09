#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <string>

#include "compiler/worker/worker_cache.hpp"

namespace kernmill::worker {

/// Tells other programs' use of an NVIDIA GPU from our own. Thread-safe.
class GpuMonitor {
 public:
  explicit GpuMonitor(WorkerCache& workers) : workers_(workers) {}

  /// May take a second. False for any other device.
  bool busy_with_others(const DeviceInfo& device);
  void note_own_use(const DeviceInfo& device);

 private:
  using Clock = std::chrono::steady_clock;

  struct Use {
    Clock::time_point last_trial = Clock::now() - std::chrono::hours(1);
    Clock::time_point last_quiet = Clock::now() - std::chrono::hours(1);
  };

  runtime::GpuActivity activity_of(const DeviceInfo& device);
  Use use_of(const DeviceInfo& device);

  WorkerCache& workers_;
  std::mutex mutex_;
  std::map<std::string, Use> uses_;
};

}  // namespace kernmill::worker
