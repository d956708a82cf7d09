#include "daemon/sharing/record_exchange.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include <fmt/core.h>

#include "core/error.hpp"
#include "log/log.hpp"

namespace kernmill::daemon {
namespace {

bool is_restored_over(const CachedPtr& own, const cache::Rank& offered) {
  return own && own->state.restored && (own->plan_id != offered.plan_id || !offered.pinned);
}

}  // namespace

std::optional<cache::Record> RecordExchange::record(std::string_view key) {
  const CachedStore::Reader reader(entries_);
  return record_of(key, reader.find(key));
}

std::optional<cache::Record> RecordExchange::record_of(std::string_view key, const CachedPtr& cached) const {
  if (!cached || cached->entry.plan.validation.coverage == Validation::Coverage::reduced) {
    auto tombstone = entries_.store().tombstone(key);
    return tombstone ? std::optional(cache::Record(std::move(*tombstone))) : std::nullopt;
  }
  const cache::EntryState& state = cached->state;
  if (state.restored && state.unchecked && !state.received) return std::nullopt;
  Entry entry = cached->entry;
  if (state.pinned_here) entry.pinned = false;
  cache::Record record(std::move(entry));
  // Signing only now covers the entries that are older than the key.
  if (record.signature().empty() && !state.received) {
    record.set_signature(keyring_.sign(record.statement()));
  }
  return record;
}

void RecordExchange::verify(const cache::Record& record) const {
  if (keyring_.accepts(record.statement(), record.signature())) return;
  throw Error(ErrorCode::invalid_request,
              fmt::format("the entry {} {}", record.key(),
                          record.signature().empty()
                              ? "is unsigned, and this daemon takes only what a trusted key has signed"
                              : "was changed after it was signed, or its signer's key is not trusted"));
}

size_t RecordExchange::adopt(std::span<const cache::Record> records, const Binaries& binaries,
                             Delivery delivery) {
  for (const cache::Record& record : records) {
    if (record.entry() == nullptr) throw Error(ErrorCode::invalid_request, "a deletion must come by itself");
    verify(record);
  }
  CachedStore::Writer writer(entries_);
  std::vector<cache::Store::Placement> placements;
  for (const cache::Record& record : records) {
    const cache::Rank rank = record.rank();
    const CachedPtr old = writer.find(record.key());
    if (rank <= cache::rank_of(record_of(record.key(), old))) continue;
    if (is_restored_over(old, rank) || (old && old->entry.pinned && !rank.pinned && !delivery.lifts_pins))
      continue;
    const bool same_plan = old && old->plan_id == rank.plan_id;
    const bool checked = delivery.checked || (same_plan && !old->state.unchecked);
    placements.push_back(
        {.entry = *record.entry(),
         .trials = same_plan ? entries_.store().trials(record.key()) : std::vector<Trial>(),
         .state = {.received = true, .unchecked = !checked, .restored = old && old->state.restored},
         .announce = delivery.announce});
  }
  put_all(writer, placements, binaries, delivery.durability);
  return placements.size();
}

size_t RecordExchange::restore(std::vector<Entry> entries, std::vector<Entry> copies,
                               const Binaries& binaries) {
  CachedStore::Writer writer(entries_);
  std::vector<cache::Store::Placement> placements;
  const auto place = [&](Entry& entry, bool is_copy) {
    const CachedPtr old = writer.find(entry.key);
    const bool same_plan = old && old->plan_id == entry.plan.id();
    const bool keeps_signature = !entry.signature.empty() && !keyring_.can_sign();
    if (same_plan && old->state.restored && (keeps_signature || !old->state.pinned_here)) return;
    const int64_t next =
        std::max(entries_.store().first_generation(entry.key), old ? old->entry.generation + 1 : 0);
    const bool was_pinned = std::exchange(entry.pinned, true);
    // One that needs no change keeps its signature too.
    if (!keeps_signature && (!was_pinned || entry.generation < next)) {
      entry.generation = std::max(entry.generation + 1, next);
      entry.signature = keyring_.sign(cache::Record(entry).statement());
    }
    placements.push_back({.entry = entry,
                          .trials = same_plan ? entries_.store().trials(entry.key) : std::vector<Trial>(),
                          .state = {.received = !is_copy,
                                    .unchecked = !same_plan || old->state.unchecked,
                                    .restored = true,
                                    .pinned_here = keeps_signature && !was_pinned},
                          .announce = !is_copy});
  };
  for (Entry& entry : entries) place(entry, /*is_copy=*/false);
  for (Entry& copy : copies) place(copy, /*is_copy=*/true);
  put_all(writer, placements, binaries, cache::Durability::synced);
  return placements.size();
}

bool RecordExchange::is_restored_against(const cache::Record& record) {
  return is_restored_over(entries_.find(record.key()), record.rank());
}

void RecordExchange::put_all(CachedStore::Writer& writer, std::span<const cache::Store::Placement> placements,
                             const Binaries& binaries, cache::Durability durability) const {
  if (placements.empty()) return;
  check_room(placements, binaries);
  writer.put(placements, binaries, durability);
  writer.evict();
}

bool RecordExchange::adopt(const cache::Record& record, const Binaries& binaries, Delivery delivery) {
  if (const Entry* entry = record.entry()) {
    if (adopt({&record, 1}, binaries, delivery) == 0) return false;
    log::info("{} has a {}plan from another machine", describe(*entry), entry->pinned ? "pinned " : "");
    return true;
  }
  verify(record);
  std::optional<CachedStore::Writer> writer(std::in_place, entries_);
  const CachedPtr cached = writer->find(record.key());
  const std::optional<cache::Record> own = record_of(record.key(), cached);
  // A plan of reduced coverage has no record, and may yet be newer than the deletion.
  if (record.rank() <= cache::rank_of(own) ||
      (cached && cached->entry.generation > record.rank().generation)) {
    return false;
  }
  if (is_restored_over(cached, record.rank())) return false;
  writer->put_tombstone(record.tombstone(), delivery.announce);
  writer->report_loss(record.key());
  if (cached) log::info("{} is deleted by another machine", describe(cached->entry));
  const auto listener = on_deletion_;
  writer.reset();
  if (listener) listener(record.key(), cached ? &cached->entry : nullptr);
  return true;
}

void RecordExchange::check_room(std::span<const cache::Store::Placement> placements,
                                const Binaries& binaries) const {
  if (!entries_.max_bytes() || placements.size() == 1) return;
  int64_t bytes = 0;
  std::set<std::string_view> counted;
  for (const cache::Store::Placement& placement : placements) {
    bytes += cache::Store::bytes_of(placement);
    for (const Launch& launch : placement.entry.plan.launches) {
      if (counted.insert(launch.binary).second) bytes += std::ssize(*binaries.at(launch.binary));
    }
  }
  if (bytes <= entries_.bytes_after_eviction()) return;
  throw Error(ErrorCode::too_large,
              fmt::format("these entries take {} bytes, which is more than nine tenths of this daemon's "
                          "--max-size of {}; raise it, or export fewer",
                          bytes, *entries_.max_bytes()));
}

void RecordExchange::conclude_check(const Cached& seen, bool passed) {
  const std::string& key = seen.entry.key;
  CachedStore::Writer writer(entries_);
  const CachedPtr present = writer.find(key);
  if (!present || present->plan_id != seen.plan_id) return;
  if (passed) {
    writer.mark_checked(*present);
  } else {
    writer.remove(key);
  }
}

void RecordExchange::on_deletion(std::function<void(std::string_view key, const Entry* entry)> listener) {
  const CachedStore::Writer lock(entries_);
  on_deletion_ = std::move(listener);
}

}  // namespace kernmill::daemon
