// What the Scheduler's threads do: choose a job, wait for its turn, run it, and record its outcome.

#include <algorithm>

#include "daemon/tuning/scheduler.hpp"
#include "log/log.hpp"

namespace kernmill::daemon {
namespace {

/// The longest that an awaited search pauses between two trials, so that a stream of misses slows it
/// and cannot stop it.
constexpr std::chrono::seconds kLongestYield{1};

struct Cause {
  std::string message;
  std::optional<ErrorCode> code;

  bool is_transient() const { return code == ErrorCode::device_busy || code == ErrorCode::unavailable; }
};

Cause cause_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return {error.what(), error.code()};
  } catch (const std::exception& error) {
    return {fmt::format("a bug in Kernmill: {}", error.what())};
  }
}

}  // namespace

void Scheduler::work(DeviceSlot& slot) {
  Lock lock(mutex_);
  while (!stopping_) {
    const QueueItemPtr item = next_for(slot);
    if (item && is_clear_for(*item, lock)) {
      if (!stopping_ && item == next_for(slot)) run(slot, item, lock);
    } else if (!item && queue_.active().empty()) {
      changed_.wait(lock);
    } else {
      changed_.wait_for(lock, options_.poll);
    }
  }
}

QueueItemPtr Scheduler::next_for(const DeviceSlot& slot) const {
  const auto now = Clock::now();
  QueueItemPtr next;
  for (const QueueItemPtr& item : queue_.active()) {
    if (item->job.state != cache::JobState::queued || item->retry_at > now) continue;
    if (next && !JobQueue::goes_before(item, next)) continue;
    if (&slots_.at(slot_name(*item->device)) == &slot) next = item;
  }
  return next;
}

/// Why a job should not use its device now; empty if it may.
std::string_view Scheduler::obstacle_to(const QueueItem& item) const {
  if (item.waiters > 0) return {};
  const DeviceSlot& slot = slots_.at(slot_name(*item.device));
  const auto now = Clock::now();
  const bool overdue = item.job.requests > 1 && now >= item.queued_at + options_.max_delay;
  if (slot.misses > 0 || (now < slot.quiet_at && !item.job.ordered && !overdue)) {
    return "paused while new workloads are coming in";
  }
  return slot.busy_with_others ? "paused while other programs keep the device busy" : "";
}

/// May let go of the lock for a while.
bool Scheduler::is_clear_for(const QueueItem& item, Lock& lock) {
  DeviceSlot& slot = slot_of(*item.device);
  if (item.waiters == 0 && Clock::now() >= slot.look_again_at &&
      (slot.busy_with_others || obstacle_to(item).empty())) {
    lock.unlock();
    const bool busy = compile_service_.busy_with_others(*item.device);
    lock.lock();
    slot.busy_with_others = busy;
    slot.look_again_at = Clock::now() + options_.poll;
  }
  return obstacle_to(item).empty();
}

/// The interrupted job goes back to the queue, and later starts again from its best trials.
void Scheduler::make_room_for_waiters(DeviceSlot& slot) {
  if (slot.running && slot.running->waiters == 0) {
    if (const QueueItemPtr next = next_for(slot); next && next->waiters > 0) slot.interruption.request_stop();
  }
  changed_.notify_all();
}

void Scheduler::run(DeviceSlot& slot, const QueueItemPtr& item, Lock& lock) {
  slot.running = item;
  slot.interruption = {};
  item->job.state = cache::JobState::running;
  item->job.message.clear();
  ++item->job.attempts;
  item->searching_since = Clock::now();
  queue_.save(*item);

  const cache::Job job = item->job;
  const JobControl control = control_for(slot, item);
  Tuner::Result result;
  std::exception_ptr failure;
  lock.unlock();
  try {
    result = tuner_.tune(job, *item->device, queue_.trials(job), control);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  lock.lock();

  slot.running = nullptr;
  if (item->job.ended()) return;
  if (failure) {
    handle_failure(item, failure, control.stop.stop_requested());
  } else {
    succeed(item, result);
  }
}

JobControl Scheduler::control_for(DeviceSlot& slot, const QueueItemPtr& item) {
  const auto on_trial = [this, item](const Trial& trial) {
    const Lock lock(mutex_);
    if (item->job.ended()) return;
    queue_.record(*item, trial);
    watchers_.notify(item->job.id);
  };
  const auto pause = [this, &slot, item] {
    Lock lock(mutex_);
    if (!item->job.ended()) give_way(slot, *item, lock);
  };
  const auto nobody_waits = [this, item] {
    const Lock lock(mutex_);
    return item->waiters == 0;
  };
  return {.stop = slot.interruption.get_token(),
          .on_trial = on_trial,
          .give_way = pause,
          .nobody_waits = nobody_waits};
}

void Scheduler::give_way(DeviceSlot& slot, QueueItem& item, Lock& lock) {
  item.job.searched_s = snapshot(item).searched_s;
  item.searching_since.reset();
  while (!slot.interruption.stop_requested() && !is_clear_for(item, lock)) {
    changed_.wait_for(lock, options_.poll);
  }
  changed_.wait_for(lock, kLongestYield,
                    [&] { return slot.misses == 0 || slot.interruption.stop_requested(); });
  if (!item.job.ended()) item.searching_since = Clock::now();
}

void Scheduler::succeed(const QueueItemPtr& item, const Tuner::Result& result) {
  cache::Job& job = item->job;
  job.improved = result.improved;
  job.plan = result.cached->plan_id;
  job.best_time_us = result.cached->entry.plan.time_us;
  // The first plan's own time was taken at another moment, under another load.
  job.first_time_us = result.speedup * job.best_time_us;
  end(item, cache::JobState::done, {});
  log::info("tuned {} on {} in {} trials: {:.1f} us, from {:.1f} us", job.label, job.device, job.trial_count,
            job.best_time_us, job.first_time_us);
}

void Scheduler::handle_failure(const QueueItemPtr& item, const std::exception_ptr& failure,
                               bool interrupted) {
  cache::Job& job = item->job;
  const Cause cause = cause_of(failure);
  if (cause.code == ErrorCode::not_found) {
    end_without_entry(item);
    return;
  }
  if (!interrupted && (!cause.is_transient() || job.attempts >= options_.limits.attempts)) {
    item->failure = failure;
    item->cooling_down = true;
    end(item, cache::JobState::failed, cause.message);
    log::warning("could not tune {} on {}: {}", job.label, job.device, cause.message);
    return;
  }
  job.searched_s = snapshot(*item).searched_s;
  item->searching_since.reset();
  job.state = cache::JobState::queued;
  if (interrupted) {
    --job.attempts;
  } else {
    job.message = "will be tried again: " + cause.message;
    if (item->waiters == 0) item->retry_at = Clock::now() + job.attempts * options_.retry_delay;
  }
  queue_.save(*item);
}

}  // namespace kernmill::daemon
