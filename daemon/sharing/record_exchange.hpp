#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "cache/keyring.hpp"
#include "cache/record.hpp"
#include "daemon/catalog/cached_store.hpp"

namespace kernmill::daemon {

/// The store's side of replication: what other machines are told about a key, and which of their records
/// replace ours. It does no I/O but the store's; the Replicator, the hub's routes and bundles carry the
/// records. Thread-safe, with no lock of its own: each change is one CachedStore::Writer.
class RecordExchange {
 public:
  /// How records from elsewhere came here.
  struct Delivery {
    bool checked = false;    ///< They have passed the gates on a device here.
    bool announce = true;    ///< The upstream may not have them.
    bool lifts_pins = true;  ///< A plan that is not pinned may replace one that is.
    cache::Durability durability = cache::Durability::synced;
  };

  /// Both must outlive it.
  RecordExchange(CachedStore& entries, const cache::Keyring& keyring)
      : entries_(entries), keyring_(keyring) {}

  /// What others may be told about the key, signed if it is this machine's own work. A plan of reduced
  /// coverage is never told.
  std::optional<cache::Record> record(std::string_view key);
  /// The only way in for entries from elsewhere. Takes those that outrank what their keys have, all together
  /// or not at all, and says how many. Throws Error(invalid_request) if one lacks a trusted signature, and
  /// Error(too_large) if they would not fit.
  size_t adopt(std::span<const cache::Record> records, const Binaries& binaries, Delivery delivery);
  /// The same for one record, which may be a deletion.
  bool adopt(const cache::Record& record, const Binaries& binaries, Delivery delivery);
  /// Rolls back to these entries at a user's request, whatever their keys have, all together or not at all.
  /// Each is pinned and raised above what it replaces, so that tunes leave it and other machines take it. One
  /// that would lose its signature by that is pinned here alone. `copies` are for this machine's own drivers,
  /// and others are not told of them until they are checked. Says how many it changed. The caller verifies
  /// them. Throws Error(too_large) as adopt() does.
  size_t restore(std::vector<Entry> entries, std::vector<Entry> copies, const Binaries& binaries);
  /// Whether the key was restored here, and the record would change its plan or lift its pin. Until it is
  /// unpinned here, adopt() then leaves the record out whatever its rank.
  bool is_restored_against(const cache::Record& record);
  /// Throws as adopt() does if it lacks a trusted signature.
  void verify(const cache::Record& record) const;
  /// An unchecked entry has passed the gates, or has failed them and goes. Nothing happens if it has been
  /// replaced since.
  void conclude_check(const Cached& seen, bool passed);
  /// See Store.
  void refuse(const Entry& entry) { entries_.refuse(entry); }
  void mark_sent(const cache::Store::OutboxItem& item) { entries_.mark_sent(item); }

  /// See CachedStore.
  void on_outbox_change(std::function<void()> listener) { entries_.on_outbox_change(std::move(listener)); }
  /// `listener` is called, with no lock held, with each key that another machine deletes, and with the entry
  /// that it had here, if any.
  void on_deletion(std::function<void(std::string_view key, const Entry* entry)> listener);

  const cache::Keyring& keyring() const { return keyring_; }

 private:
  // The callers of these hold the CachedStore's lock.
  /// `cached` is the key's entry, or null.
  std::optional<cache::Record> record_of(std::string_view key, const CachedPtr& cached) const;
  void put_all(CachedStore::Writer& writer, std::span<const cache::Store::Placement> placements,
               const Binaries& binaries, cache::Durability durability) const;
  void check_room(std::span<const cache::Store::Placement> placements, const Binaries& binaries) const;

  CachedStore& entries_;
  const cache::Keyring& keyring_;
  std::function<void(std::string_view key, const Entry* entry)> on_deletion_;  ///< Guarded by that lock too.
};

}  // namespace kernmill::daemon
