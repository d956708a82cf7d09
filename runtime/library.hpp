#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

namespace kernmill::runtime {

/// A shared library opened at run time. It is never closed: drivers keep threads running.
class Library {
 public:
  /// Empty if it cannot be loaded.
  static std::optional<Library> find(const std::string& name);
  /// Throws DeviceError, with the loader's reason and `remedy`.
  static Library open(const std::string& name, const std::string& remedy);

  /// Null if there is no such function.
  template <typename Function>
  Function* optional(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

  /// Throws DeviceError if there is no such function.
  template <typename Function>
  Function* get(const char* name) const {
    auto* function = optional<Function>(name);
    if (function == nullptr) fail_for_lack_of(name);
    return function;
  }

  /// The file that was loaded, with links followed.
  std::filesystem::path path() const;

 private:
  Library(void* handle, std::string name) : handle_(handle), name_(std::move(name)) {}
  void* symbol(const char* name) const;
  [[noreturn]] void fail_for_lack_of(const char* name) const;

  void* handle_;
  std::string name_;
};

}  // namespace kernmill::runtime
