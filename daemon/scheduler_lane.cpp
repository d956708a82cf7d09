// What the Scheduler's threads do: choose a job, wait for its turn, run it, and settle what came of it.

#include <algorithm>

#include "cache/log.hpp"
#include "daemon/scheduler.hpp"

namespace kernmill::daemon {
namespace {

/// The longest that an awaited search stands still between two trials, so that a stream of misses slows it
/// and cannot stop it.
constexpr std::chrono::seconds kLongestCourtesy{1};

struct Cause {
  std::string message;
  std::optional<ErrorCode> code;

  bool is_passing() const { return code == ErrorCode::device_busy || code == ErrorCode::unavailable; }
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

void Scheduler::work(Lane& lane) {
  Lock lock(mutex_);
  while (!stopping_) {
    const TicketPtr ticket = next_for(lane);
    if (ticket && is_clear_for(*ticket, lock)) {
      if (!stopping_ && ticket == next_for(lane)) run(lane, ticket, lock);
    } else if (!ticket && queue_.active().empty()) {
      changed_.wait(lock);
    } else {
      changed_.wait_for(lock, options_.poll);
    }
  }
}

TicketPtr Scheduler::next_for(const Lane& lane) const {
  const auto now = Clock::now();
  TicketPtr next;
  for (const TicketPtr& ticket : queue_.active()) {
    if (ticket->job.state != cache::JobState::queued || ticket->retry_at > now) continue;
    if (next && !JobQueue::goes_before(ticket, next)) continue;
    if (&lanes_.at(lane_name(*ticket->device)) == &lane) next = ticket;
  }
  return next;
}

/// Why a job should not use its device now; empty if it may.
std::string_view Scheduler::obstacle_to(const Ticket& ticket) const {
  if (ticket.waiters > 0) return {};
  const Lane& lane = lanes_.at(lane_name(*ticket.device));
  const auto now = Clock::now();
  const bool overdue = ticket.job.requests > 1 && now >= ticket.queued_at + options_.patience;
  if (lane.misses > 0 || (now < lane.quiet_at && !ticket.job.ordered && !overdue)) {
    return "paused while new workloads are coming in";
  }
  return lane.busy_with_others ? "paused while other programs keep the device busy" : "";
}

/// May let go of the lock for a while.
bool Scheduler::is_clear_for(const Ticket& ticket, Lock& lock) {
  Lane& lane = lane_of(*ticket.device);
  if (ticket.waiters == 0 && Clock::now() >= lane.look_again_at &&
      (lane.busy_with_others || obstacle_to(ticket).empty())) {
    lock.unlock();
    const bool busy = workshop_.busy_with_others(*ticket.device);
    lock.lock();
    lane.busy_with_others = busy;
    lane.look_again_at = Clock::now() + options_.poll;
  }
  return obstacle_to(ticket).empty();
}

/// The interrupted job goes back to the queue, and later starts again from its best trials.
void Scheduler::make_room_for_waiters(Lane& lane) {
  if (lane.running && lane.running->waiters == 0) {
    if (const TicketPtr next = next_for(lane); next && next->waiters > 0) lane.interruption.request_stop();
  }
  changed_.notify_all();
}

void Scheduler::run(Lane& lane, const TicketPtr& ticket, Lock& lock) {
  lane.running = ticket;
  lane.interruption = {};
  ticket->job.state = cache::JobState::running;
  ticket->job.message.clear();
  ++ticket->job.attempts;
  ticket->searching_since = Clock::now();
  queue_.save(*ticket);

  const cache::Job job = ticket->job;
  const Oversight oversight = oversight_of(lane, ticket);
  Tuner::Result result;
  std::exception_ptr failure;
  lock.unlock();
  try {
    result = tuner_.tune(job, *ticket->device, queue_.trials(job), oversight);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  lock.lock();

  lane.running = nullptr;
  if (ticket->job.ended()) return;
  if (failure) {
    fall_short(ticket, failure, oversight.stop.stop_requested());
  } else {
    succeed(ticket, result);
  }
}

Oversight Scheduler::oversight_of(Lane& lane, const TicketPtr& ticket) {
  const auto on_trial = [this, ticket](const Trial& trial) {
    const Lock lock(mutex_);
    if (ticket->job.ended()) return;
    queue_.record(*ticket, trial);
    watchers_.notify(ticket->job.id);
  };
  const auto pause = [this, &lane, ticket] {
    Lock lock(mutex_);
    if (!ticket->job.ended()) give_way(lane, *ticket, lock);
  };
  const auto nobody_waits = [this, ticket] {
    const Lock lock(mutex_);
    return ticket->waiters == 0;
  };
  return {.stop = lane.interruption.get_token(),
          .on_trial = on_trial,
          .give_way = pause,
          .nobody_waits = nobody_waits};
}

void Scheduler::give_way(Lane& lane, Ticket& ticket, Lock& lock) {
  ticket.job.searched_s = snapshot(ticket).searched_s;
  ticket.searching_since.reset();
  while (!lane.interruption.stop_requested() && !is_clear_for(ticket, lock)) {
    changed_.wait_for(lock, options_.poll);
  }
  changed_.wait_for(lock, kLongestCourtesy,
                    [&] { return lane.misses == 0 || lane.interruption.stop_requested(); });
  if (!ticket.job.ended()) ticket.searching_since = Clock::now();
}

void Scheduler::succeed(const TicketPtr& ticket, const Tuner::Result& result) {
  cache::Job& job = ticket->job;
  job.improved = result.improved;
  job.plan = result.cached->plan_id;
  job.best_time_us = result.cached->entry.plan.time_us;
  // The first plan's own time was taken at another moment, under another load.
  job.first_time_us = result.speedup * job.best_time_us;
  end(ticket, cache::JobState::done, {});
  log::info("tuned {} on {} in {} trials: {:.1f} us, from {:.1f} us", job.label, job.device, job.trial_count,
            job.best_time_us, job.first_time_us);
}

void Scheduler::fall_short(const TicketPtr& ticket, const std::exception_ptr& failure, bool interrupted) {
  cache::Job& job = ticket->job;
  const Cause cause = cause_of(failure);
  if (cause.code == ErrorCode::not_found) {
    end_without_entry(ticket);
    return;
  }
  if (!interrupted && (!cause.is_passing() || job.attempts >= options_.limits.attempts)) {
    ticket->failure = failure;
    ticket->rests = true;
    end(ticket, cache::JobState::failed, cause.message);
    log::warning("could not tune {} on {}: {}", job.label, job.device, cause.message);
    return;
  }
  job.searched_s = snapshot(*ticket).searched_s;
  ticket->searching_since.reset();
  job.state = cache::JobState::queued;
  if (interrupted) {
    --job.attempts;
  } else {
    job.message = "will be tried again: " + cause.message;
    if (ticket->waiters == 0) ticket->retry_at = Clock::now() + job.attempts * options_.retry_delay;
  }
  queue_.save(*ticket);
}

}  // namespace kernmill::daemon
