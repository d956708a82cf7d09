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

/// A job, with what need not outlast the process.
struct Ticket {
  cache::Job job;
  const DeviceInfo* device = nullptr;  ///< Null only if the job has ended.
  int64_t sequence = 0;
  int waiters = 0;
  Clock::time_point queued_at = Clock::now();
  Clock::time_point retry_at;
  std::optional<Clock::time_point> searching_since;
  bool unsaved = false;
  /// It was called off or gave up, so hits should not queue the same tune again just yet.
  bool rests = false;
  std::exception_ptr failure;
};
using TicketPtr = std::shared_ptr<Ticket>;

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
  TicketPtr with_id(std::string_view id) const;
  /// The key's active job, or else its latest.
  TicketPtr latest_for(std::string_view key) const;
  const std::vector<TicketPtr>& active() const { return active_; }
  /// The oldest first.
  const std::deque<TicketPtr>& ended() const { return ended_; }
  std::vector<Trial> trials(const cache::Job& job) const { return table_.trials(job); }

  /// Whether `a` should start before `b`.
  static bool goes_before(const TicketPtr& a, const TicketPtr& b);
  bool full() const { return active_.size() >= limits_.active; }
  /// The queued job that is least missed if it is dropped; null if each one is wanted by somebody.
  TicketPtr least_wanted() const;

  /// Gives the job an id. Its key must have no active job.
  TicketPtr add(cache::Job job, const DeviceInfo& device);
  void record(Ticket& ticket, const Trial& trial);
  void end(const TicketPtr& ticket, cache::JobState state, std::string message);
  void save(Ticket& ticket);

 private:
  void restore(cache::Job job, const Devices& devices);
  TicketPtr enrol(cache::Job job);

  cache::JobTable table_;
  Limits limits_;
  std::vector<TicketPtr> active_;
  std::deque<TicketPtr> ended_;
  std::map<std::string, TicketPtr, std::less<>> by_id_;
  std::map<std::string, TicketPtr, std::less<>> by_key_;
  int64_t sequence_ = 0;
};

}  // namespace kernmill::daemon
