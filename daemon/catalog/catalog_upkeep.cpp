// How the Catalog keeps sound, and within its size.

#include <algorithm>
#include <limits>

#include "core/error.hpp"
#include "daemon/catalog/catalog.hpp"
#include "log/log.hpp"

namespace kernmill::daemon {
namespace {

constexpr size_t kVictimsAtOnce = 64;
constexpr size_t kKeysAtOnce = 1024;

}  // namespace

void Catalog::collect() {
  const int64_t bytes = store_.totals().bytes;
  store_.collect(usage_.now());
  if (store_.totals().bytes != bytes) binaries_.clear();
  // They would only fill the memory that is left for plans while the disk takes no writes.
  if (usage_.is_due() && database_.trouble().empty()) save_usage();
  const std::scoped_lock lock(mutex_);
  evict();
}

void Catalog::limit_size(const std::stop_token& stop) {
  if (!options_.max_bytes || !database_.trouble().empty()) return;
  const int64_t limit = *options_.max_bytes;
  const int64_t on_disk = database_.bytes_on_disk();
  // Files that a compaction has replaced linger until their readers are done.
  least_bytes_ = std::min(least_bytes_, on_disk);
  // Pinned plans may hold the files above the limit, and rewriting them again would not help.
  if (on_disk <= std::max(limit, least_bytes_ + limit / 10)) return;

  const auto evictions = [this] {
    const std::shared_lock lock(mutex_);
    return evictions_;
  };
  const int64_t before = evictions();
  database_.compact(stop);
  least_bytes_ = database_.bytes_on_disk();
  // What was evicted meanwhile is still in the files, so their size says nothing.
  if (evictions() != before) least_bytes_ = std::min(least_bytes_, store_.totals().bytes);
}

Catalog::Findings Catalog::repair() {
  // A repair clears the damage before it has put the rows in order.
  if (!database_.is_damaged() && !database_.is_being_repaired()) return {};
  const std::scoped_lock lock(mutex_);
  const int64_t counted = store_.totals().entries;
  if (!database_.repair([this] { store_.rebuild(usage_.now()); })) return {};
  memory_.clear();
  binaries_.clear();
  const int64_t kept = store_.totals().entries;
  log::warning("the store is repaired, and has {} entries", kept);
  return {.kept = kept, .dropped = std::max<int64_t>(counted - kept, 0), .repaired = true};
}

Catalog::Findings Catalog::scrub(const std::stop_token& stop) {
  database_.scrub();
  Findings findings = repair();
  if (findings.repaired) return findings;
  if (database_.is_damaged()) throw Error(ErrorCode::unavailable, database_.trouble());
  for (auto keys = store_.keys({}, kKeysAtOnce); !keys.empty();
       keys = store_.keys(keys.back(), kKeysAtOnce)) {
    if (stop.stop_requested()) throw Error(ErrorCode::unavailable, "the scrub was interrupted");
    for (const std::string& key : keys) {
      if (store_.flaw_in(key).empty()) continue;
      // What looked like a flaw may have been a change under way.
      const std::scoped_lock lock(mutex_);
      const std::string flaw = store_.flaw_in(key);
      if (flaw.empty()) continue;
      log::warning("entry {} is dropped: {}", key, flaw);
      store_.remove(key);
      forget(key);
      ++findings.dropped;
    }
  }
  findings.kept = store_.totals().entries;
  return findings;
}

void Catalog::save_usage() { store_.mark_used(usage_.take_changes()); }

void Catalog::on_loss(std::function<void(std::string_view key)> listener) {
  const std::scoped_lock lock(mutex_);
  on_loss_ = std::move(listener);
}

void Catalog::evict() {
  if (!options_.max_bytes || store_.totals().bytes <= *options_.max_bytes) return;
  const auto has_room = [&] { return store_.totals().bytes <= bytes_after_eviction(); };
  const cache::Store::Totals before = store_.totals();
  save_usage();
  store_.collect(std::numeric_limits<int64_t>::max());
  binaries_.clear();
  for (bool progress = true; progress && !has_room();) {
    progress = false;
    for (const std::string& key : store_.least_used(kVictimsAtOnce)) {
      if (has_room() || key == latest_key_) continue;
      log::debug("entry {} makes room for others", key);
      if (!store_.remove(key)) continue;
      forget(key);
      if (on_loss_) on_loss_(key);
      ++evictions_;
      progress = true;
    }
  }
  if (const cache::Store::Totals after = store_.totals(); after.entries < before.entries) {
    log::info(
        "evicted {} of {} entries, the least recently used, since {} bytes were over the --max-size of {}",
        before.entries - after.entries, before.entries, before.bytes, *options_.max_bytes);
  }
}

}  // namespace kernmill::daemon
