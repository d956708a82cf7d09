#pragma once

#include <chrono>
#include <deque>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/job_table.hpp"
#include "daemon/devices.hpp"

namespace kernmill::daemon {

using Clock = std::chrono::steady_clock;

/// A job, with the state that is not stored.
struct QueueItem {
  cache::Job job;
  const DeviceInfo* device = nullptr;  ///< Null only if the job has ended.
  int64_t sequence = 0;
  int waiters = 0;
  Clock::time_point queued_at = Clock::now();
  Clock::time_point retry_at;
  std::optional<Clock::time_point> searching_since;
  bool unsaved = false;
  /// It was cancelled or has failed, so hits should not queue the same tune again just yet.
  bool cooling_down = false;
  std::exception_ptr failure;
};
using QueueItemPtr = std::shared_ptr<QueueItem>;

/// The jobs that are queued or running, at most one a key, and the latest that have ended. It keeps the
/// store up to date; a failure to do so is logged and stops nothing. Not thread-safe.
class JobQueue {
 public:
  struct Limits {
    size_t active = 1024;
    size_t ended = 1000;
    int attempts = 3;
  };

  /// Takes up the stored jobs. One that was running has used an attempt, for it may be what killed us.
  JobQueue(cache::Database& database, const Devices& devices, Limits limits);

  /// Null if there is none.
  QueueItemPtr with_id(std::string_view id) const;
  /// The key's active job, or else its latest.
  QueueItemPtr latest_for(std::string_view key) const;
  const std::vector<QueueItemPtr>& active() const { return active_; }
  /// The oldest first.
  const std::deque<QueueItemPtr>& ended() const { return ended_; }
  std::vector<Trial> trials(const cache::Job& job) const { return table_.trials(job); }

  /// Whether `a` should start before `b`.
  static bool goes_before(const QueueItemPtr& a, const QueueItemPtr& b);
  bool full() const { return active_.size() >= limits_.active; }
  /// The queued job that is least missed if it is dropped; null if each one is wanted by somebody.
  QueueItemPtr least_wanted() const;

  /// Gives the job an id. Its key must have no active job.
  QueueItemPtr add(cache::Job job, const DeviceInfo& device);
  void record(QueueItem& item, const Trial& trial);
  void end(const QueueItemPtr& item, cache::JobState state, std::string message);
  void save(QueueItem& item);

 private:
  void restore(cache::Job job, const Devices& devices);
  QueueItemPtr track(cache::Job job);

  cache::JobTable table_;
  Limits limits_;
  std::vector<QueueItemPtr> active_;
  std::deque<QueueItemPtr> ended_;
  std::map<std::string, QueueItemPtr, std::less<>> by_id_;
  std::map<std::string, QueueItemPtr, std::less<>> by_key_;
  int64_t sequence_ = 0;
};

}  // namespace kernmill::daemon
