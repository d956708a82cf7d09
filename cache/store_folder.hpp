#pragma once

#include <filesystem>
#include <string_view>

namespace kernmill::cache {

/// A store's folder, which no other process can take while this lives. The kernel lets go of it when its
/// owner dies.
///
///     format      the version of all the rest, on two lines, so that damage does not pass for a newer one
///     rocksdb/    the rows
///     salvage/    only during a repair: the files whose rows have yet to be copied
///     damaged/    the files that the latest repair could not read in full
class StoreFolder {
 public:
  static constexpr int kFormat = 1;

  /// Makes the folder if need be. Throws Error, having changed nothing, if another process has
  /// it, if its format is newer, or if it holds other files and no store.
  explicit StoreFolder(std::filesystem::path path);
  ~StoreFolder();
  StoreFolder(const StoreFolder&) = delete;
  StoreFolder& operator=(const StoreFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path rows() const { return path_ / "rocksdb"; }
  std::filesystem::path salvage() const { return path_ / "salvage"; }
  std::filesystem::path damaged() const { return path_ / "damaged"; }

  /// Whether its path still leads to the folder that was taken.
  bool is_in_place() const;
  /// Takes the folder at its path, as the constructor does. Not while another thread uses this.
  void take();

  /// Whether its mount or its modes forbid writing.
  bool is_read_only() const;
  /// Whether its disk takes a file of some size now.
  bool takes_writes() const;

  /// Throws Error(invalid_request) if only another folder will do, and else Error(unavailable). `why`
  /// continues "the store in FOLDER".
  [[noreturn]] void refuse(std::string_view why, bool is_transient = false) const;
  [[noreturn]] void refuse_as_in_use() const;

 private:
  void check_format() const;

  std::filesystem::path path_;
  int descriptor_ = -1;
};

}  // namespace kernmill::cache
