// What the Replicator's thread does.

#include <utility>

#include "daemon/sharing/replicator.hpp"
#include "log/log.hpp"

namespace kernmill::daemon {
namespace {

/// Each race that is lost raises the upstream's record, so a few turns end any but a crowded one.
constexpr int kMaxRaces = 4;

}  // namespace

void Replicator::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    changed_.wait_for(lock, stop, options_.shortest_pause, [this] { return outbox_changed_ && is_up(); });
    if (stop.stop_requested() || (!is_up() && Clock::now() < retry_at_)) continue;
    const bool outbox_changed = std::exchange(outbox_changed_, false);
    lock.unlock();
    catch_up(outbox_changed, stop);
    lock.lock();
  }
}

void Replicator::catch_up(bool outbox_changed, const std::stop_token& stop) {
  try {
    if (!is_up()) {
      probe(stop);
      log::info("{} answers again", options_.remote->name());
      up_ = true;
    }
    if (Clock::now() >= check_connection_at_) check_connection(stop);
    if (outbox_changed || Clock::now() >= resend_at_) send_outbox(stop);
    refresh(stop);
  } catch (const cache::RemoteError& error) {
    if (!stop.stop_requested()) mark_down(error);
  } catch (const Error& error) {
    log::warning("cannot catch up with {} for now: {}", options_.remote->name(), error.what());
    resend_at_ = Clock::now() + options_.shortest_pause;
  }
}

/// Throws RemoteError unless the upstream answers within the time limit of a miss.
void Replicator::probe(const std::stop_token& stop) {
  const cache::Deadline deadline{Clock::now() + options_.record_timeout, stop};
  const std::string no_key(64, '0');
  options_.remote->record(no_key, "", deadline);
  options_.remote->twin(no_key, deadline);
  options_.remote->binary(no_key, deadline);
  check_connection_at_ = Clock::time_point::max();
  const std::scoped_lock lock(mutex_);
  outage_.clear();
}

/// Shows a wrong address or token before any miss does. Misses still try the upstream, which may only be
/// starting too.
void Replicator::check_connection(const std::stop_token& stop) {
  try {
    probe(stop);
  } catch (const cache::RemoteError& error) {
    if (stop.stop_requested()) return;
    ++errors_;
    check_connection_at_ = Clock::now() + options_.longest_pause / 6;
    const std::scoped_lock lock(mutex_);
    if (std::exchange(outage_, error.what()).empty()) {
      log::warning("{} cannot be used yet: {}", options_.remote->name(), outage_);
    }
  }
}

void Replicator::refresh(const std::stop_token& stop) {
  const Clock::time_point since = std::exchange(used_up_to_, Clock::now());
  for (std::string& key : catalog_.usage().since(since)) used_.insert(std::move(key));
  for (auto key = used_.begin(); key != used_.end() && !stop.stop_requested();) {
    const auto synced = sync_states_.find(*key);
    const bool is_due = !synced || Clock::now() >= synced->due_at;
    if (is_due) try_reconcile(*key, stop);
    key = is_due ? used_.erase(key) : std::next(key);
  }
}

bool Replicator::try_reconcile(const std::string& key, const std::stop_token& stop,
                               const cache::Store::OutboxItem* item) {
  try {
    if (!reconcile(key, stop)) return false;
    if (item != nullptr) exchange_.mark_sent(*item);
    return true;
  } catch (const cache::RemoteError&) {
    throw;
  } catch (const std::exception& error) {
    log::debug("entry {} cannot be settled with the upstream yet: {}", key, error.what());
    remember_sync(key, {.pause = options_.longest_pause});
    return false;
  }
}

/// Gives the side with the lower record the higher one. False if ours has yet to be sent.
bool Replicator::reconcile(const std::string& key, const std::stop_token& stop) {
  for (int race = 0; race < kMaxRaces; ++race) {
    const std::optional<cache::Record> own = exchange_.record(key);
    if (!own) return true;
    const auto synced = sync_states_.find(key);
    const bool unchanged = synced && synced->own == own->rank();
    if (unchanged && synced->refused && Clock::now() < synced->due_at) return false;
    const cache::Remote::Fetched fetched = options_.remote->record(
        key, unchanged ? synced->version : "", {Clock::now() + options_.background_timeout, stop});
    if (unchanged && !fetched.version.empty() && fetched.version == synced->version) {
      remember_sync(key, {own->rank(), fetched.version, pause_after(synced->pause)});
      return true;
    }

    const std::optional<cache::Record> theirs = read_or_ignore(key, fetched);
    const auto is_trusted = [this](const cache::Record& record) {
      return exchange_.keyring().accepts(record.statement(), record.signature());
    };
    if (own->rank() <= cache::rank_of(theirs)) {
      try_take(*theirs, stop);
    } else if (catalog_.store().state(key).for_reader) {
      log::debug("entry {} is not sent, since it was made for a caller who may not compile", key);
    } else if (theirs && !is_trusted(*own) && is_trusted(*theirs)) {
      log::debug("entry {} is not sent, since machines like this one would lose a plan that they trust", key);
    } else if (const Offer outcome = offer(*own, fetched.version, stop); outcome != Offer::settled) {
      if (outcome == Offer::lost_race) continue;
      return false;
    }
    remember_sync(key, {own->rank(), fetched.version, options_.shortest_pause});
    return true;
  }
  remember_sync(key, {.pause = options_.longest_pause});
  return false;
}

/// A record that makes no sense is one to write over.
std::optional<cache::Record> Replicator::read_or_ignore(const std::string& key,
                                                        const cache::Remote::Fetched& fetched) const {
  try {
    return read(key, fetched);
  } catch (const Error& error) {
    log::warning("at {}, {}", options_.remote->name(), error.what());
    return std::nullopt;
  }
}

/// A record that is at fault is not looked at again until it changes. Other failures are thrown.
void Replicator::try_take(const cache::Record& record, const std::stop_token& stop) {
  try {
    take(record, {.stop = stop});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_request) throw;
    note_unusable(record.key(), error.what());
  }
}

void Replicator::remember_sync(const std::string& key, SyncState synced) {
  synced.due_at = Clock::now() + synced.pause;
  sync_states_.put(key, std::make_shared<SyncState>(std::move(synced)), 2 * sizeof(SyncState));
}

}  // namespace kernmill::daemon
