// The Database's reads and writes. database_recovery.cpp has how it is opened, and how it gets over failures.

#include "cache/database.hpp"

#include <atomic>

#include <rocksdb/utilities/write_batch_with_index.h>

#include "cache/database_state.hpp"
#include "cache/rocks.hpp"
#include "core/error.hpp"
#include "log/log.hpp"

namespace kernmill::cache {
namespace {

namespace fs = std::filesystem;

size_t size_of(const std::string& row, const std::optional<std::string>& value) {
  constexpr size_t kNodeBytes = 128;
  return kNodeBytes + row.size() + (value ? value->size() : 0);
}

}  // namespace

std::optional<std::string> Database::get(std::string_view row) const {
  std::unique_lock lock(state_->mutex);
  if (const auto held = state_->held.find(row); held != state_->held.end()) return held->second;
  const std::shared_ptr<rocksdb::DB> db = state_->db;
  lock.unlock();
  if (!db) return std::nullopt;
  std::string value;
  const rocksdb::Status status = db->Get({}, row, &value);
  if (status.ok()) return value;
  if (status.IsNotFound()) return std::nullopt;
  state_->note_read(status);
  if (rocks::is_damage(status)) return std::nullopt;
  throw Error(ErrorCode::unavailable, "the store cannot be read: " + status.ToString());
}

void Database::write(const Batch& batch, Durability durability) {
  State& state = *state_;
  const std::scoped_lock writing(state.writing);
  state.look_for_files();
  std::unique_lock lock(state.mutex);
  if (state.failure.empty()) {
    lock.unlock();
    const rocksdb::Status status = write_changes(*state.db, batch.changes(), durability);
    if (status.ok()) return;
    lock.lock();
    state.note_failure(status);
  }
  size_t bytes = state.held_bytes;
  for (const auto& [row, value] : batch.changes()) bytes += size_of(row, value);
  if (durability != Durability::best_effort || bytes > kMaxHeldBytes) {
    throw Error(ErrorCode::unavailable, "the store cannot be written: " + state.failure);
  }
  for (const auto& [row, value] : batch.changes()) {
    if (const auto old = state.held.find(row); old != state.held.end()) bytes -= size_of(row, old->second);
    state.held[row] = value;
  }
  state.held_bytes = bytes;
}

int64_t Database::bytes_on_disk() const {
  int64_t total = 0;
  std::error_code gone;
  for (const fs::directory_entry& file : fs::directory_iterator(state_->folder.rows(), gone)) {
    const auto size = static_cast<int64_t>(file.file_size(gone));
    if (!gone) total += size;
  }
  return total;
}

void Database::compact(const std::stop_token& stop) {
  std::atomic<bool> cancelled = false;
  const std::stop_callback cancel(stop, [&] { cancelled = true; });
  rocksdb::CompactRangeOptions options;
  options.exclusive_manual_compaction = false;
  options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
  options.canceled = &cancelled;
  const std::shared_ptr<rocksdb::DB> db = state_->handle();
  if (!db) return;
  const rocksdb::Status status = db->CompactRange(options, nullptr, nullptr);
  if (status.ok() || cancelled) return;
  const std::scoped_lock lock(state_->writing, state_->mutex);
  state_->note_failure(status);
}

struct Database::Cursor::Walk {
  State& database;
  std::string prefix;
  std::string end = prefix + '\xff';
  rocksdb::Slice lower = prefix;
  rocksdb::Slice upper = end;
  std::shared_ptr<rocksdb::DB> db;
  std::unique_ptr<rocksdb::WriteBatchWithIndex> held;
  std::unique_ptr<rocksdb::Iterator> rows;

  /// Notes a failure at once, since the next seek would wipe it out.
  void check() const {
    if (!rows->Valid() && !rows->status().ok()) database.note_read(rows->status());
  }
};

Database::Cursor::Cursor(const Database& database, std::string prefix)
    : walk_(new Walk{*database.state_, std::move(prefix)}) {
  Walk& walk = *walk_;
  rocksdb::ReadOptions options;
  options.iterate_lower_bound = &walk.lower;
  options.iterate_upper_bound = &walk.upper;

  std::unique_lock lock(walk.database.mutex);
  walk.db = walk.database.db;
  walk.rows.reset(walk.db ? walk.db->NewIterator(options) : rocksdb::NewEmptyIterator());
  const auto& held = walk.database.held;
  for (auto row = held.lower_bound(walk.prefix); row != held.end() && row->first < walk.end; ++row) {
    if (!walk.held) {
      walk.held = std::make_unique<rocksdb::WriteBatchWithIndex>(rocksdb::BytewiseComparator(), 0, true);
    }
    row->second ? walk.held->Put(row->first, *row->second) : walk.held->Delete(row->first);
  }
  lock.unlock();
  if (walk.held) walk.rows.reset(walk.held->NewIteratorWithBase(walk.rows.release()));
  seek({});
}

Database::Cursor::~Cursor() = default;

bool Database::Cursor::valid() const { return walk_->rows->Valid(); }

std::string_view Database::Cursor::name() const {
  return walk_->rows->key().ToStringView().substr(walk_->prefix.size());
}

std::string_view Database::Cursor::value() const { return walk_->rows->value().ToStringView(); }

void Database::Cursor::next() {
  walk_->rows->Next();
  walk_->check();
}

void Database::Cursor::previous() {
  walk_->rows->Prev();
  walk_->check();
}

void Database::Cursor::seek(std::string_view name) {
  walk_->rows->Seek(walk_->prefix + std::string(name));
  walk_->check();
}

void Database::Cursor::seek_back(std::string_view name) {
  walk_->rows->SeekForPrev(walk_->prefix + std::string(name));
  walk_->check();
}

}  // namespace kernmill::cache
