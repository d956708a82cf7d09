#pragma once

#include <sys/types.h>

#include <chrono>

namespace kernmill::worker {

/// Measures how a process spends its time. The wall clock cannot tell a kernel that hangs from one that was
/// stopped, suspended with its machine, or kept off a busy processor.
class ProcessClock {
 public:
  using Seconds = std::chrono::duration<double>;
  /// How often update() should be called. A much longer gap means that this process was paused too.
  static constexpr Seconds kPeriod{0.1};

  explicit ProcessClock(pid_t pid) : pid_(pid), processor_time_(processor_time()) {}

  void update();

  /// The time in which it ran, or slept by its own choice, as it does while a GPU works for it.
  Seconds used() const { return used_; }
  /// For how long it has now been stopped, or stuck in a driver or on a disk.
  Seconds stalled() const { return stalled_; }
  /// All the time that has passed, but for this process's own pauses.
  Seconds elapsed() const { return elapsed_; }

 private:
  Seconds processor_time() const;

  pid_t pid_;
  std::chrono::steady_clock::time_point updated_at_ = std::chrono::steady_clock::now();
  Seconds processor_time_;
  Seconds used_{};
  Seconds stalled_{};
  Seconds elapsed_{};
};

}  // namespace kernmill::worker
