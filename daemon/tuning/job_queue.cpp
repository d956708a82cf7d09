#include "daemon/tuning/job_queue.hpp"

#include <algorithm>
#include <tuple>

#include "daemon/catalog/usage.hpp"
#include "log/log.hpp"

namespace kernmill::daemon {
namespace {

/// A job that cannot be stored can still be run.
void try_to_store(auto write) {
  try {
    write();
  } catch (const Error& error) {
    log::warning("a job's record is out of date: {}", error.what());
  }
}

}  // namespace

JobQueue::JobQueue(cache::Database& database, const Devices& devices, Limits limits)
    : table_(database), limits_(limits) {
  std::vector<cache::Job> jobs = table_.all();
  std::ranges::sort(
      jobs, {}, [](const cache::Job& job) { return std::tuple(!job.ended(), job.ended_at, job.created_at); });
  for (cache::Job& job : jobs) restore(std::move(job), devices);
}

void JobQueue::restore(cache::Job job, const Devices& devices) {
  const QueueItemPtr item = track(std::move(job));
  if (item->job.ended()) {
    item->cooling_down = item->job.state != cache::JobState::done;
    ended_.push_back(item);
    return;
  }
  active_.push_back(item);
  item->job.state = cache::JobState::queued;
  item->device = devices.with_fingerprint(item->job.fingerprint, item->job.device);
  if (!item->device) {
    end(item, cache::JobState::cancelled, "its device is gone, or has another driver");
  } else if (item->job.attempts >= limits_.attempts) {
    item->cooling_down = true;
    end(item, cache::JobState::failed,
        fmt::format("the daemon died during the last of its {} attempts", limits_.attempts));
  } else {
    item->job.device = item->device->id;
  }
}

QueueItemPtr JobQueue::track(cache::Job job) {
  auto item = std::make_shared<QueueItem>(QueueItem{.job = std::move(job), .sequence = ++sequence_});
  by_id_[item->job.id] = item;
  by_key_[item->job.key] = item;
  return item;
}

QueueItemPtr JobQueue::with_id(std::string_view id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

QueueItemPtr JobQueue::latest_for(std::string_view key) const {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : found->second;
}

bool JobQueue::goes_before(const QueueItemPtr& a, const QueueItemPtr& b) {
  const auto rank = [](const QueueItem& item) {
    const bool awaited = item.waiters > 0;
    // Those who wait are served in turn.
    return std::tuple(item.job.state != cache::JobState::running, !awaited, !awaited && !item.job.ordered,
                      awaited ? 0 : -item.job.requests, item.sequence);
  };
  return rank(*a) < rank(*b);
}

QueueItemPtr JobQueue::least_wanted() const {
  QueueItemPtr least;
  for (const QueueItemPtr& item : active_) {
    if (item->job.state == cache::JobState::running || item->waiters > 0 || item->job.ordered) continue;
    if (!least || item->job.requests < least->job.requests) least = item;
  }
  return least;
}

QueueItemPtr JobQueue::add(cache::Job job, const DeviceInfo& device) {
  // A shape that keeps losing its place in a full queue still gathers requests, and in the end keeps it.
  if (const QueueItemPtr last = latest_for(job.key); last && last->job.state == cache::JobState::cancelled) {
    job.requests += last->job.requests;
  }
  job.id = cache::random_id();
  job.device = device.id;
  job.fingerprint = device.fingerprint();
  job.created_at = unix_seconds();
  QueueItemPtr item = track(std::move(job));
  item->device = &device;
  active_.push_back(item);
  save(*item);
  return item;
}

void JobQueue::record(QueueItem& item, const Trial& trial) {
  cache::Job& job = item.job;
  ++job.trial_count;
  if (trial.status != TrialStatus::ok) {
    ++job.failed_count;
  } else if (trial.time_us) {
    job.best_time_us = std::min(job.best_time_us, *trial.time_us);
  }
  try_to_store([&] { table_.save(job, trial); });
}

void JobQueue::end(const QueueItemPtr& item, cache::JobState state, std::string message) {
  item->job.state = state;
  item->job.message = std::move(message);
  item->job.ended_at = unix_seconds();
  save(*item);
  ended_.push_back(item);
  std::erase(active_, ended_.back());
  while (ended_.size() > limits_.ended) {
    const QueueItemPtr oldest = std::move(ended_.front());
    ended_.pop_front();
    by_id_.erase(oldest->job.id);
    if (latest_for(oldest->job.key) == oldest) by_key_.erase(oldest->job.key);
    try_to_store([&] { table_.remove(oldest->job); });
  }
}

void JobQueue::save(QueueItem& item) {
  item.unsaved = true;
  try_to_store([&] {
    table_.save(item.job);
    item.unsaved = false;
  });
}

}  // namespace kernmill::daemon
