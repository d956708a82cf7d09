#include "compiler/worker/worker_folder.hpp"

#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <fstream>

#include <fmt/core.h>

#include "core/error.hpp"

namespace kernmill::worker {
namespace {

namespace fs = std::filesystem;

/// Tells a worker's folder from a user's of a like name, since --data may name any folder.
constexpr const char* kMark = ".kernmill-worker";

/// It takes a compiler's temporary files.
bool has_room(const fs::path& folder) {
  constexpr uintmax_t kNeededBytes = 32 << 20;
  std::error_code unknown;
  return access(folder.c_str(), W_OK) == 0 && fs::space(folder, unknown).available >= kNeededBytes;
}

/// PoCL writes each kernel to a file, and runs it from there.
bool allows_programs(const fs::path& folder) {
  struct statvfs disk{};
  return statvfs(folder.c_str(), &disk) == 0 && (disk.f_flag & ST_NOEXEC) == 0;
}

}  // namespace

WorkerFolder::WorkerFolder(const fs::path& parent) {
  std::error_code ignored;
  fs::create_directories(parent, ignored);
  std::array<fs::path, 3> places{fs::absolute(parent, ignored), fs::temp_directory_path(ignored), "/dev/shm"};
  std::ranges::stable_partition(places, allows_programs);
  std::ranges::stable_partition(places, has_room);
  for (const fs::path& place : places) {
    std::string name = place / "worker-XXXXXX";
    if (place.empty() || mkdtemp(name.data()) == nullptr) continue;
    path_ = name;
    const std::ofstream mark(path_ / kMark);
    return;
  }
  throw Error(ErrorCode::unavailable, fmt::format("cannot create a worker's folder in {}: {}",
                                                  parent.string(), std::generic_category().message(errno)));
}

WorkerFolder::~WorkerFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

bool WorkerFolder::has_gone_bad() const { return !has_room(path_); }

void WorkerFolder::remove_stale(const fs::path& parent) {
  std::error_code ignored;
  // Another pool may share the parent, but none of its workers idles this long.
  const auto stale = fs::file_time_type::clock::now() - std::chrono::hours(1);
  for (const fs::directory_entry& entry : fs::directory_iterator(parent, ignored)) {
    const bool is_ours = !entry.is_symlink(ignored) && fs::exists(entry.path() / kMark, ignored);
    if (is_ours && entry.last_write_time(ignored) < stale) fs::remove_all(entry.path(), ignored);
  }
}

}  // namespace kernmill::worker
