#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "cache/keyring.hpp"
#include "cache/shape_index.hpp"
#include "cache/store.hpp"
#include "core/artifact.hpp"
#include "daemon/catalog/usage.hpp"
#include "daemon/target.hpp"
#include "daemon/util/bounded_map.hpp"
#include "daemon/util/watchers.hpp"

namespace kernmill::daemon {

/// The wall clock, which may step either way. Usage::now() is for times that are compared.
int64_t unix_seconds();

/// Of two entries that differ in their driver alone, whether the first is the one to try first.
bool is_better_twin(const Entry& one, const Entry& other);

/// An entry in memory. One that is unchecked must not be served for a device of this machine.
struct Cached {
  Entry entry;
  std::string plan_id;
  std::string plan_json;
  cache::EntryState state;
  std::shared_ptr<LastUse> last_use;
};
using CachedPtr = std::shared_ptr<const Cached>;

/// A plan that has passed the gates on its target's device.
struct Admission {
  const Target& target;
  const Artifact& artifact;
  std::vector<Trial> trials;
  std::string replaces;   ///< The id of the plan that it was made from; empty for a key's first.
  bool improved = false;  ///< Its launches are not that plan's: they beat them in a paired_benchmark.
  std::string revision;   ///< Empty for this compiler's.
  /// It is made of stored binaries, for a caller who may not compile. The upstream is not told of it, and it
  /// is stored only where there is room to spare.
  bool for_reader = false;
};

/// What the daemon may serve: the store, with the entries in use kept in memory. Every change to the store
/// goes through here. Thread-safe. A lookup that finds nothing returns null.
class Catalog {
 public:
  struct Options {
    cache::Keyring keyring;
    std::optional<int64_t> max_bytes;
  };

  /// How records from elsewhere came here.
  struct Delivery {
    bool checked = false;    ///< They have passed the gates on a device here.
    bool announce = true;    ///< The upstream may not have them.
    bool lifts_pins = true;  ///< A plan that is not pinned may replace one that is.
    cache::Durability durability = cache::Durability::synced;
  };

  /// What a scrub found.
  struct Findings {
    int64_t kept = 0;
    int64_t dropped = 0;
    bool repaired = false;  ///< The store's files were damaged.
  };

  Catalog(cache::Database& database, TaskPool& io_pool, std::string revision, Options options);

  /// Neither reads the store nor waits for its writers.
  CachedPtr in_memory(std::string_view key) const { return memory_.find(key); }
  CachedPtr find(std::string_view key);
  /// The target's own entry, or else one for other constraints that stands in for it.
  CachedPtr find(const Target& target);
  /// The same, or else any entry whose plan meets the target's constraints.
  CachedPtr find_usable(const Target& target);
  /// Whether a tune could give the entry a better plan, or one from this compiler.
  bool needs_tuning(const Entry& entry) const;

  /// The only way in for a plan made here. Returns null, and changes nothing, unless the key's plan is still
  /// the one that the admission replaces; or if the entry was restored, or is pinned and its launches would
  /// change.
  CachedPtr admit(const Admission& admission);
  CachedPtr set_pinned(std::string_view key, bool pinned);
  /// At a user's word. False if there is no such entry.
  bool remove(std::string_view key);
  /// Takes away an entry that proved damaged or wrong, so that the next request makes it anew.
  void discard(std::string_view key);
  /// The same, unless the key has come by any other entry than one that was admitted for a reader.
  void discard_if_for_reader(std::string_view key);

  // catalog_sharing.cpp

