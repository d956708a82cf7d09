#include "cache/rocks.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <type_traits>
#include <utility>

#include <rocksdb/cache.h>
#include <rocksdb/env.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/listener.h>
#include <rocksdb/sst_file_reader.h>
#include <rocksdb/table.h>
#include <rocksdb/version.h>

#include "log/log.hpp"

namespace kernmill::cache::rocks {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMiB = size_t{1} << 20;
constexpr uint32_t kTableFormat = 5;

/// RocksDB's own logger writes a file beside the data, and aborts the process when that disk is full.
class Logger : public rocksdb::Logger {
 public:
  Logger() : rocksdb::Logger(rocksdb::InfoLogLevel::ERROR_LEVEL) {}

  void Logv(const char*, va_list) override {}
  void Logv(rocksdb::InfoLogLevel level, const char* format, va_list arguments) override {
    if (level != rocksdb::InfoLogLevel::ERROR_LEVEL && level != rocksdb::InfoLogLevel::FATAL_LEVEL) return;
    std::array<char, 1024> line{};
    std::vsnprintf(line.data(), line.size(), format, arguments);
    log::debug("RocksDB: {}", line.data());
  }
};

/// RocksDB recovers by itself from a full disk alone. Opening it again serves for every failure.
class NoRecovery : public rocksdb::EventListener {
 public:
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason, rocksdb::Status, bool* recover) override {
    *recover = false;
  }
};

/// RocksDB would take such a folder for a new database, and delete its tables.
bool has_lost_its_root(const fs::path& folder) {
  std::error_code ignored;
  return !fs::exists(folder / "CURRENT", ignored) &&
         std::ranges::any_of(fs::directory_iterator(folder, ignored), [](const fs::path& file) {
           return file.extension() == ".sst" || file.extension() == ".log";
         });
}

/// A table of any format ends with that format's number, and then a magic number.
uint32_t format_of(const fs::path& table) {
  constexpr std::streamoff kFromEnd = -12;
  uint32_t format = 0;
  std::ifstream file(table, std::ios::binary);
  file.seekg(kFromEnd, std::ios::end).read(reinterpret_cast<char*>(&format), sizeof format);
  return format;
}

}  // namespace

rocksdb::Options options() {
  rocksdb::BlockBasedTableOptions table;
  table.format_version = kTableFormat;
  table.checksum = rocksdb::kXXH3;
  table.index_type = rocksdb::BlockBasedTableOptions::kBinarySearch;
  table.block_cache = rocksdb::NewLRUCache(24 * kMiB, 2);
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  table.cache_index_and_filter_blocks = true;
  table.pin_l0_filter_and_index_blocks_in_cache = true;

  rocksdb::Options options;
  options.info_log = std::make_shared<Logger>();
  options.listeners.push_back(std::make_shared<NoRecovery>());
  options.max_bgerror_resume_count = 0;
  // By default, damage to the log would silently drop every later write.
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.compression = rocksdb::kLZ4Compression;
  options.wal_compression = rocksdb::kNoCompression;
  options.write_buffer_size = 8 * kMiB;
  options.target_file_size_base = 32 * kMiB;
  options.max_bytes_for_level_base = 64 * kMiB;
  options.level_compaction_dynamic_level_bytes = true;
  options.max_open_files = 256;
  options.max_file_opening_threads = 2;
  options.max_manifest_file_size = 8 * kMiB;
  options.allow_fallocate = false;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  return options;
}

rocksdb::Status open(const rocksdb::Options& options, const fs::path& folder, Mode mode,
                     std::shared_ptr<rocksdb::DB>& db) {
  db.reset();
  if (has_lost_its_root(folder)) return rocksdb::Status::Corruption("the file CURRENT is gone");
  std::conditional_t<(ROCKSDB_MAJOR >= 10), std::unique_ptr<rocksdb::DB>, rocksdb::DB*> opened = nullptr;
  rocksdb::Status status;
  if (mode == Mode::read_only) {
    status = rocksdb::DB::OpenForReadOnly(options, folder, &opened);
  } else {
    rocksdb::Options creating = options;
    creating.create_if_missing = true;
    status = rocksdb::DB::Open(creating, folder, &opened);
  }
  db = std::shared_ptr<rocksdb::DB>(std::exchange(opened, nullptr));
  return status;
}

bool has_its_files(const fs::path& folder, Mode mode) {
  // A failure to look, as for want of descriptors, proves nothing.
  std::error_code error;
  if (!fs::exists(folder / "CURRENT", error)) return static_cast<bool>(error);
  const auto is_log = [](const fs::path& file) { return file.extension() == ".log"; };
  return mode == Mode::read_only || std::ranges::any_of(fs::directory_iterator(folder, error), is_log) ||
         error;
}

std::string version() { return rocksdb::GetRocksVersionAsString(); }

std::optional<std::string> unsupported_table(const fs::path& folder) {
  constexpr uint32_t kMaxPlausibleFormat = 99;
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
    const uint32_t format = file.extension() == ".sst" ? format_of(file) : 0;
    if (format <= kTableFormat || format > kMaxPlausibleFormat) continue;
    if (rocksdb::SstFileReader(options()).Open(file).ToString().find("format_version") != std::string::npos) {
      return fmt::format("{} has format_version {}", file.filename().string(), format);
    }
  }
  return std::nullopt;
}

std::optional<std::string> newer_writer(const fs::path& folder) {
  constexpr std::string_view kSetting = "rocksdb_version=";
  fs::path latest;
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
    if (file.stem().native().starts_with("OPTIONS-") && strverscmp(file.c_str(), latest.c_str()) > 0) {
      latest = file;
    }
  }
  std::ifstream settings(latest);
  for (std::string word; settings >> word;) {
    if (!word.starts_with(kSetting)) continue;
    word.erase(0, kSetting.size());
    if (strverscmp(word.c_str(), version().c_str()) > 0) return word;
  }
  return std::nullopt;
}

}  // namespace kernmill::cache::rocks
