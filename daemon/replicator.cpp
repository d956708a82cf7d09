// The Replicator as a miss sees it. replicator_thread.cpp has what its thread does.

#include "daemon/replicator.hpp"

#include <algorithm>

#include "cache/log.hpp"
#include "core/digest.hpp"

namespace kernmill {
namespace {

constexpr size_t kAgreementBytes = size_t{8} << 20;
constexpr size_t kMaxUnsentCounted = 1000;
constexpr size_t kMaxPlanBytes = size_t{256} << 20;

}  // namespace

Replicator::Replicator(Catalog& catalog, Intake& intake, const Devices& devices, Options options)
    : catalog_(catalog),
      intake_(intake),
      devices_(devices),
      options_(std::move(options)),
      up_(options_.remote != nullptr),
      agreements_(kAgreementBytes) {
  if (!options_.remote) return;
  catalog_.on_news([this] {
    const std::scoped_lock lock(mutex_);
    has_news_ = true;
    changed_.notify_all();
  });
  thread_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
}

void Replicator::stop() {
  if (!thread_.joinable()) return;
  catalog_.on_news(nullptr);
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, options_.record_timeout, [this] { return !is_up() || !(has_news_ || sending_); });
  lock.unlock();
  thread_ = {};
}

std::optional<Replicator::State> Replicator::state() const {
  if (!options_.remote) return std::nullopt;
  const int64_t unsent = std::ssize(catalog_.store().outbox("", kMaxUnsentCounted));
  const std::scoped_lock lock(mutex_);
  return State{options_.remote->name(), up_ ? write_trouble_ : outage_, received_, sent_, unsent};
}

bool Replicator::read_through(const Target& target, const std::stop_token& stop) {
  try {
    return is_up() && look_up(target, stop);
  } catch (const RemoteError& error) {
    if (!stop.stop_requested()) go_down(error);
  } catch (const std::exception& error) {
    log::info("the upstream's plan for {} cannot be tried: {}", label_of(target.workload), error.what());
  }
  return false;
}

bool Replicator::look_up(const Target& target, const std::stop_token& stop) {
  Remote& remote = *options_.remote;
  const Patience patience{Clock::now() + options_.record_timeout, stop};
  const Oversight oversight{.stop = stop, .urgency = Urgency::foreground};
  const auto suits = [&](const std::optional<Record>& record) {
    return record && record->entry() != nullptr && stands_in_for(*record->entry(), target.constraints);
  };
  const auto fetch = [&](const std::string& key) { return read(key, remote.record(key, "", patience)); };

  std::optional<Record> record = fetch(target.key);
  if (record) return take(*record, oversight) && record->entry() != nullptr;

  // Most entries are made with no constraints, and most plans meet those of other callers too.
  const Target plain = make_target(target.workload, target.device, {});
  if (plain.key != target.key) record = fetch(plain.key);
  if (suits(record)) return take(*record, oversight);

  const std::string model_key = entry_key(target.workload.key(), target.device.model(), plain.constraints);
  const std::optional<std::string> twin = remote.twin(model_key, patience);
  record = twin && key_stem(*twin) != key_stem(target.key) ? fetch(*twin) : std::nullopt;
  if (record && (record->entry() == nullptr || kernmill::model_key(*record->entry()) == model_key)) {
    take(*record, oversight);
  }
  return false;
}

/// Nothing if the key has no record there, or one that makes no sense.
std::optional<Record> Replicator::read(const std::string& key, const Remote::Fetched& fetched) const {
  if (fetched.version.empty()) return std::nullopt;
  try {
    Record record = Record::parse(fetched.text);
    if (record.key() == key) return record;
    log::warning("{} answers for the key {} with the record of another", options_.remote->name(), key);
  } catch (const Error& error) {
    log::warning("{} has a malformed record for the key {}: {}", options_.remote->name(), key, error.what());
  }
  return std::nullopt;
}

/// A plan for a device of this machine replaces ours only once it has passed the gates there.
bool Replicator::take(const Record& record, const Oversight& oversight) {
  if (record.rank() <= rank_of(catalog_.record(record.key())) || catalog_.is_restored_against(record))
    return false;
  try {
    catalog_.verify(record);
  } catch (const Error& error) {
    log::warning("from {}, {}", options_.remote->name(), error.what());
    return false;
  }
  std::optional<Binaries> binaries = Binaries();
  const DeviceInfo* device = nullptr;
  if (const Entry* entry = record.entry()) {
    if (catalog_.store().has_refused(*entry)) return false;
    device = devices_.with_fingerprint(entry->plan.device.fingerprint);
    const bool urgent = oversight.urgency == Urgency::foreground;
    binaries = download(*entry, {Clock::now() + (urgent ? options_.binary_timeout : options_.errand_timeout),
                                 oversight.stop});
    if (!binaries || (device != nullptr && !intake_.passes(*entry, *binaries, *device, oversight)))
      return false;
  }
  const bool taken = catalog_.adopt(record, *binaries,
                                    {.checked = device != nullptr, .announce = false, .keep = Keep::anyhow});
  if (taken) ++received_;
  return taken;
}

std::optional<Binaries> Replicator::download(const Entry& entry, const Patience& patience) {
  Binaries binaries;
  size_t total = 0;
  for (const Launch& launch : entry.plan.launches) {
    if (binaries.contains(launch.binary)) continue;
    std::optional<std::string> bytes = catalog_.store().binary(launch.binary);
    if (!bytes) bytes = options_.remote->binary(launch.binary, patience);
    // It may have been evicted since the record was read, which is no fault of the plan's.
    if (!bytes) return std::nullopt;
    total += bytes->size();
    if (total > kMaxPlanBytes || sha256(*bytes) != launch.binary) {
      intake_.refuse(entry,
                     fmt::format("its binary {} is too large, or does not match its digest", launch.binary));
      return std::nullopt;
    }
    binaries.emplace(launch.binary, std::make_shared<const std::string>(std::move(*bytes)));
  }
  return binaries;
}

void Replicator::go_down(const RemoteError& error) {
  const std::scoped_lock lock(mutex_);
  outage_ = error.what();
  has_news_ = true;
  changed_.notify_all();
  if (up_.exchange(false)) {
    log::warning("{} cannot be used, so misses go on without it for now: {}", options_.remote->name(),
                 outage_);
  }
  // Misses that fail together count as one failure.
  if (Clock::now() < retry_at_) return;
  // The pause starts afresh only after a calm spell, so an upstream that keeps relapsing is seldom tried.
  if (Clock::now() > retry_at_ + options_.longest_pause + options_.record_timeout) retry_pause_ = {};
  retry_pause_ = pause_after(retry_pause_);
  retry_at_ = Clock::now() + retry_pause_;
}

Replicator::Clock::duration Replicator::pause_after(Clock::duration pause) const {
  return std::clamp<Clock::duration>(2 * pause, options_.shortest_pause, options_.longest_pause);
}

}  // namespace kernmill
