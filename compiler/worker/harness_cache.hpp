#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "core/device.hpp"

namespace kernmill::worker {

/// The validator's binary for each device, kept in files: on a CPU, building it takes longer than a first
/// answer should, and a machine without NVRTC can be given another's. A file holds the binary's SHA-256 and
/// then the binary. A failure to read or write is a miss.
class HarnessCache {
 public:
  explicit HarnessCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Empty for a miss.
  std::string find(const DeviceInfo& device) const;
  void store(const DeviceInfo& device, const std::string& binary) const;
  void forget(const DeviceInfo& device) const;

  /// Every binary, by its file's name.
  std::map<std::string, std::string> all() const;
  /// Keeps one of another machine's all(), unless there is one by that name, or it is no such name.
  void add(const std::string& name, const std::string& binary) const;

 private:
  std::filesystem::path path_for(const DeviceInfo& device) const;

  std::filesystem::path folder_;
};

}  // namespace kernmill::worker
