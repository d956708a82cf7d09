#pragma once

#include <map>
#include <utility>

#include "cache/store.hpp"
#include "cache/store_rows.hpp"
#include "core/digest.hpp"
#include "core/error.hpp"

namespace kernmill::cache {

inline int64_t size_of(const std::vector<Batch::Change>& rows) {
  int64_t bytes = 0;
  for (const Batch::Change& change : rows) bytes += std::ssize(change.row) + std::ssize(*change.value);
  return bytes;
}

/// One batch in the making, with its effect on the totals. A holder is ID/KEY: one entry's claim on a plan.
class Store::Edit {
 public:
  explicit Edit(Store& store) : store_(store), lock_(store.mutex_), totals_(store.totals_) {}

  Batch& batch() { return batch_; }

  void add_entry(const std::string& key, OwnedRows owns, std::vector<Batch::Change> rows) {
    owns.bytes = size_of(rows);
    for (Batch::Change& change : rows) {
      owns.rows.push_back(change.row);
      batch_.put(std::move(change.row), std::move(*change.value));
    }
    if (!owns.used.empty()) batch_.put(owns.used);
    write_row(batch_, row("owns", key), owns);
    totals_.entries += 1;
    totals_.bytes += owns.bytes;
  }

  void drop_entry(std::string_view key, const OwnedRows& owns) {
    for (const std::string& name : owns.rows) batch_.erase(name);
    if (!owns.used.empty()) batch_.erase(owns.used);
    batch_.erase(row("owns", key));
    totals_.entries -= 1;
    totals_.bytes -= owns.bytes;
  }

  void hold(const std::string& holder, const Digests& digests, const Binaries& binaries) {
    batch_.put(row("plan", holder));
    for (const std::string& digest : digests) {
      if (!held_.contains(digest)) {
        const int64_t size = held_[digest] = keep_binary(digest, binaries);
        if (!Database::Cursor(store_.database_, row("uses", digest, "")).valid()) totals_.bytes += size;
      }
      batch_.put(row("uses", digest, holder), std::to_string(held_.at(digest)));
    }
  }

  void hold_until(const std::string& holder, const Replaced& replaced) {
    write_row(batch_, row("plan", holder), replaced);
    batch_.put(row("expires", fmt::format("{:012}", replaced.expires_at), holder));
  }

  /// Takes effect at the commit, when every hold() is known.
  void release(const std::string& holder, const Digests& digests) { released_[holder] = digests; }

  void forget_totals() { totals_ = {}; }

  void commit(Durability durability = Durability::best_effort) {
    for (const auto& [holder, digests] : released_) drop_references(holder, digests);
    write_row(batch_, "totals", std::pair(totals_.entries, totals_.bytes));
    store_.database_.write(batch_, durability);
    store_.totals_ = totals_;
  }

 private:
  void drop_references(const std::string& holder, const Digests& digests) {
    batch_.erase(row("plan", holder));
    for (const std::string& digest : digests) {
      batch_.erase(row("uses", digest, holder));
      if (held_.contains(digest)) continue;
      Database::Cursor uses(store_.database_, row("uses", digest, ""));
      if (!uses.valid() || uses.name() != holder) continue;
      const int64_t size = number_at_start(uses.value());
      if (uses.next(); uses.valid()) continue;
      batch_.erase(row("binary", digest));
      totals_.bytes -= size;
    }
  }

  /// Writes the binary unless a sound copy is stored, and returns its size.
  int64_t keep_binary(const std::string& digest, const Binaries& binaries) {
    if (const auto stored = store_.binary(digest)) {
      // What a damaged store can still read may be gone after its repair.
      if (store_.database_.is_damaged()) batch_.put(row("binary", digest), *stored);
      return std::ssize(*stored);
    }
    const auto given = binaries.find(digest);
    if (given == binaries.end() || sha256(*given->second) != digest) {
      throw Error(ErrorCode::unavailable, fmt::format("the plan's binary {} is missing or damaged", digest));
    }
    batch_.put(row("binary", digest), *given->second);
    return std::ssize(*given->second);
  }

  Store& store_;
  std::scoped_lock<std::mutex> lock_;
  Batch batch_;
  Totals totals_;
  std::map<std::string, int64_t> held_;  ///< Binaries' sizes, by digest.
  std::map<std::string, Digests> released_;
};

}  // namespace kernmill::cache
