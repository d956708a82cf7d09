#include "compiler/worker/confine/confine.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <system_error>

#include "compiler/worker/confine/call_filter.hpp"
#include "compiler/worker/confine/file_rules.hpp"
#include "runtime/nvrtc.hpp"

namespace kernmill::worker {
namespace {

namespace fs = std::filesystem;
using Access = FileRules::Access;

// clang-format off
/// Landlock also keeps other processes' memory, environment and descriptors in /proc out of reach.
constexpr auto kSystemPaths = std::to_array<const char*>({
    "/bin", "/lib", "/lib32", "/lib64", "/opt", "/sbin", "/usr", "/gnu/store", "/nix/store",
    "/etc/OpenCL", "/etc/ld.so.cache", "/etc/ld.so.preload", "/etc/localtime", "/etc/nvidia",
    "/proc", "/run/nvidia", "/sys",
});
/// How the names start, in /dev.
constexpr auto kDeviceFiles = std::to_array<std::string_view>({
    "null", "random", "urandom", "zero",
    "nvidia", "nvgpu", "nvhost", "nvmap", "nvsciipc", "dri", "dxg", "kfd",
    "mali", "kgsl", "dma_heap", "ion", "galcore", "pvr_sync",
});
// clang-format on

/// The entries of a variable such as LD_LIBRARY_PATH.
std::vector<fs::path> paths_in(const char* variable) {
  const char* value = secure_getenv(variable);
  std::istringstream list(value != nullptr ? value : "");
  std::vector<fs::path> paths;
  for (std::string entry; std::getline(list, entry, ':');) {
    if (entry.starts_with('/')) paths.emplace_back(entry);
  }
  return paths;
}

std::vector<fs::path> children_of(const fs::path& folder) {
  std::error_code missing;
  return {fs::directory_iterator(folder, missing), {}};
}

/// `place` is what the OpenCL loader is given: a folder of .icd files, one such file, or a library.
void allow_opencl_drivers(FileRules& rules, const fs::path& place) {
  std::vector<fs::path> files = children_of(place);
  files.push_back(place);
  for (const fs::path& file : files) {
    rules.allow(file, Access::read);
    std::string library;
    if (file.extension() == ".icd") std::getline(std::ifstream(file), library);
    if (library.starts_with('/')) rules.allow(fs::path(library).parent_path(), Access::read);
  }
}

void allow_software(FileRules& rules) {
  for (const char* path : kSystemPaths) rules.allow(path, Access::read);
  for (const char* variable : {"LD_LIBRARY_PATH", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"}) {
    for (const fs::path& path : paths_in(variable)) rules.allow(path, Access::read);
  }
  allow_opencl_drivers(rules, "/etc/OpenCL/vendors");
  for (const char* variable : {"OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH"}) {
    for (const fs::path& place : paths_in(variable)) allow_opencl_drivers(rules, place);
  }
}

void allow_nvrtc(FileRules& rules, const DeviceInfo& device) {
  try {
    for (const fs::path& folder : runtime::nvrtc_folders(device)) rules.allow(folder, Access::read);
  } catch (const runtime::DeviceError&) {
    return;  // Whatever needs it will say that it is missing.
  }
}

/// Every worker gets every GPU: the OpenCL loader starts all drivers, and numbers the devices that they find.
void allow_devices(FileRules& rules) {
  rules.allow("/dev", Access::list);
  for (const fs::path& file : children_of("/dev")) {
    const std::string name = file.filename();
    if (std::ranges::any_of(kDeviceFiles, [&](std::string_view start) { return name.starts_with(start); }))
      rules.allow(file, Access::modify);
  }
  // NVIDIA's driver fails unless it can name its threads there. A rule binds to an inode, and /proc makes new
  // ones unless the old are held open, so this descriptor is never closed.
  open("/proc/self/task", O_PATH | O_CLOEXEC);
  rules.allow("/proc/self/task", Access::modify);
}

/// For a daemon that runs as root. It keeps the right to pass files' modes, as it may own none of the
/// folders above its own; Landlock holds all the same.
void drop_capabilities() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  syscall(SYS_capget, &header, sets.data());
  const uint32_t kept = sets[0].effective & CAP_TO_MASK(CAP_DAC_OVERRIDE);
  if (sets[0].permitted == 0 && sets[1].permitted == 0) return;
  sets = {{{.effective = kept, .permitted = kept}}};
  if (syscall(SYS_capset, &header, sets.data()) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot drop capabilities");
}

}  // namespace

std::string obstacle_to_confinement(const DeviceInfo& device) {
  if (!has_seccomp()) return "Linux here has no seccomp";
  const int version = landlock_version();
  if (version == 0) return "Linux here has no Landlock";
  // The first version lets no file move between folders, which PoCL's compiler does.
  if (version == 1 && device.is_cpu) return "Linux here has a Landlock from before 5.19";
  return {};
}

void confine(const DeviceInfo& device, WorkerRole role, const std::vector<fs::path>& secrets) {
  FileRules rules(secrets);
  rules.allow(".", Access::own);
  allow_software(rules);
  allow_devices(rules);
  if (device.backend == Backend::cuda) {
    allow_nvrtc(rules, device);
    // CUDA's multi-process service meets its clients there.
    if (role == WorkerRole::launches) rules.allow("/dev/shm", Access::own);
  }
  rules.enforce();
  drop_capabilities();

  CallFilter filter;
  filter.deny_unless("socket", AF_UNIX);
  // io_uring can open sockets too.
  filter.deny({"io_uring_setup", "bpf", "perf_event_open", "add_key", "keyctl", "request_key"});
  filter.deny({"ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd", "setns", "unshare"});
  filter.enforce();
}

void confine_native_code() {
  CallFilter filter;
  filter.deny({"socket", "socketpair", "connect", "mq_open", "mq_unlink", "msgctl", "msgrcv", "msgsnd",
               "semctl", "semop", "semtimedop", "shmat", "shmctl"});
  // All that it starts stays in its process group, which is how the pool ends them.
  filter.deny({"setpgid", "setsid"});
  filter.deny_unless("kill", 0);
  filter.deny_unless("tgkill", getpid());
  filter.deny_unless("prlimit64", 0);
  filter.deny({"tkill", "pidfd_send_signal", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "setpriority"});
  // Landlock does not cover these.
  filter.deny({"chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "fchown", "fchownat", "lchown",
               "truncate", "setxattr", "lsetxattr", "fsetxattr", "setxattrat", "removexattr", "lremovexattr",
               "fremovexattr", "removexattrat", "file_setattr"});
  filter.enforce();
}

}  // namespace kernmill::worker
