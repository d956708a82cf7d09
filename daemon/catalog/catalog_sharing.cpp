// What the Catalog tells other machines, and takes from them.

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include <fmt/core.h>

#include "core/error.hpp"
#include "daemon/catalog/catalog.hpp"
#include "log/log.hpp"

namespace kernmill::daemon {
namespace {

constexpr size_t kMaxTwins = 64;

bool holds_against(const CachedPtr& own, const cache::Rank& offered) {
  return own && own->state.restored && (own->plan_id != offered.plan_id || !offered.pinned);
}

}  // namespace

bool is_better_twin(const Entry& one, const Entry& other) {
  const auto order = std::pair(one.pinned, one.plan.tuned) <=> std::pair(other.pinned, other.plan.tuned);
  if (std::is_neq(order)) return std::is_gt(order);
  return strverscmp(one.provenance.driver.c_str(), other.provenance.driver.c_str()) > 0;
}

std::optional<cache::Record> Catalog::record(std::string_view key) {
  const std::shared_lock lock(mutex_);
  return record_of(key);
}

std::optional<cache::Record> Catalog::record_of(std::string_view key) {
  const CachedPtr cached = load(key);
  if (!cached || cached->entry.plan.validation.coverage == Validation::Coverage::reduced) {
    auto tombstone = store_.tombstone(key);
    return tombstone ? std::optional(cache::Record(std::move(*tombstone))) : std::nullopt;
  }
  const cache::EntryState& state = cached->state;
  if (state.restored && state.unchecked && !state.received) return std::nullopt;
  Entry entry = cached->entry;
  if (state.pinned_here) entry.pinned = false;
  cache::Record record(std::move(entry));
  // Signing only now covers the entries that are older than the key.
  if (record.signature().empty() && !state.received) {
    record.set_signature(keyring().sign(record.statement()));
  }
  return record;
}

void Catalog::verify(const cache::Record& record) const {
  if (keyring().accepts(record.statement(), record.signature())) return;
  throw Error(ErrorCode::invalid_request,
              fmt::format("the entry {} {}", record.key(),
                          record.signature().empty()
                              ? "is unsigned, and this daemon takes only what a trusted key has signed"
                              : "was changed after it was signed, or its signer's key is not trusted"));
}

size_t Catalog::adopt(std::span<const cache::Record> records, const Binaries& binaries, Delivery delivery) {
  for (const cache::Record& record : records) {
    if (record.entry() == nullptr) throw Error(ErrorCode::invalid_request, "a deletion must come by itself");
    verify(record);
  }
  const std::scoped_lock lock(mutex_);
  std::vector<cache::Store::Placement> placements;
  for (const cache::Record& record : records) {
    const cache::Rank rank = record.rank();
    if (rank <= cache::rank_of(record_of(record.key()))) continue;
    const CachedPtr old = load(record.key());
    if (holds_against(old, rank) || (old && old->entry.pinned && !rank.pinned && !delivery.lifts_pins))
      continue;
    const bool same_plan = old && old->plan_id == rank.plan_id;
    const bool checked = delivery.checked || (same_plan && !old->state.unchecked);
    placements.push_back(
        {.entry = *record.entry(),
         .trials = same_plan ? store_.trials(record.key()) : std::vector<Trial>(),
         .state = {.received = true, .unchecked = !checked, .restored = old && old->state.restored},
         .announce = delivery.announce});
  }
  put_all(placements, binaries, delivery.durability);
  return placements.size();
}

size_t Catalog::restore(std::vector<Entry> entries, std::vector<Entry> copies, const Binaries& binaries) {
  const std::scoped_lock lock(mutex_);
  std::vector<cache::Store::Placement> placements;
  const auto place = [&](Entry& entry, bool is_copy) {
    const CachedPtr old = load(entry.key);
    const bool same_plan = old && old->plan_id == entry.plan.id();
    const bool keeps_signature = !entry.signature.empty() && !keyring().can_sign();
    if (same_plan && old->state.restored && (keeps_signature || !old->state.pinned_here)) return;
    const int64_t next = std::max(store_.first_generation(entry.key), old ? old->entry.generation + 1 : 0);
    const bool was_pinned = std::exchange(entry.pinned, true);
    // One that needs no change keeps its signer's word too.
    if (!keeps_signature && (!was_pinned || entry.generation < next)) {
      entry.generation = std::max(entry.generation + 1, next);
      entry.signature = keyring().sign(cache::Record(entry).statement());
    }
    placements.push_back({.entry = entry,
                          .trials = same_plan ? store_.trials(entry.key) : std::vector<Trial>(),
                          .state = {.received = !is_copy,
                                    .unchecked = !same_plan || old->state.unchecked,
                                    .restored = true,
                                    .pinned_here = keeps_signature && !was_pinned},
                          .announce = !is_copy});
  };
  for (Entry& entry : entries) place(entry, /*is_copy=*/false);
  for (Entry& copy : copies) place(copy, /*is_copy=*/true);
  put_all(placements, binaries, cache::Durability::synced);
  return placements.size();
}

bool Catalog::is_restored_against(const cache::Record& record) {
  return holds_against(find(record.key()), record.rank());
}

void Catalog::put_all(std::span<const cache::Store::Placement> placements, const Binaries& binaries,
                      cache::Durability durability) {
  if (placements.empty()) return;
  check_room(placements, binaries);
  store_.put(placements, binaries, usage_.now(), durability);
  for (const cache::Store::Placement& placement : placements) publish(placement.entry, placement.state);
  evict();
}

bool Catalog::adopt(const cache::Record& record, const Binaries& binaries, Delivery delivery) {
  if (const Entry* entry = record.entry()) {
    if (adopt({&record, 1}, binaries, delivery) == 0) return false;
    log::info("{} has a {}plan from another machine", describe(*entry), entry->pinned ? "pinned " : "");
    return true;
  }
  verify(record);
  std::unique_lock lock(mutex_);
  const std::optional<cache::Record> own = record_of(record.key());
  const CachedPtr cached = load(record.key());
  // A plan of reduced coverage has no record, and may yet be newer than the deletion.
  if (record.rank() <= cache::rank_of(own) ||
      (cached && cached->entry.generation > record.rank().generation)) {
    return false;
  }
  if (holds_against(cached, record.rank())) return false;
  store_.put_tombstone(record.tombstone(), delivery.announce);
  forget(record.key());
  if (on_loss_) on_loss_(record.key());
  if (on_outbox_change_) on_outbox_change_();
  if (cached) log::info("{} is deleted by another machine", describe(cached->entry));
  const auto listener = on_deletion_;
  lock.unlock();
  if (listener) listener(record.key(), cached ? &cached->entry : nullptr);
  return true;
}

void Catalog::check_room(std::span<const cache::Store::Placement> placements,
                         const Binaries& binaries) const {
  if (!options_.max_bytes || placements.size() == 1) return;
  int64_t bytes = 0;
  std::set<std::string_view> counted;
  for (const cache::Store::Placement& placement : placements) {
    bytes += cache::Store::bytes_of(placement);
    for (const Launch& launch : placement.entry.plan.launches) {
      if (counted.insert(launch.binary).second) bytes += std::ssize(*binaries.at(launch.binary));
    }
  }
  if (bytes <= bytes_after_eviction()) return;
  throw Error(ErrorCode::too_large,
              fmt::format("these entries take {} bytes, which is more than nine tenths of this daemon's "
                          "--max-size of {}; raise it, or export fewer",
                          bytes, *options_.max_bytes));
}

void Catalog::conclude_check(const Cached& seen, bool passed) {
  const std::string& key = seen.entry.key;
  const std::scoped_lock lock(mutex_);
  const CachedPtr present = load(key);
  if (!present || present->plan_id != seen.plan_id) return;
  if (passed) {
    store_.mark_checked(key);
    cache::EntryState state = present->state;
    state.unchecked = false;
    remember(present->entry, state);
  } else {
    store_.remove(key);
    forget(key);
  }
}

std::vector<CachedPtr> Catalog::twins(const Target& target) {
  std::vector<Target> spellings = respellings(target);
  spellings.push_back(target);
  std::vector<CachedPtr> found;
  for (const Target& spelling : spellings) {
    if (store_.tombstone(spelling.key)) return {};
    const std::string wanted = entry_key(spelling.workload.key(), target.device.model(), target.constraints);
    for (const std::string& key : store_.twins(key_stem(wanted), kMaxTwins)) {
      CachedPtr twin = key_stem(key) == key_stem(spelling.key) ? nullptr : find(key);
      if (twin && stands_in_for(twin->entry, target.constraints)) found.push_back(std::move(twin));
    }
  }
  std::ranges::sort(found, is_better_twin, &Cached::entry);
  return found;
}

void Catalog::on_outbox_change(std::function<void()> listener) {
  const std::scoped_lock lock(mutex_);
  on_outbox_change_ = std::move(listener);
}

void Catalog::on_deletion(std::function<void(std::string_view key, const Entry* entry)> listener) {
  const std::scoped_lock lock(mutex_);
  on_deletion_ = std::move(listener);
}

}  // namespace kernmill::daemon
