#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace kernmill::cache {

/// Changes that are applied together or not at all, in order.
class Batch {
 public:
  struct Change {
    std::string row;
    std::optional<std::string> value;  ///< Empty to erase the row.
  };

  void put(std::string row, std::string value = {}) {
    changes_.push_back({std::move(row), std::move(value)});
  }
  void erase(std::string row) { changes_.push_back({.row = std::move(row)}); }
  const std::vector<Change>& changes() const { return changes_; }

 private:
  std::vector<Change> changes_;
};

/// How safe a write must be before it returns.
enum class Durability {
  best_effort,  ///< While the disk takes no writes, memory will do.
  on_disk,      ///< It survives a kill, or the write fails.
  synced,       ///< It survives a power cut too, as a change must that no compile could bring back.
};

/// An ordered table of text rows in RocksDB, in a StoreFolder. Thread-safe. What is on disk survives a kill
/// of the process; a power cut may lose the batches since the last synced one, but never a part of one.
/// Store, ShapeIndex and JobTable describe their rows.
///
/// It goes on through faults, and trouble() names them. While the disk fails, changes are held in memory,
/// where reads see them. Rows that are damaged read as absent until repair(). Files that are removed from
/// under it count as damage.
class Database {
 public:
  static constexpr size_t kMaxHeldBytes = size_t{64} << 20;

  /// Walks the rows that start with a prefix, as they were when it was made. It starts on the first.
  class Cursor {
   public:
    Cursor(const Database& database, std::string prefix);
    ~Cursor();
    Cursor(const Cursor&) = delete;
    Cursor& operator=(const Cursor&) = delete;

    bool valid() const;
    /// The row's name, less the prefix.
    std::string_view name() const;
    std::string_view value() const;
    void next();
    void previous();
    /// Goes to the first row whose name() is at least `name`.
    void seek(std::string_view name);
    /// Goes to the last row whose name() is at most `name`.
    void seek_back(std::string_view name);

   private:
    struct Walk;
    std::unique_ptr<Walk> walk_;
  };

  /// Throws Error as StoreFolder does, if a newer RocksDB wrote what this one cannot read, and
  /// if there is no store and none can be made.
  explicit Database(const std::filesystem::path& folder);
  ~Database();
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;

  /// Throws Error(unavailable) if the machine fails to read a row that may be there, and sound.
  std::optional<std::string> get(std::string_view row) const;
  /// Throws Error(unavailable) if it can neither write nor hold the batch.
  void write(const Batch& batch, Durability durability = Durability::best_effort);

  /// Empty while all is well.
  std::string trouble() const;
  /// Whether its only trouble is that it may not write its folder, with room left to hold changes.
  bool is_read_only() const;
  /// Writes what is held, if the disk takes it again. Cheap otherwise. The caller of this and of the two
  /// below must have no cursor.
  void resume();
  /// Reads every file against its checksums, so that is_damaged() knows.
  void scrub();
  bool is_damaged() const;
  /// Replaces a damaged database with what salvage() finds in it, while readers wait. Then `put_in_order`
  /// must make those rows agree; after a kill, all this is done again. False if it did not, or not yet.
  bool repair(const std::function<void()>& put_in_order);
  /// Unlike the rest, this never waits for the repair.
  bool is_being_repaired() const;

  /// The size of its files. Erased rows keep their room until they are compacted away.
  int64_t bytes_on_disk() const;
  /// Rewrites every file without its erased rows. Reads and writes go on meanwhile.
  void compact(const std::stop_token& stop);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kernmill::cache
