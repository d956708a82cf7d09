// What the Replicator's thread does.

#include <utility>

#include "cache/log.hpp"
#include "daemon/replicator.hpp"

namespace kernmill::daemon {
namespace {

/// Each race that is lost raises the upstream's record, so a few turns end any but a crowded one.
constexpr int kMaxRaces = 4;

}  // namespace

void Replicator::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    changed_.wait_for(lock, stop, options_.shortest_pause, [this] { return has_news_ && is_up(); });
    if (stop.stop_requested() || (!is_up() && Clock::now() < retry_at_)) continue;
    const bool has_news = std::exchange(has_news_, false);
    lock.unlock();
    catch_up(has_news, stop);
    lock.lock();
  }
}

void Replicator::catch_up(bool has_news, const std::stop_token& stop) {
  try {
    if (!is_up()) {
      probe(stop);
      log::info("{} answers again", options_.remote->name());
      up_ = true;
    }
    if (Clock::now() >= greet_at_) greet(stop);
    if (has_news || Clock::now() >= resend_at_) send_outbox(stop);
    refresh(stop);
  } catch (const cache::RemoteError& error) {
    if (!stop.stop_requested()) go_down(error);
  } catch (const Error& error) {
    log::warning("cannot catch up with {} for now: {}", options_.remote->name(), error.what());
    resend_at_ = Clock::now() + options_.shortest_pause;
  }
}

/// Throws RemoteError unless the upstream answers within the time limit of a miss.
void Replicator::probe(const std::stop_token& stop) {
  const cache::Patience patience{Clock::now() + options_.record_timeout, stop};
  const std::string no_key(64, '0');
  options_.remote->record(no_key, "", patience);
  options_.remote->twin(no_key, patience);
  options_.remote->binary(no_key, patience);
  greet_at_ = Clock::time_point::max();
  const std::scoped_lock lock(mutex_);
  outage_.clear();
}

/// Shows a wrong address or token before any miss does. Misses still try the upstream, which may only be
/// starting too.
void Replicator::greet(const std::stop_token& stop) {
  try {
    probe(stop);
  } catch (const cache::RemoteError& error) {
    if (stop.stop_requested()) return;
    ++errors_;
    greet_at_ = Clock::now() + options_.longest_pause / 6;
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
    const auto agreed = agreements_.find(*key);
    const bool is_due = !agreed || Clock::now() >= agreed->due_at;
    if (is_due) try_settle(*key, stop);
    key = is_due ? used_.erase(key) : std::next(key);
  }
}

bool Replicator::try_settle(const std::string& key, const std::stop_token& stop,
                            const cache::Store::News* news) {
  try {
    if (!settle(key, stop)) return false;
    if (news != nullptr) catalog_.mark_sent(*news);
    return true;
  } catch (const cache::RemoteError&) {
    throw;
  } catch (const std::exception& error) {
    log::debug("entry {} cannot be settled with the upstream yet: {}", key, error.what());
    agree(key, {.pause = options_.longest_pause});
    return false;
  }
}

/// Gives the side with the lower record the higher one. False if ours has yet to be sent.
bool Replicator::settle(const std::string& key, const std::stop_token& stop) {
  for (int race = 0; race < kMaxRaces; ++race) {
    const std::optional<cache::Record> own = catalog_.record(key);
    if (!own) return true;
    const auto agreed = agreements_.find(key);
    const bool unchanged = agreed && agreed->own == own->rank();
    if (unchanged && agreed->refused && Clock::now() < agreed->due_at) return false;
    const cache::Remote::Fetched fetched = options_.remote->record(
        key, unchanged ? agreed->version : "", {Clock::now() + options_.errand_timeout, stop});
    if (unchanged && !fetched.version.empty() && fetched.version == agreed->version) {
      agree(key, {own->rank(), fetched.version, pause_after(agreed->pause)});
      return true;
    }

    const std::optional<cache::Record> theirs = read_or_ignore(key, fetched);
    const auto is_trusted = [this](const cache::Record& record) {
      return catalog_.keyring().accepts(record.statement(), record.signature());
    };
    if (own->rank() <= cache::rank_of(theirs)) {
      try_take(*theirs, stop);
    } else if (catalog_.store().standing(key).for_reader) {
      log::debug("entry {} is not sent, since it was made for a caller who may not compile", key);
    } else if (theirs && !is_trusted(*own) && is_trusted(*theirs)) {
      log::debug("entry {} is not sent, since machines like this one would lose a plan that they trust", key);
    } else if (const Offer outcome = offer(*own, fetched.version, stop); outcome != Offer::settled) {
      if (outcome == Offer::lost_race) continue;
      return false;
    }
    agree(key, {own->rank(), fetched.version, options_.shortest_pause});
    return true;
  }
  agree(key, {.pause = options_.longest_pause});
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

void Replicator::agree(const std::string& key, Agreement agreement) {
  agreement.due_at = Clock::now() + agreement.pause;
  agreements_.put(key, std::make_shared<Agreement>(std::move(agreement)), 2 * sizeof(Agreement));
}

}  // namespace kernmill::daemon
