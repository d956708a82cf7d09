#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>

#include "cache/database.hpp"
#include "cache/rocks.hpp"
#include "cache/store_folder.hpp"

namespace kernmill::cache {

struct Database::State {
  /// Both locks, at a time when nobody else has `db`.
  using ExclusiveAccess = std::pair<std::unique_lock<std::mutex>, std::unique_lock<std::mutex>>;

  explicit State(const std::filesystem::path& path) : folder(path) {}

  /// Null while the files cannot be read at all.
  std::shared_ptr<rocksdb::DB> handle() {
    const std::scoped_lock lock(mutex);
    return db;
  }
  /// Remembers damage, and logs any other failure to read.
  void note_read(const rocksdb::Status& status);
  /// RocksDB goes on writing to files that have been removed, and reports no error. The caller holds
  /// `writing`, and not `mutex`.
  void look_for_files();

  /// Throws Error(unavailable) if the others do not let go soon.
  ExclusiveAccess wait_for_exclusive_access();
  bool is_worth_trying();
  void try_reopening();
  bool try_salvaging(const std::function<void()>& put_in_order);

  // The callers of these hold `mutex`; the last two also need exclusive access.
  void note_failure(const rocksdb::Status& status);
  rocksdb::Status reopen();
  rocksdb::Status write_held();

  StoreFolder folder;
  std::mutex repairing;  ///< Held all through a repair, which lets go of the others to put the rows in order.
  std::atomic<bool> salvaging = false;
  std::mutex writing;
  std::mutex mutex;  ///< Guards all below. It is taken last, and readers hold it only for a moment.
  std::shared_ptr<rocksdb::DB> db;
  /// Changes that the disk has yet to take. They come before what it has.
  std::map<std::string, std::optional<std::string>, std::less<>> held;
  size_t held_bytes = 0;
  std::string failure;  ///< Why nothing is written to the disk; empty if it is.
  std::string damage;   ///< The first sign that a repair is due.
  std::chrono::steady_clock::time_point retry_at;
};

/// Applies all the changes or none. Each has a row and an optional value.
rocksdb::Status write_changes(rocksdb::DB& db, const auto& changes, Durability durability) {
  rocksdb::WriteBatch batch;
  for (const auto& [row, value] : changes) {
    if (rocksdb::Status status = value ? batch.Put(row, *value) : batch.Delete(row); !status.ok())
      return status;
  }
  rocksdb::WriteOptions options;
  options.sync = durability == Durability::synced;
  return db.Write(options, &batch);
}

}  // namespace kernmill::cache
