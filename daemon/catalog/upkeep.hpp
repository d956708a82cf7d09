#pragma once

#include <cstdint>
#include <stop_token>

#include "cache/database.hpp"
#include "daemon/catalog/cached_store.hpp"

namespace kernmill::daemon {

/// Keeps the store sound and within its size. It has no thread: the daemon calls it periodically, and
/// /v1/verify calls scrub(). Thread-safe but for limit_size(). It has no lock of its own, and takes a
/// CachedStore::Writer for each change.
class Upkeep {
 public:
  /// What a repair or a scrub found.
  struct Findings {
    int64_t kept = 0;
    int64_t dropped = 0;
    bool repaired = false;  ///< The store's files were damaged.
  };

  /// Repairs the store if it is damaged. Both must outlive it.
  Upkeep(CachedStore& entries, cache::Database& database) : entries_(entries), database_(database) {
    repair();
  }

  /// Takes away the replaced plans whose time is up, saves the times of use if that is due, and evicts.
  void collect();
  /// Holds the store's files to the size limit. Cheap while they are within it. Not for two threads at once.
  void limit_size(const std::stop_token& stop);
  /// Makes a damaged store sound, if its disk allows that now. Lookups that read the store wait meanwhile.
  Findings repair();
  /// Reads the whole store, repairs it if need be, and discards the entries that have a flaw. Throws
  /// Error(unavailable) if it is stopped or cannot repair what it finds.
  Findings scrub(const std::stop_token& stop);
  /// Stores the times of use now.
  void save_usage() { entries_.save_usage(); }

 private:
  CachedStore& entries_;
  cache::Database& database_;
  int64_t least_bytes_ = 0;  ///< What a compaction would leave of the store's files, as of the last one.
};

}  // namespace kernmill::daemon
