#include "runtime/library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <fmt/core.h>

#include "runtime/device.hpp"

namespace kernmill::runtime {

std::optional<Library> Library::find(const std::string& name) {
  void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return std::nullopt;
  return Library(handle, name);
}

Library Library::open(const std::string& name, const std::string& remedy) {
  if (std::optional<Library> library = find(name)) return *std::move(library);
  const char* reason = dlerror();
  throw DeviceError(Fault::environment, fmt::format("{}; {}", reason != nullptr ? reason : name, remedy));
}

std::filesystem::path Library::path() const {
  link_map* map = nullptr;
  if (dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return {};
  std::error_code ignored;
  return std::filesystem::canonical(map->l_name, ignored);
}

void* Library::symbol(const char* name) const { return dlsym(handle_, name); }

void Library::fail_for_lack_of(const char* name) const {
  throw DeviceError(Fault::environment, fmt::format("{} has no {}; install a newer version", name_, name));
}

}  // namespace kernmill::runtime
