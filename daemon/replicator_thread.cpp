// What the Replicator's thread does.

#include <utility>

#include "cache/log.hpp"
#include "daemon/replicator.hpp"

namespace kernmill {
namespace {

constexpr size_t kNewsAtOnce = 64;
/// Each race that is lost raises the upstream's record, so a few turns end any but a crowded one.
constexpr int kMaxRaces = 4;

}  // namespace

void Replicator::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    changed_.wait_for(lock, stop, options_.shortest_pause, [this] { return has_news_ && is_up(); });
    if (stop.stop_requested() || (!is_up() && Clock::now() < retry_at_)) continue;
    const bool has_news = sending_ = std::exchange(has_news_, false);
    lock.unlock();
    catch_up(has_news, stop);
    lock.lock();
    sending_ = false;
    changed_.notify_all();
  }
}

void Replicator::catch_up(bool has_news, const std::stop_token& stop) {
  try {
    if (!is_up()) {
      probe(stop);
      log::info("{} answers again", options_.remote->name());
      up_ = true;
    }
    if (has_news || Clock::now() >= resend_at_) send_outbox(stop);
    refresh(stop);
  } catch (const RemoteError& error) {
    if (!stop.stop_requested()) go_down(error);
  }
}

/// Throws RemoteError unless the upstream answers within the time limit of a miss.
void Replicator::probe(const std::stop_token& stop) const {
  const Patience patience{Clock::now() + options_.record_timeout, stop};
  const std::string no_key(64, '0');
  options_.remote->record(no_key, "", patience);
  options_.remote->twin(no_key, patience);
  options_.remote->binary(no_key, patience);
}

/// What cannot be settled now stays in the outbox, and does not hold up the rest.
void Replicator::send_outbox(const std::stop_token& stop) {
  std::string after;
  for (bool more = true; more;) {
    const std::vector<Store::News> page = catalog_.store().outbox(after, kNewsAtOnce);
    for (const Store::News& news : page) {
      if (stop.stop_requested() || Clock::now() < write_at_) return;
      try_settle(news.key, stop, &news);
      after = news.key;
    }
    more = page.size() == kNewsAtOnce;
  }
  resend_at_ = Clock::now() + options_.longest_pause;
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

void Replicator::try_settle(const std::string& key, const std::stop_token& stop, const Store::News* news) {
  try {
    if (settle(key, stop) && news != nullptr) catalog_.mark_sent(*news);
  } catch (const RemoteError&) {
    throw;
  } catch (const std::exception& error) {
    log::debug("entry {} cannot be settled with the upstream yet: {}", key, error.what());
    agree(key, {.pause = options_.longest_pause});
  }
}

/// Gives the side with the lower record the higher one. False if ours has yet to be sent.
bool Replicator::settle(const std::string& key, const std::stop_token& stop) {
  for (int race = 0; race < kMaxRaces; ++race) {
    const std::optional<Record> own = catalog_.record(key);
    if (!own) return true;
    const auto agreed = agreements_.find(key);
    const bool unchanged = agreed && agreed->own == own->rank();
    const Remote::Fetched fetched = options_.remote->record(key, unchanged ? agreed->version : "",
                                                            {Clock::now() + options_.errand_timeout, stop});
    if (unchanged && !fetched.version.empty() && fetched.version == agreed->version) {
      agree(key, {own->rank(), fetched.version, pause_after(agreed->pause)});
      return true;
    }

    const std::optional<Record> theirs = read(key, fetched);
    if (own->rank() <= rank_of(theirs)) {
      take(*theirs, {.stop = stop});
    } else if (Clock::now() < write_at_) {
      break;
    } else if (!offer(*own, fetched.version, stop)) {
      continue;
    }
    agree(key, {own->rank(), fetched.version, options_.shortest_pause});
    return true;
  }
  agree(key, {.pause = options_.longest_pause});
  return false;
}

void Replicator::agree(const std::string& key, Agreement agreement) {
  agreement.due_at = Clock::now() + agreement.pause;
  agreements_.put(key, std::make_shared<Agreement>(std::move(agreement)), 2 * sizeof(Agreement));
}

/// False if it is worth offering again.
bool Replicator::offer(const Record& record, const std::string& seen_version, const std::stop_token& stop) {
  const auto artifact = record.entry() != nullptr ? catalog_.artifact(*record.entry()) : Artifact();
  if (!artifact) return true;
  std::string trouble;
  bool settled = true;
  try {
    settled = options_.remote->send(record, artifact->binaries, seen_version,
                                    {Clock::now() + options_.errand_timeout, stop});
    if (settled) ++sent_;
  } catch (const RemoteError& error) {
    // An upstream that cannot be written, as when its disk is full, may still be worth reading.
    if (error.kind() == RemoteError::Kind::unreachable) probe(stop);
    trouble = fmt::format("it does not take this machine's entries: {}", error.what());
    // A machine that may only read keeps its outbox, in case that changes.
    settled = error.kind() == RemoteError::Kind::rejected;
    if (!settled) write_at_ = Clock::now() + options_.longest_pause;
  }
  const std::scoped_lock lock(mutex_);
  if (!trouble.empty() && trouble != write_trouble_) log::warning("{}: {}", options_.remote->name(), trouble);
  write_trouble_ = trouble;
  return settled;
}

}  // namespace kernmill
