#include "daemon/job_queue.hpp"

#include <algorithm>
#include <tuple>

#include "cache/log.hpp"
#include "daemon/catalog.hpp"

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
  const TicketPtr ticket = enrol(std::move(job));
  if (ticket->job.ended()) {
    ticket->rests = ticket->job.state != cache::JobState::done;
    ended_.push_back(ticket);
    return;
  }
  active_.push_back(ticket);
  ticket->job.state = cache::JobState::queued;
  ticket->device = devices.with_fingerprint(ticket->job.fingerprint, ticket->job.device);
  if (!ticket->device) {
    end(ticket, cache::JobState::cancelled, "its device is gone, or has another driver");
  } else if (ticket->job.attempts >= limits_.attempts) {
    ticket->rests = true;
    end(ticket, cache::JobState::failed,
        fmt::format("the daemon died during the last of its {} attempts", limits_.attempts));
  } else {
    ticket->job.device = ticket->device->id;
  }
}

TicketPtr JobQueue::enrol(cache::Job job) {
  auto ticket = std::make_shared<Ticket>(Ticket{.job = std::move(job), .sequence = ++sequence_});
  by_id_[ticket->job.id] = ticket;
  by_key_[ticket->job.key] = ticket;
  return ticket;
}

TicketPtr JobQueue::with_id(std::string_view id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

TicketPtr JobQueue::latest_for(std::string_view key) const {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : found->second;
}

bool JobQueue::goes_before(const TicketPtr& a, const TicketPtr& b) {
  const auto rank = [](const Ticket& ticket) {
    const bool awaited = ticket.waiters > 0;
    // Those who wait are served in turn.
    return std::tuple(ticket.job.state != cache::JobState::running, !awaited, !awaited && !ticket.job.ordered,
                      awaited ? 0 : -ticket.job.requests, ticket.sequence);
  };
  return rank(*a) < rank(*b);
}

TicketPtr JobQueue::least_wanted() const {
  TicketPtr least;
  for (const TicketPtr& ticket : active_) {
    if (ticket->job.state == cache::JobState::running || ticket->waiters > 0 || ticket->job.ordered) continue;
    if (!least || ticket->job.requests < least->job.requests) least = ticket;
  }
  return least;
}

TicketPtr JobQueue::add(cache::Job job, const DeviceInfo& device) {
  // A shape that keeps losing its place in a full queue still gathers requests, and in the end keeps it.
  if (const TicketPtr last = latest_for(job.key); last && last->job.state == cache::JobState::cancelled) {
    job.requests += last->job.requests;
  }
  job.id = cache::random_id();
  job.device = device.id;
  job.fingerprint = device.fingerprint();
  job.created_at = unix_seconds();
  TicketPtr ticket = enrol(std::move(job));
  ticket->device = &device;
  active_.push_back(ticket);
  save(*ticket);
  return ticket;
}

void JobQueue::record(Ticket& ticket, const Trial& trial) {
  cache::Job& job = ticket.job;
  ++job.trial_count;
  if (trial.status != TrialStatus::ok) {
    ++job.failed_count;
  } else if (trial.time_us) {
    job.best_time_us = std::min(job.best_time_us, *trial.time_us);
  }
  try_to_store([&] { table_.save(job, trial); });
}

void JobQueue::end(const TicketPtr& ticket, cache::JobState state, std::string message) {
  ticket->job.state = state;
  ticket->job.message = std::move(message);
  ticket->job.ended_at = unix_seconds();
  save(*ticket);
  ended_.push_back(ticket);
  std::erase(active_, ended_.back());
  while (ended_.size() > limits_.ended) {
    const TicketPtr oldest = std::move(ended_.front());
    ended_.pop_front();
    by_id_.erase(oldest->job.id);
    if (latest_for(oldest->job.key) == oldest) by_key_.erase(oldest->job.key);
    try_to_store([&] { table_.remove(oldest->job); });
  }
}

void JobQueue::save(Ticket& ticket) {
  ticket.unsaved = true;
  try_to_store([&] {
    table_.save(ticket.job);
    ticket.unsaved = false;
  });
}

}  // namespace kernmill::daemon
