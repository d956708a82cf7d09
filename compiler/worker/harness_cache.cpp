#include "compiler/worker/harness_cache.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <sstream>
#include <vector>

#include "compiler/worker/validate/harness.hpp"
#include "core/digest.hpp"

namespace kernmill::worker {
namespace {

bool is_harness_name(const std::string& name) {
  return name.starts_with("harness-") &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string::npos;
}

std::string read_binary(const std::filesystem::path& path) {
  constexpr size_t kDigestSize = 64;
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string bytes = contents.str();
  if (bytes.size() <= kDigestSize) return {};
  std::string binary = bytes.substr(kDigestSize);
  return bytes.starts_with(sha256(binary)) ? binary : std::string();
}

void write_binary(const std::filesystem::path& path, const std::string& binary) {
  std::ofstream(path, std::ios::binary) << sha256(binary) << binary;
}

void sync_to_disk(const std::filesystem::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  fsync(file);
  close(file);
}

/// Keeps the latest that are within both bounds.
void remove_oldest(const std::filesystem::path& folder) {
  constexpr size_t kMaxFiles = 256;
  constexpr uintmax_t kMaxBytes = uintmax_t{128} << 20;
  std::error_code gone;
  std::vector<std::pair<std::filesystem::file_time_type, std::filesystem::path>> files;
  for (const auto& file : std::filesystem::directory_iterator(folder, gone)) {
    if (is_harness_name(file.path().filename())) files.emplace_back(file.last_write_time(gone), file.path());
  }
  std::ranges::sort(files, std::greater());
  uintmax_t bytes = 0;
  for (size_t i = 0; i < files.size(); ++i) {
    if (const uintmax_t size = std::filesystem::file_size(files[i].second, gone); !gone) bytes += size;
    if (i >= kMaxFiles || bytes > kMaxBytes) std::filesystem::remove(files[i].second, gone);
  }
}

}  // namespace

std::filesystem::path HarnessCache::path_for(const DeviceInfo& device) const {
  // A cubin outlives its driver, which matters on a machine that has no compiler to make another.
  const std::string kind = device.backend == Backend::cuda ? "sm_" + std::to_string(device.compute_capability)
                                                           : device.fingerprint();
  return folder_ / ("harness-" + kind + "-" + harness_source(device).digest());
}

std::string HarnessCache::find(const DeviceInfo& device) const {
  return folder_.empty() ? std::string() : read_binary(path_for(device));
}

void HarnessCache::store(const DeviceInfo& device, const std::string& binary) const {
  if (!folder_.empty()) write_binary(path_for(device), binary);
}

std::map<std::string, std::string> HarnessCache::all() const {
  std::map<std::string, std::string> found;
  std::error_code no_folder;
  for (const auto& file : std::filesystem::directory_iterator(folder_, no_folder)) {
    const std::string name = file.path().filename();
    std::string binary = is_harness_name(name) ? read_binary(file.path()) : std::string();
    if (!binary.empty()) found.emplace(name, std::move(binary));
  }
  return found;
}

void HarnessCache::add(const std::string& name, const std::string& binary) const {
  if (folder_.empty() || !is_harness_name(name) || !read_binary(folder_ / name).empty()) return;
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  write_binary(folder_ / name, binary);
  remove_oldest(folder_);
  // A machine with no compiler could not make it again.
  sync_to_disk(folder_ / name);
  sync_to_disk(folder_);
}

void HarnessCache::forget(const DeviceInfo& device) const {
  std::error_code ignored;
  if (!folder_.empty()) std::filesystem::remove(path_for(device), ignored);
}

}  // namespace kernmill::worker
