#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <string>

#include "compiler/worker/roster.hpp"

namespace kernmill::worker {

/// Tells other programs' use of an NVIDIA GPU from our own. Thread-safe.
class GpuWatch {
 public:
  explicit GpuWatch(Roster& roster) : roster_(roster) {}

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

  Roster& roster_;
  std::mutex mutex_;
  std::map<std::string, Use> uses_;
};

}  // namespace kernmill::worker
