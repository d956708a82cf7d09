#pragma once

#include <filesystem>

namespace kernmill::worker {

/// A new folder for one worker's caches and temporary files, which is removed with its owner.
class WorkerFolder {
 public:
  /// Lies under `parent`, or else in $TMPDIR or /dev/shm if that disk is not fit. Throws Error(unavailable).
  explicit WorkerFolder(const std::filesystem::path& parent);
  ~WorkerFolder();
  WorkerFolder(const WorkerFolder&) = delete;
  WorkerFolder& operator=(const WorkerFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  /// Whether a worker here should give way to one with a new folder.
  bool has_gone_bad() const;

  /// Removes the folders that a killed pool left under `parent`, and nothing else that is there.
  static void remove_stale(const std::filesystem::path& parent);

 private:
  std::filesystem::path path_;
};

}  // namespace kernmill::worker
