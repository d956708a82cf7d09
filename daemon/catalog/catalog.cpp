#include "daemon/catalog/catalog.hpp"

#include <algorithm>
#include <chrono>
#include <iterator>

#include <nlohmann/json.hpp>

#include "log/log.hpp"

namespace kernmill::daemon {
namespace {

constexpr size_t kEntryMemoryBytes = size_t{48} << 20;
constexpr size_t kBinaryMemoryBytes = size_t{16} << 20;
constexpr size_t kMaxSiblings = 64;

CachedPtr make_cached(Entry entry, cache::EntryState state, std::shared_ptr<LastUse> last_use) {
  const auto cached = std::make_shared<Cached>();
  cached->state = state;
  cached->last_use = std::move(last_use);
  cached->plan_id = entry.plan.id();
  cached->plan_json = dump_json(entry.plan);
  cached->entry = std::move(entry);
  return cached;
}

}  // namespace

int64_t unix_seconds() { return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()); }

Catalog::Catalog(cache::Database& database, TaskPool& io_pool, std::string revision, Options options)
    : database_(database),
      options_(std::move(options)),
      store_(database),
      index_(database),
      revision_(std::move(revision)),
      memory_(kEntryMemoryBytes),
      binaries_(kBinaryMemoryBytes),
      watchers_(io_pool) {
  repair();
}

CachedPtr Catalog::find(std::string_view key) {
  if (CachedPtr cached = in_memory(key)) return cached;
  const std::shared_lock lock(mutex_);
  return load(key);
}

CachedPtr Catalog::find(const Target& target) {
  if (CachedPtr own = find(target.key)) return own;
  return best_sibling(target, [&](const Entry& entry) { return stands_in_for(entry, target.constraints); });
}

CachedPtr Catalog::find_usable(const Target& target) {
  if (CachedPtr found = find(target)) return found;
  return best_sibling(target, [&](const Entry& entry) { return entry.plan.satisfies(target.constraints); });
}

CachedPtr Catalog::best_sibling(const Target& target, const std::function<bool(const Entry&)>& will_do) {
  const auto rank = [](const Entry& entry) {
    return std::tuple(entry.pinned, entry.plan.tuned, -entry.plan.time_us);
  };
  std::vector<std::string> keys = store_.siblings(target.key, kMaxSiblings);
  for (const Target& other : respellings(target))
    std::ranges::move(store_.siblings(other.key, kMaxSiblings), std::back_inserter(keys));
  CachedPtr best;
  for (const std::string& key : keys) {
    CachedPtr sibling = find(key);
    if (!sibling || !will_do(sibling->entry)) continue;
    if (!best || rank(sibling->entry) > rank(best->entry)) best = std::move(sibling);
  }
  return best;
}

bool Catalog::needs_tuning(const Entry& entry) const {
  return !entry.pinned && (!entry.plan.tuned || entry.provenance.revision != revision_);
}

CachedPtr Catalog::admit(const Admission& admission) {
  const Target& target = admission.target;
  const std::scoped_lock lock(mutex_);
  const CachedPtr old = load(target.key);
  if ((old ? old->plan_id : "") != admission.replaces) return nullptr;
  if (old && (old->state.restored || (old->entry.pinned && admission.improved))) return nullptr;

  Entry entry{.key = target.key,
              .constraints = target.constraints,
              .plan = admission.artifact.plan,
              .source_digests = admission.artifact.source_digests,
              .provenance = {.revision = admission.revision.empty() ? revision_ : admission.revision,
                             .model = target.device.model(),
                             .driver = target.device.driver,
                             .created_at = unix_seconds(),
                             .traits = dump_json(target.device.traits())},
              .generation = old ? old->entry.generation + (admission.improved ? 1 : 0)
                                : store_.first_generation(target.key),
              .pinned = old && old->entry.pinned};
  // A tune that only confirms another machine's plan leaves it that machine's word.
  const bool confirmed = old && cache::Record(entry).statement() == cache::Record(old->entry).statement();
  if (confirmed) entry.signature = old->entry.signature;
  // A check at the whole shape does not make it anybody else's, as a tune does.
  const bool for_reader = admission.for_reader || (old && old->state.for_reader && !entry.plan.tuned);
  const cache::Store::Placement placement{
      entry,
      admission.trials,
      {.received = confirmed && old->state.received, .for_reader = for_reader},
      !for_reader};
  if (admission.for_reader && options_.max_bytes &&
      store_.totals().bytes + cache::Store::bytes_of(placement) > bytes_after_eviction()) {
    return make_cached(std::move(entry), placement.state, std::make_shared<LastUse>());
  }
  store_.put({&placement, 1}, admission.artifact.binaries, usage_.now());
  CachedPtr cached = publish(std::move(entry), placement.state);
  evict();
  return cached;
}

