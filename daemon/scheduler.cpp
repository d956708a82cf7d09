// The Scheduler as its callers see it. scheduler_lane.cpp has what its threads do.

#include "daemon/scheduler.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <ranges>

namespace kernmill::daemon {

Scheduler::Miss::Miss(Scheduler& scheduler, const DeviceInfo& device)
    : scheduler_(scheduler), lane_(lane_name(device)) {
  const Lock lock(scheduler_.mutex_);
  ++scheduler_.lane_of(device).misses;
}

Scheduler::Miss::~Miss() {
  const Lock lock(scheduler_.mutex_);
  Lane& lane = scheduler_.lanes_.find(lane_)->second;
  --lane.misses;
  lane.quiet_at = Clock::now() + scheduler_.options_.quiet;
  scheduler_.changed_.notify_all();
}

Scheduler::Scheduler(cache::Database& database, const Devices& devices, Tuner& tuner, Workshop& workshop,
                     TaskPool& errands, Options options)
    : devices_(devices),
      tuner_(tuner),
      workshop_(workshop),
      errands_(errands),
      options_(options),
      queue_(database, devices, options.limits),
      watchers_(errands) {
  const Lock lock(mutex_);
  // The clients of a daemon that was away are likely to come back with misses.
  for (const DeviceInfo& device : devices.all()) lane_of(device).quiet_at = Clock::now() + options.quiet;
}

Scheduler::Lane& Scheduler::lane_of(const DeviceInfo& device) {
  const auto [named, is_new] = lanes_.try_emplace(lane_name(device));
  Lane& lane = named->second;
  if (is_new && !stopping_) lane.thread = std::jthread([this, &lane] { work(lane); });
  return lane;
}

const std::string& Scheduler::lane_name(const DeviceInfo& device) {
  return device.uuid.empty() ? device.id : device.uuid;
}

std::string Scheduler::request(const Wish& wish) {
  const Lock lock(mutex_);
  if (const TicketPtr last = queue_.latest_for(wish.entry.key); last && rests(*last)) return {};
  const TicketPtr ticket = join_or_add(wish);
  return ticket ? ticket->job.id : "";
}

std::optional<std::string> Scheduler::try_join(std::string_view key) {
  const Lock lock(mutex_, std::try_to_lock);
  const TicketPtr ticket = lock ? queue_.latest_for(key) : nullptr;
  if (!ticket) return std::nullopt;
  if (ticket->job.ended()) return rests(*ticket) ? std::optional<std::string>("") : std::nullopt;
  ++ticket->job.requests;
  ticket->unsaved = true;
  return ticket->job.id;
}

cache::Job Scheduler::order(const Wish& wish) {
  const Lock lock(mutex_);
  const TicketPtr ticket = claim(wish);
  ticket->job.ordered = true;
  queue_.save(*ticket);
  return snapshot(*ticket);
}

void Scheduler::wait(const Wish& wish, const std::stop_token& stop,
                     std::function<void(const cache::Job&, std::exception_ptr)> done) {
  const Lock lock(mutex_);
  const TicketPtr ticket = claim(wish);
  Lane& lane = lane_of(*ticket->device);
  ++ticket->waiters;
  make_room_for_waiters(lane);
  when(ticket, std::numeric_limits<int64_t>::max(), stop, [this, ticket, &lane, done = std::move(done)] {
    Lock woken(mutex_);
    --ticket->waiters;
    make_room_for_waiters(lane);
    const cache::Job job = snapshot(*ticket);
    const std::exception_ptr failure = ticket->failure;
    woken.unlock();
    done(job, failure);
  });
}

TicketPtr Scheduler::join_or_add(const Wish& wish) {
  if (TicketPtr ticket = queue_.latest_for(wish.entry.key); ticket && !ticket->job.ended()) {
    ++ticket->job.requests;
    ticket->unsaved = true;
    return ticket;
  }
  if (queue_.full()) {
    const TicketPtr victim = queue_.least_wanted();
    if (!victim) return nullptr;
    end(victim, cache::JobState::cancelled, "the queue was full, and this was its least requested job");
  }
  const DeviceInfo& device = *devices_.own_or_lent(wish.entry.plan.device.fingerprint, wish.device.id);
  lane_of(device);
  changed_.notify_all();
  return queue_.add({.key = wish.entry.key,
                     .label = wish.label,
                     .requests = 1,
                     .budget_s = wish.budget_s,
                     .first_time_us = wish.entry.plan.time_us,
                     .best_time_us = wish.entry.plan.time_us},
                    device);
}

/// For a caller who asks for the tune itself, and whose budget so counts for more than a passer-by's.
TicketPtr Scheduler::claim(const Wish& wish) {
  TicketPtr ticket = join_or_add(wish);
  if (!ticket) throw Error(ErrorCode::unavailable, "too many tunes are queued; ask again later");
  if (cache::Job& job = ticket->job; job.state == cache::JobState::queued) {
    const bool claimed = ticket->waiters > 0 || job.ordered;
    job.budget_s = claimed ? std::max(job.budget_s, wish.budget_s) : wish.budget_s;
    ticket->retry_at = {};
  }
  changed_.notify_all();
  return ticket;
}

bool Scheduler::rests(const Ticket& ticket) const {
  // The clock may have stepped back since.
  return ticket.rests && std::abs(unix_seconds() - ticket.job.ended_at) < options_.rest.count();
}

void Scheduler::follow(std::string_view id, int64_t trials_seen, const std::stop_token& stop,
                       std::function<void()> wake) {
  const Lock lock(mutex_);
  when(queue_.with_id(id), trials_seen, stop, std::move(wake));
}

void Scheduler::when(const TicketPtr& ticket, int64_t trials_seen, const std::stop_token& stop,
                     std::function<void()> wake) {
  if (!ticket || ticket->job.ended() || ticket->job.trial_count > trials_seen || stop.stop_requested()) {
    errands_.post(std::move(wake));
    return;
  }
  watchers_.watch(ticket->job.id, stop, [this, ticket, trials_seen, stop, wake = std::move(wake)] {
    const Lock lock(mutex_);
    when(ticket, trials_seen, stop, wake);
  });
}

std::optional<cache::Job> Scheduler::cancel(std::string_view id) {
  const Lock lock(mutex_);
  const TicketPtr ticket = queue_.with_id(id);
  if (!ticket) return std::nullopt;
  if (!ticket->job.ended()) {
    ticket->rests = true;
    end(ticket, cache::JobState::cancelled, "a client cancelled it");
  }
  return ticket->job;
}

void Scheduler::forget(std::string_view key, std::string why) {
  const Lock lock(mutex_);
  const TicketPtr ticket = queue_.latest_for(key);
  if (!ticket) return;
  ticket->rests = false;
  if (!ticket->job.ended()) end(ticket, cache::JobState::cancelled, std::move(why));
}

void Scheduler::lose(std::string_view key) {
  const Lock lock(mutex_);
  if (const TicketPtr ticket = queue_.latest_for(key); ticket && !ticket->job.ended())
    end_without_entry(ticket);
}

void Scheduler::end_without_entry(const TicketPtr& ticket) {
  const Error gone(ErrorCode::not_found, "its entry is no longer in the cache");
  ticket->failure = std::make_exception_ptr(gone);
  end(ticket, cache::JobState::cancelled, gone.what());
}

void Scheduler::end(const TicketPtr& ticket, cache::JobState state, std::string message) {
  if (Lane& lane = lane_of(*ticket->device); lane.running == ticket) lane.interruption.request_stop();
  ticket->job.searched_s = snapshot(*ticket).searched_s;
  ticket->searching_since.reset();
  queue_.end(ticket, state, std::move(message));
  watchers_.notify(ticket->job.id);
  changed_.notify_all();
}

cache::Job Scheduler::snapshot(const Ticket& ticket) const {
  cache::Job job = ticket.job;
  if (ticket.searching_since) {
    job.searched_s += std::chrono::duration<double>(Clock::now() - *ticket.searching_since).count();
  } else if (!job.ended() && job.message.empty()) {
    job.message = obstacle_to(ticket);
  }
  return job;
}

std::optional<cache::Job> Scheduler::job(std::string_view id) const {
  const Lock lock(mutex_);
  const TicketPtr ticket = queue_.with_id(id);
  return ticket ? std::optional(snapshot(*ticket)) : std::nullopt;
}

std::optional<cache::Job> Scheduler::active_job_for(std::string_view key) const {
  const Lock lock(mutex_);
  const TicketPtr ticket = queue_.latest_for(key);
  return ticket && !ticket->job.ended() ? std::optional(snapshot(*ticket)) : std::nullopt;
}

std::vector<cache::Job> Scheduler::jobs() const {
  const Lock lock(mutex_);
  std::vector<TicketPtr> tickets = queue_.active();
  std::ranges::sort(tickets, JobQueue::goes_before);
  tickets.insert(tickets.end(), queue_.ended().rbegin(), queue_.ended().rend());
  std::vector<cache::Job> jobs;
  jobs.reserve(tickets.size());
  for (const TicketPtr& ticket : tickets) jobs.push_back(snapshot(*ticket));
  return jobs;
}

int64_t Scheduler::count(cache::JobState state) const {
  const Lock lock(mutex_);
  return std::ranges::count(queue_.active(), state,
                            [](const TicketPtr& ticket) { return ticket->job.state; });
}

bool Scheduler::is_calm(const DeviceInfo& device) {
  Lock lock(mutex_);
  return !lane_of(device).running && is_clear_for(Ticket{.device = &device}, lock);
}

void Scheduler::save() {
  const Lock lock(mutex_);
  for (const TicketPtr& ticket : queue_.active()) {
    if (ticket->unsaved) queue_.save(*ticket);
  }
}

void Scheduler::stop() {
  std::vector<std::jthread> threads;
  {
    const Lock lock(mutex_);
    stopping_ = true;
    for (auto& [name, lane] : lanes_) {
      lane.interruption.request_stop();
      threads.push_back(std::move(lane.thread));
    }
    changed_.notify_all();
  }
  threads.clear();
  save();
}

}  // namespace kernmill::daemon
