#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace kernmill::daemon {

/// The wall clock, which may step either way. Usage::now() is for times that are compared.
int64_t unix_seconds();

/// When one entry was last used. Noting that takes no lock.
class LastUse {
 public:
  using Clock = std::chrono::steady_clock;

  void touch() { time_.store(Clock::now(), std::memory_order_relaxed); }
  /// The clock's epoch if it has not been touched.
  Clock::time_point time() const { return time_.load(std::memory_order_relaxed); }

 private:
  std::atomic<Clock::time_point> time_;
};

/// The entries' times of use, until they are stored. Thread-safe.
///
/// Stored times are microseconds on a clock that never goes back, whatever the wall clock does: it starts at
/// the later of Unix time and the latest stored time, and then runs steadily.
class Usage {
 public:
  using Clock = LastUse::Clock;

  explicit Usage(int64_t latest_stored);

  /// That clock's time, in seconds.
  int64_t now() const;

  std::shared_ptr<LastUse> of(const std::string& key);

  /// The keys that have been touched after `time`.
  std::vector<std::string> since(Clock::time_point time) const;
  /// Whether so much has gathered, or for so long, that it should be stored.
  bool is_due() const;
  /// The times that have changed since the last call. Forgets the keys that nobody holds.
  std::map<std::string, int64_t> take_changes();

 private:
  struct Item {
    std::shared_ptr<LastUse> last_use = std::make_shared<LastUse>();
    Clock::time_point taken;
  };

  int64_t stored_form(Clock::time_point time) const;

  const Clock::time_point started_at_ = Clock::now();
  const int64_t stored_start_;
  mutable std::mutex mutex_;
  std::map<std::string, Item> items_;
  Clock::time_point taken_at_ = started_at_;
};

}  // namespace kernmill::daemon
