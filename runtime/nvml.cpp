#include "runtime/nvml.hpp"

#include "runtime/library.hpp"

namespace kernmill::runtime {
namespace {

struct Utilization {
  unsigned gpu = 0;
  unsigned memory = 0;
};

/// Whether the function exists and succeeds.
template <typename... Parameters>
bool call(const Library& library, const char* name, Parameters... arguments) {
  auto* const function = library.optional<int(Parameters...)>(name);
  return function != nullptr && function(arguments...) == 0;
}

/// The same for a question about the GPU with that UUID.
template <typename... Parameters>
bool ask(const std::string& uuid, const char* name, Parameters... arguments) {
  static const std::optional<Library> kNvml = [] {
    const std::optional<Library> library = Library::find("libnvidia-ml.so.1");
    return library && call(*library, "nvmlInit_v2") ? library : std::nullopt;
  }();
  void* device = nullptr;
  return kNvml && call(*kNvml, "nvmlDeviceGetHandleByUUID", uuid.c_str(), &device) &&
         call(*kNvml, name, device, arguments...);
}

unsigned count_processes(const std::string& uuid, const char* function) {
  // Given no room for the list, this fails and tells how long it would be.
  unsigned count = 0;
  ask(uuid, function, &count, static_cast<void*>(nullptr));
  return count;
}

}  // namespace

std::optional<GpuActivity> gpu_activity(const std::string& uuid) {
  Utilization utilization;
  if (!ask(uuid, "nvmlDeviceGetUtilizationRates", &utilization)) return std::nullopt;
  const unsigned processes = count_processes(uuid, "nvmlDeviceGetComputeRunningProcesses_v3") +
                             count_processes(uuid, "nvmlDeviceGetGraphicsRunningProcesses_v3");
  return GpuActivity{.busy_percent = static_cast<int>(utilization.gpu),
                     .processes = static_cast<int>(processes)};
}

bool is_in_exclusive_mode(const std::string& uuid) {
  constexpr int kExclusiveProcess = 3;
  int mode = 0;
  return ask(uuid, "nvmlDeviceGetComputeMode", &mode) && mode == kExclusiveProcess;
}

}  // namespace kernmill::runtime
