#include "cache/store_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <system_error>

#include <fmt/core.h>

#include "core/error.hpp"

namespace kernmill::cache {
namespace {

namespace fs = std::filesystem;

bool write_file(const fs::path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  file << bytes;
  file.close();
  return file.good();
}

bool is_transient(int cause) {
  const auto of_the_path = {EACCES, EEXIST, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR, EPERM, EROFS};
  return std::ranges::count(of_the_path, cause) == 0;
}

}  // namespace

StoreFolder::StoreFolder(fs::path path) : path_(std::move(path)) { take(); }

StoreFolder::~StoreFolder() { close(descriptor_); }

void StoreFolder::take() {
  std::error_code error;
  fs::create_directories(path_, error);
  if (error) refuse("cannot be made: " + error.message(), is_transient(error.value()));
  const int descriptor = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (const int cause = errno; descriptor < 0) {
    refuse("cannot be opened: " + std::generic_category().message(cause), is_transient(cause));
  }
  try {
    // Where the file system cannot lock a folder, RocksDB's own lock still guards the data.
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) refuse_as_in_use();
    check_format();
  } catch (...) {
    close(descriptor);
    throw;
  }
  if (descriptor_ >= 0) close(descriptor_);
  descriptor_ = descriptor;
}

bool StoreFolder::is_in_place() const {
  struct stat taken{};
  struct stat present{};
  if (fstat(descriptor_, &taken) != 0 || stat(path_.c_str(), &present) != 0) {
    return errno != ENOENT && errno != ENOTDIR && errno != ESTALE;
  }
  return taken.st_dev == present.st_dev && taken.st_ino == present.st_ino;
}

bool StoreFolder::is_read_only() const {
  return access(rows().c_str(), W_OK) != 0 && (errno == EROFS || errno == EACCES);
}

/// The version is kept outside RocksDB because merely opening a database rewrites some of its files.
void StoreFolder::check_format() const {
  int format = 0;
  int again = 0;
  if (!(std::ifstream(path_ / "format") >> format >> again)) again = format;
  if (format == again && format == kFormat) return;
  if (format == again && format > kFormat) {
    refuse(
        fmt::format("has format {}, and this Kernmill reads format {}; upgrade Kernmill, or give it "
                    "another --data folder",
                    format, kFormat));
  }
  std::error_code ignored;
  const auto is_foreign = [](const fs::path& file) {
    return file.filename() != "format.new" && file.filename() != "lost+found";
  };
  if (!fs::exists(rows(), ignored) &&
      std::ranges::any_of(fs::directory_iterator(path_, ignored), is_foreign)) {
    refuse("holds files that are not Kernmill's; move them, or name another --data folder");
  }
  // A disk that does not take this is reported when the rows are opened.
  if (write_file(path_ / "format.new", fmt::format("{0}\n{0}\n", kFormat))) {
    fs::rename(path_ / "format.new", path_ / "format", ignored);
  }
}

bool StoreFolder::takes_writes() const {
  std::error_code ignored;
  fs::create_directories(path_, ignored);
  const bool written = write_file(path_ / "probe", std::string(size_t{1} << 20, 'p'));
  fs::remove(path_ / "probe", ignored);
  return written;
}

void StoreFolder::refuse(std::string_view why, bool is_transient) const {
  throw Error(is_transient ? ErrorCode::unavailable : ErrorCode::invalid_request,
              fmt::format("the store in {} {}", path_.string(), why));
}

void StoreFolder::refuse_as_in_use() const {
  refuse("is in use by another Kernmill; stop that one, or give this one its own --data folder",
         /*is_transient=*/true);
}

}  // namespace kernmill::cache
