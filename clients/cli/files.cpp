#include "clients/cli/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>
#include <optional>
#include <random>

#include <fmt/core.h>

#include "core/encoding.hpp"
#include "core/error.hpp"

namespace kernmill::cli {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(std::string_view action, const std::string& path) {
  throw UsageError(fmt::format("cannot {} {}: {}", action, name_of(path), std::strerror(errno)));
}

/// The regular file, or the free name, that a path's links lead to. Empty for what can only be written
/// through: a pipe, a device, or a descriptor such as /dev/stdout.
std::optional<fs::path> replaceable_file(fs::path path) {
  std::error_code error;
  const fs::file_type type = fs::status(path, error).type();
  if (type != fs::file_type::regular && type != fs::file_type::not_found) return std::nullopt;
  while (fs::is_symlink(path, error)) {
    if (fs::canonical(path.parent_path(), error).string().starts_with("/proc/")) return std::nullopt;
    path = path.parent_path() / fs::read_symlink(path);
  }
  return path;
}

/// As far as this user may. The old group's rights never pass to another group.
void copy_rights(const struct stat& old, int file) {
  const bool has_group = fchown(file, old.st_uid, old.st_gid) == 0 || fchown(file, -1, old.st_gid) == 0;
  fchmod(file, old.st_mode & (has_group ? 0777 : 0707));
}

/// If it fails, errno says why. A pipe or a device has nothing to sync.
bool write_and_close(FILE* file, std::string_view bytes) {
  if (file == nullptr) return false;
  const bool whole = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
                     std::fflush(file) == 0 && (fsync(fileno(file)) == 0 || errno == EINVAL);
  return std::fclose(file) == 0 && whole;
}

}  // namespace

std::string name_of(const std::string& path) { return path == "-" ? "standard input" : path; }

std::string read_bytes(const std::string& path) {
  const auto close = [](FILE* file) { return file == stdin ? 0 : std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> file(path == "-" ? stdin : std::fopen(path.c_str(), "rb"));
  if (!file) fail("read", path);
  std::string bytes;
  std::array<char, 65536> chunk{};
  while (const size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get())) {
    bytes.append(chunk.data(), count);
  }
  if (std::ferror(file.get())) fail("read", path);
  return bytes;
}

void write_bytes(const std::string& path, std::string_view bytes) {
  const std::optional<fs::path> target = replaceable_file(path);
  if (!target) {
    if (!write_and_close(std::fopen(path.c_str(), "wb"), bytes)) fail("write", path);
    return;
  }
  struct stat old{};
  const bool exists = stat(target->c_str(), &old) == 0;
  if (exists && access(target->c_str(), W_OK) != 0) fail("write", path);
  const fs::path draft = target->parent_path() / fmt::format(".kernmill-{:08x}.part", std::random_device()());
  const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? 0600 : 0666);
  if (file < 0 && exists) fail("make a file in the folder", fs::absolute(draft).parent_path());
  if (file < 0) fail("write", path);
  if (exists) copy_rights(old, file);
  if (write_and_close(fdopen(file, "wb"), bytes) && rename(draft.c_str(), target->c_str()) == 0) return;
  const int cause = errno;
  unlink(draft.c_str());
  errno = cause;
  // A mount point, such as a single file that is given to a container, can only be written in place.
  if (cause != EBUSY || !write_and_close(std::fopen(target->c_str(), "wb"), bytes)) fail("write", path);
}

std::string read_text(const std::string& path) {
  try {
    return plain_text(read_bytes(path));
  } catch (const Error& error) {
    throw UsageError(fmt::format("{}: {}", name_of(path), error.what()));
  }
}

}  // namespace kernmill::cli
