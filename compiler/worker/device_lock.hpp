#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>

#include "compiler/worker/process.hpp"
#include "compiler/worker/worker_pool.hpp"

namespace kernmill::worker {

/// Decides when builds and trials may run. A device runs one trial at a time, and a tune's trial on the CPU
/// also keeps builds from spoiling its timing. Work starts in the order asked, foreground first, and
/// overtakes only what it would not delay. Thread-safe.
///
/// The lock only protects timings, which matter less than a client who waits. So foreground work runs beside
/// work that has held it for `max_hold`, and no work waits for that of a lower priority, which a busy host
/// can starve.
class DeviceLock {
 public:
  struct Request {
    Urgency urgency = Urgency::foreground;
    std::string device;  ///< For a trial, the physical device. Empty for a build.
    bool is_cpu = false;
    Priority priority = Priority::low;
  };

  /// Holds the lock until it is destroyed.
  class Guard {
   public:
    /// Blocks. Throws Error(cancelled).
    Guard(DeviceLock& device_lock, Request request, const std::stop_token& stop);
    ~Guard();
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;

   private:
    friend DeviceLock;
    DeviceLock& device_lock_;
    Request request_;
    std::optional<std::chrono::steady_clock::time_point> started_at_;
  };

  DeviceLock(int cores, int background_cores, std::chrono::milliseconds max_hold = std::chrono::seconds(5))
      : cores_(cores), background_cores_(background_cores), max_hold_(max_hold) {}

  /// How many requests hold the lock or wait for it.
  size_t size() const;

 private:
  bool may_start(const Guard& guard) const;

  int cores_;
  int background_cores_;
  std::chrono::milliseconds max_hold_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::list<const Guard*> queue_;  ///< Foreground first, then by arrival.
};

/// The same for one GPU behind two back ends, and for all devices that are the CPU.
std::string physical_device(const DeviceInfo& device);

}  // namespace kernmill::worker
