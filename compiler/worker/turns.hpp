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
/// also keeps builds from spoiling its timing. Work starts in the order asked, foreground first, and passes
/// only what it would not delay. Thread-safe.
///
/// Turns are for the sake of timings, which matter less than a client who waits. So foreground work runs
/// beside a turn that has lasted for `patience`, and no work waits for that of a lower priority, which a busy
/// host can starve.
class Turns {
 public:
  struct Claim {
    Urgency urgency = Urgency::foreground;
    std::string device;  ///< For a trial, the physical device. Empty for a build.
    bool is_cpu = false;
    Priority priority = Priority::low;
  };

  /// Lasts until it is destroyed.
  class Turn {
   public:
    /// Blocks. Throws Error(cancelled).
    Turn(Turns& turns, Claim claim, const std::stop_token& stop);
    ~Turn();
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

   private:
    friend Turns;
    Turns& turns_;
    Claim claim_;
    std::optional<std::chrono::steady_clock::time_point> started_at_;
  };

  Turns(int cores, int background_cores, std::chrono::milliseconds patience = std::chrono::seconds(5))
      : cores_(cores), background_cores_(background_cores), patience_(patience) {}

  /// How many turns are running or waiting.
  size_t size() const;

 private:
  bool may_start(const Turn& turn) const;

  int cores_;
  int background_cores_;
  std::chrono::milliseconds patience_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::list<const Turn*> turns_;  ///< Foreground first, then by arrival.
};

/// The same for one GPU behind two back ends, and for all devices that are the CPU.
std::string physical_device(const DeviceInfo& device);

}  // namespace kernmill::worker
