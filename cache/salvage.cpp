// RocksDB's own RepairDB drops a whole table for one bad block, so the tables are read here one by one.

#include "cache/salvage.hpp"

#include <algorithm>
#include <stdexcept>
#include <vector>

#include <fmt/core.h>
#include <rocksdb/sst_file_reader.h>

#include "log/log.hpp"

namespace kernmill::cache {
namespace {

namespace fs = std::filesystem;

void require(const rocksdb::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

/// In the order of their numbers.
std::vector<fs::path> files_in(const fs::path& folder, std::string_view extension) {
  std::vector<fs::path> files;
  for (const fs::path& file : fs::directory_iterator(folder)) {
    if (file.extension() == extension) files.push_back(file);
  }
  std::ranges::sort(files, {}, [](const fs::path& file) { return std::pair(file.native().size(), file); });
  return files;
}

/// Of two tables with one row, the later has the later value.
std::vector<fs::path> tables_by_age(const fs::path& folder) {
  std::vector<std::pair<uint64_t, fs::path>> dated;
  for (fs::path& file : files_in(folder, ".sst")) {
    rocksdb::SstFileReader table(rocks::options());
    // A compacted table has a new number, but the time of the oldest that went into it.
    dated.emplace_back(table.Open(file).ok() ? table.GetTableProperties()->creation_time : 0,
                       std::move(file));
  }
  std::ranges::stable_sort(dated, {}, &std::pair<uint64_t, fs::path>::first);
  std::vector<fs::path> tables;
  tables.reserve(dated.size());
  for (auto& [time, file] : dated) tables.push_back(std::move(file));
  return tables;
}

/// Finds some readable row after the damage that follows `last`, by ever longer leaps. Names are ASCII.
bool leap(rocksdb::Iterator& rows, std::string last) {
  if (last.empty()) last.push_back(' ');
  for (; !last.empty(); last.pop_back()) {
    while (last.back() >= ' ' && last.back() < '~') {
      ++last.back();
      if (rows.Seek(last); rows.status().ok()) return rows.Valid();
    }
  }
  return false;
}

class Rescue {
 public:
  Rescue(const StoreFolder& folder, rocksdb::DB& target) : folder_(folder), target_(target) {}

  void take_table(const fs::path& file) {
    rocksdb::SstFileReader table(rocks::options());
    const bool whole = table.Open(file).ok() && copy(table.NewIterator({})) && table.VerifyChecksum().ok();
    dispose_of(file, whole);
  }

  /// Only a database can read a log, so an empty one is given them as its own.
  void take_logs(const std::vector<fs::path>& logs) {
    constexpr int kFirstFreeNumber = 100;
    const fs::path host = folder_.salvage() / "host";
    fs::remove_all(host);
    rocksdb::Options options = rocks::options();
    std::shared_ptr<rocksdb::DB> db;
    require(rocks::open(options, host, rocks::Mode::read_write, db));
    db.reset();
    for (size_t i = 0; i < logs.size(); ++i) {
      fs::copy_file(logs[i], host / fmt::format("{:06}.log", kFirstFreeNumber + i));
    }
    const bool whole = rocks::open(options, host, rocks::Mode::read_only, db).ok();
    options.wal_recovery_mode = rocksdb::WALRecoveryMode::kSkipAnyCorruptedRecords;
    if (whole || rocks::open(options, host, rocks::Mode::read_only, db).ok()) copy(db->NewIterator({}));
    db.reset();
    for (const fs::path& file : logs) dispose_of(file, whole);
    fs::remove_all(host);
  }

 private:
  /// Takes the iterator over. False if some rows could not be read.
  bool copy(rocksdb::Iterator* source) {
    const std::unique_ptr<rocksdb::Iterator> rows(source);
    bool whole = true;
    std::string last;
    const auto keep = [&] { require(target_.Put({}, rows->key(), rows->value())); };
    rows->SeekToFirst();
    while (true) {
      for (; rows->Valid(); rows->Next()) {
        keep();
        last = rows->key().ToString();
      }
      if (rows->status().ok()) return whole;
      whole = false;
      // The leap may have passed over sound rows, which are reached from behind.
      const bool landed = leap(*rows, last);
      if (!landed) rows->SeekToLast();
      const std::string landing = landed ? rows->key().ToString() : "";
      for (; rows->Valid() && rows->key().compare(last) > 0; rows->Prev()) keep();
      if (!landed) return false;
      rows->Seek(last = landing);
    }
  }

  void dispose_of(const fs::path& file, bool whole) {
    require(target_.Flush({}));
    if (whole) {
      fs::remove(file);
      return;
    }
    fs::create_directories(folder_.damaged());
    fs::rename(file, folder_.damaged() / file.filename());
    log::warning("{} could not be read in full, and is set aside in {}", file.filename().string(),
                 folder_.damaged().string());
  }

  const StoreFolder& folder_;
  rocksdb::DB& target_;
};

}  // namespace

std::shared_ptr<rocksdb::DB> salvage(const StoreFolder& folder) {
  if (!fs::exists(folder.salvage())) {
    fs::remove_all(folder.damaged());
    fs::create_directories(folder.rows());
    fs::rename(folder.rows(), folder.salvage());
  }
  std::shared_ptr<rocksdb::DB> db;
  const rocksdb::Status status = rocks::open(rocks::options(), folder.rows(), rocks::Mode::read_write, db);
  // A copy that is damaged in its turn must not stand in the way of every later attempt.
  if (rocks::is_damage(status)) fs::remove_all(folder.rows());
  require(status);

  Rescue rescue(folder, *db);
  for (const fs::path& table : tables_by_age(folder.salvage())) rescue.take_table(table);
  rescue.take_logs(files_in(folder.salvage(), ".log"));
  return db;
}

}  // namespace kernmill::cache
