#pragma once

// RocksDB as we set it up.

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include <rocksdb/db.h>

namespace kernmill::cache::rocks {

/// Memory, descriptors and the time to start are all bounded, whatever the store holds. After a failed write
/// the database takes no other until it is opened again.
/// Whichever version is linked, it writes files that RocksDB 7.8 reads.
rocksdb::Options options();

enum class Mode { read_write, read_only };

/// `db` is null unless the status is ok. To write, it makes the database if there is none.
rocksdb::Status open(const rocksdb::Options& options, const std::filesystem::path& folder, Mode mode,
                     std::shared_ptr<rocksdb::DB>& db);

/// Whether the files that an open database relies on, and would not miss, are still there.
bool has_its_files(const std::filesystem::path& folder, Mode mode);

/// Of the RocksDB that is linked.
std::string version();
/// RocksDB reports what a later version wrote as corruption, and these two tell them apart. The first names a
/// table whose format is not known here, and the second the version that last opened the database.
std::optional<std::string> unsupported_table(const std::filesystem::path& folder);
std::optional<std::string> newer_writer(const std::filesystem::path& folder);

/// Whether a file is wrong or gone, as opposed to a disk or a limit being in the way.
inline bool is_damage(const rocksdb::Status& status) {
  return status.IsCorruption() || status.IsPathNotFound();
}

}  // namespace kernmill::cache::rocks