  /// What others may be told about the key, signed if it is this machine's own work. A plan of reduced
  /// coverage is never told.
  std::optional<cache::Record> record(std::string_view key);
  /// The only way in for entries from elsewhere. Takes those that outrank what their keys have, all together
  /// or not at all, and says how many. Throws Error(invalid_request) if one lacks a trusted signature, and
  /// Error(too_large) if they would not fit.
  size_t adopt(std::span<const cache::Record> records, const Binaries& binaries, Delivery delivery);
  /// The same for one record, which may be a deletion.
  bool adopt(const cache::Record& record, const Binaries& binaries, Delivery delivery);
  /// Goes back to these entries at a user's word, whatever their keys have, all together or not at all. Each
  /// is pinned and raised above what it replaces, so that tunes leave it and other machines take it. One that
  /// would lose its signature by that is pinned here alone. `copies` are for this machine's own drivers, and
  /// others are not told of them until they are checked. Says how many it changed. The caller verifies them.
  /// Throws Error(too_large) as adopt() does.
  size_t restore(std::vector<Entry> entries, std::vector<Entry> copies, const Binaries& binaries);
  /// Whether the key was restored here, and the record would change its plan or lift its pin. Until it is
  /// unpinned here, adopt() then leaves the record out whatever its rank.
  bool is_restored_against(const cache::Record& record);
  /// Throws as adopt() does for the want of a signature.
  void verify(const cache::Record& record) const;
  /// An unchecked entry has passed the gates, or has failed them and goes. Nothing happens if it has been
  /// replaced since.
  void conclude_check(const Cached& seen, bool passed);
  void refuse(const Entry& entry) { store_.refuse(entry); }
  /// The entries for the target's workload, in any spelling, on its model of device under other drivers, the
  /// best first. None if the target's own entry was deleted, since they would bring its launches back.
  std::vector<CachedPtr> twins(const Target& target);
  void mark_sent(const cache::Store::OutboxItem& item) { store_.mark_sent(item); }
  /// `listener` is called, with locks held, whenever the outbox may have grown.
  void on_outbox_change(std::function<void()> listener);
  /// `listener` is called, with no lock held, with each key that another machine deletes, and with the entry
  /// that it had here, if any.
  void on_deletion(std::function<void(std::string_view key, const Entry* entry)> listener);
  const cache::Keyring& keyring() const { return options_.keyring; }

  // catalog_upkeep.cpp

  /// Takes away the replaced plans whose time is up.
  void collect();
  /// Holds the store's files to the size limit. Cheap while they are within it. Not for two threads at once.
  void limit_size(const std::stop_token& stop);
  /// Stores the times of use, which hits keep in memory alone.
  void save_usage();
  /// Makes a damaged store sound, if its disk allows that now. Lookups that read the store wait meanwhile.
  Findings repair();
  /// Reads the whole store, repairs it if need be, and discards the entries that have a flaw. Throws
  /// Error(unavailable) if it is stopped or cannot mend what it finds.
  Findings scrub(const std::stop_token& stop);
  /// `listener` is called, with locks held, with each key that is evicted or that another machine deletes.
  void on_loss(std::function<void(std::string_view key)> listener);
  const Usage& usage() const { return usage_; }

  /// If its stored copy is damaged, the entries that need it are discarded.
  std::shared_ptr<const std::string> binary(std::string_view digest);
  /// Empty if one of its binaries is damaged.
  std::optional<Artifact> artifact(const Entry& entry);
  /// See ShapeIndex. The target's own entry is left out.
  std::vector<Entry> neighbours(const Target& target) const;
  std::vector<Entry> similar_shapes(const Target& target) const;

  /// Calls `wake` from another thread once `seen` has been replaced or removed, or `stop` is requested.
  void watch(const Cached& seen, const std::stop_token& stop, std::function<void()> wake);

  const cache::Store& store() const { return store_; }

 private:
  CachedPtr load(std::string_view key);
  CachedPtr remember(Entry entry, cache::EntryState state);
  /// Makes a change known that the store has taken.
  CachedPtr publish(Entry entry, cache::EntryState state);
  std::optional<cache::Record> record_of(std::string_view key);
  void put_all(std::span<const cache::Store::Placement> placements, const Binaries& binaries,
               cache::Durability durability);
  void check_room(std::span<const cache::Store::Placement> placements, const Binaries& binaries) const;
  /// What eviction frees the store down to: a tenth under its limit, so that a full cache does not pay for
  /// that at every miss. Needs a limit.
  int64_t bytes_after_eviction() const { return *options_.max_bytes - *options_.max_bytes / 10; }
  void evict();
  CachedPtr best_sibling(const Target& target, const std::function<bool(const Entry&)>& will_do);
  std::vector<Entry> entries_but(const std::vector<std::string>& keys, std::string_view left_out) const;
  void forget(std::string_view key);
  /// For the log.
  static std::string describe(const Entry& entry);

  cache::Database& database_;
  Options options_;
  cache::Store store_;
  cache::ShapeIndex index_;
  std::string revision_;
  /// Writers own it. Readers share it from reading the store to filling memory_, which so is never stale.
  std::shared_mutex mutex_;
  BoundedMap<Cached> memory_;
  BoundedMap<std::string> binaries_;
  Watchers watchers_;
  Usage usage_{store_.latest_use()};
  std::function<void()> on_outbox_change_;
  std::function<void(std::string_view key)> on_loss_;
  std::function<void(std::string_view key, const Entry* entry)> on_deletion_;
  std::string latest_key_;   ///< Never evicted, since its caller has yet to fetch its binaries.
  int64_t least_bytes_ = 0;  ///< What a compaction would leave of the store's files, as of the last one.
  int64_t evictions_ = 0;
};

}  // namespace kernmill::daemon