CachedPtr Catalog::set_pinned(std::string_view key, bool pinned) {
  const std::scoped_lock lock(mutex_);
  CachedPtr old = load(key);
  if (!old || old->entry.pinned == pinned) return old;
  Entry entry = old->entry;
  entry.pinned = pinned;
  if (!old->state.pinned_here) {
    ++entry.generation;
    entry.signature = keyring().sign(cache::Record(entry).statement());
  }
  const cache::Store::Placement placement{
      entry, store_.trials(key), {old->state.received, old->state.unchecked}};
  store_.put({&placement, 1}, {}, usage_.now(), cache::Durability::synced);
  log::info("{} is {}", describe(entry), pinned ? "pinned" : "unpinned");
  return publish(std::move(entry), placement.state);
}

bool Catalog::remove(std::string_view key) {
  const std::scoped_lock lock(mutex_);
  const CachedPtr old = load(key);
  if (!old) return store_.remove(key);
  cache::Tombstone tombstone{old->entry.key, old->entry.generation + 1};
  tombstone.signature = keyring().sign(cache::Record(tombstone).statement());
  store_.put_tombstone(tombstone, /*announce=*/true);
  forget(key);
  if (on_outbox_change_) on_outbox_change_();
  log::info("{} is deleted", describe(old->entry));
  return true;
}

void Catalog::discard(std::string_view key) {
  const std::scoped_lock lock(mutex_);
  store_.remove(key);
  forget(key);
}

void Catalog::discard_if_for_reader(std::string_view key) {
  const std::scoped_lock lock(mutex_);
  if (!store_.state(key).for_reader) return;
  store_.remove(key);
  forget(key);
}

void Catalog::forget(std::string_view key) {
  memory_.erase(key);
  binaries_.clear();
  watchers_.notify(key);
}

std::string Catalog::describe(const Entry& entry) {
  return fmt::format("{} (key {})", label_of(workload_of(entry)), entry.key);
}

std::shared_ptr<const std::string> Catalog::binary(std::string_view digest) {
  if (auto bytes = binaries_.find(digest)) return bytes;
  if (auto stored = store_.binary(digest)) {
    auto bytes = std::make_shared<const std::string>(std::move(*stored));
    binaries_.put(digest, bytes, bytes->size());
    return bytes;
  }
  for (const std::string& key : store_.keys_using(digest)) {
    log::warning("entry {} has lost a binary, and will be compiled again", key);
    discard(key);
  }
  return nullptr;
}

std::optional<Artifact> Catalog::artifact(const Entry& entry) {
  Artifact artifact{.plan = entry.plan, .source_digests = entry.source_digests};
  for (const Launch& launch : entry.plan.launches) {
    auto bytes = binary(launch.binary);
    if (!bytes) return std::nullopt;
    artifact.binaries.emplace(launch.binary, std::move(bytes));
  }
  return artifact;
}

std::vector<Entry> Catalog::neighbours(const Target& target) const {
  return entries_but(index_.neighbours(target.workload, target.device), target.key);
}

std::vector<Entry> Catalog::similar_shapes(const Target& target) const {
  return entries_but(index_.similar_shapes(target.workload), target.key);
}

std::vector<Entry> Catalog::entries_but(const std::vector<std::string>& keys,
                                        std::string_view left_out) const {
  std::vector<Entry> entries;
  for (const std::string& key : keys) {
    if (key == left_out) continue;
    if (const CachedPtr cached = in_memory(key)) {
      entries.push_back(cached->entry);
    } else if (auto stored = store_.entry(key)) {
      entries.push_back(std::move(*stored));
    }
  }
  return entries;
}

void Catalog::watch(const Cached& seen, const std::stop_token& stop, std::function<void()> wake) {
  const std::shared_lock lock(mutex_);
  watchers_.watch(seen.entry.key, stop, std::move(wake));
  const CachedPtr present = load(seen.entry.key);
  if (!present || present->plan_id != seen.plan_id) watchers_.notify(seen.entry.key);
}

CachedPtr Catalog::load(std::string_view key) {
  if (CachedPtr cached = in_memory(key)) return cached;
  auto stored = store_.entry(key);
  return stored ? remember(std::move(*stored), store_.state(key)) : nullptr;
}

CachedPtr Catalog::publish(Entry entry, cache::EntryState state) {
  CachedPtr cached = remember(std::move(entry), state);
  cached->last_use->touch();
  latest_key_ = cached->entry.key;
  watchers_.notify(cached->entry.key);
  if (on_outbox_change_) on_outbox_change_();
  return cached;
}

CachedPtr Catalog::remember(Entry entry, cache::EntryState state) {
  auto last_use = usage_.of(entry.key);
  CachedPtr cached = make_cached(std::move(entry), state, std::move(last_use));
  // The parsed plan takes about three times the room of its text.
  memory_.put(cached->entry.key, cached, sizeof(Cached) + 4 * cached->plan_json.size());
  return cached;
}

}  // namespace kernmill::daemon
