#include "daemon/catalog/catalog.hpp"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <tuple>

#include <nlohmann/json.hpp>

#include "log/log.hpp"

namespace kernmill::daemon {
namespace {

constexpr size_t kMaxSiblings = 64;
constexpr size_t kMaxTwins = 64;

}  // namespace

bool is_better_twin(const Entry& one, const Entry& other) {
  const auto order = std::pair(one.pinned, one.plan.tuned) <=> std::pair(other.pinned, other.plan.tuned);
  if (std::is_neq(order)) return std::is_gt(order);
  return strverscmp(one.provenance.driver.c_str(), other.provenance.driver.c_str()) > 0;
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
  std::vector<std::string> keys;
  for (const Target& variant : variants_of(target))
    std::ranges::move(store().siblings(variant.key, kMaxSiblings), std::back_inserter(keys));
  CachedPtr best;
  for (const std::string& key : keys) {
    CachedPtr sibling = find(key);
    if (!sibling || !will_do(sibling->entry)) continue;
    if (!best || rank(sibling->entry) > rank(best->entry)) best = std::move(sibling);
  }
  return best;
}

std::vector<CachedPtr> Catalog::twins(const Target& target) {
  std::vector<CachedPtr> found;
  for (const Target& variant : variants_of(target)) {
    if (store().tombstone(variant.key)) return {};
    const std::string wanted = entry_key(variant.workload.key(), target.device.model(), target.constraints);
    for (const std::string& key : store().twins(key_stem(wanted), kMaxTwins)) {
      CachedPtr twin = key_stem(key) == key_stem(variant.key) ? nullptr : find(key);
      if (twin && stands_in_for(twin->entry, target.constraints)) found.push_back(std::move(twin));
    }
  }
  std::ranges::sort(found, is_better_twin, &Cached::entry);
  return found;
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
    } else if (auto stored = store().entry(key)) {
      entries.push_back(std::move(*stored));
    }
  }
  return entries;
}

bool Catalog::needs_tuning(const Entry& entry) const {
  return !entry.pinned && (!entry.plan.tuned || entry.provenance.revision != revision_);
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

CachedPtr Catalog::admit(const Admission& admission) {
  const Target& target = admission.target;
  CachedStore::Writer writer(entries_);
  const CachedPtr old = writer.find(target.key);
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
                                : store().first_generation(target.key),
              .pinned = old && old->entry.pinned};
  // A tune that only confirms another machine's plan keeps that machine's signature.
  const bool confirmed = old && cache::Record(entry).statement() == cache::Record(old->entry).statement();
  if (confirmed) entry.signature = old->entry.signature;
  // A check at the whole shape leaves it a reader's entry; only a tune ends that.
  const bool for_reader = admission.for_reader || (old && old->state.for_reader && !entry.plan.tuned);
  const cache::Store::Placement placement{
      entry,
      admission.trials,
      {.received = confirmed && old->state.received, .for_reader = for_reader},
      !for_reader};
  if (admission.for_reader && entries_.max_bytes() &&
      store().totals().bytes + cache::Store::bytes_of(placement) > entries_.bytes_after_eviction()) {
    return make_cached(std::move(entry), placement.state, std::make_shared<LastUse>());
  }
  CachedPtr cached = writer.put({&placement, 1}, admission.artifact.binaries, cache::Durability::best_effort);
  writer.evict();
  return cached;
}

CachedPtr Catalog::set_pinned(std::string_view key, bool pinned) {
  CachedStore::Writer writer(entries_);
  CachedPtr old = writer.find(key);
  if (!old || old->entry.pinned == pinned) return old;
  Entry entry = old->entry;
  entry.pinned = pinned;
  if (!old->state.pinned_here) {
    ++entry.generation;
    entry.signature = keyring_.sign(cache::Record(entry).statement());
  }
  const cache::Store::Placement placement{
      entry, store().trials(key), {old->state.received, old->state.unchecked}};
  CachedPtr cached = writer.put({&placement, 1}, {}, cache::Durability::synced);
  log::info("{} is {}", describe(entry), pinned ? "pinned" : "unpinned");
  return cached;
}

bool Catalog::remove(std::string_view key) {
  CachedStore::Writer writer(entries_);
  const CachedPtr old = writer.find(key);
  if (!old) return writer.remove(key);
  cache::Tombstone tombstone{old->entry.key, old->entry.generation + 1};
  tombstone.signature = keyring_.sign(cache::Record(tombstone).statement());
  writer.put_tombstone(tombstone, /*announce=*/true);
  log::info("{} is deleted", describe(old->entry));
  return true;
}

void Catalog::discard(std::string_view key) { CachedStore::Writer(entries_).remove(key); }

void Catalog::discard_if_for_reader(std::string_view key) {
  CachedStore::Writer writer(entries_);
  if (store().state(key).for_reader) writer.remove(key);
}

}  // namespace kernmill::daemon
