#include "runtime/cuda_driver.hpp"

#include <array>

#include <fmt/core.h>

#include "runtime/backend.hpp"

namespace kernmill::runtime {
namespace cuda {
namespace {

const Driver& loaded() {
  // The toolkit's libcuda.so is a stub; only the driver installs this name.
  static const Driver kDriver{Library::open("libcuda.so.1", "install NVIDIA's driver to use CUDA")};
  return kDriver;
}

Fault fault_of(int code) {
  switch (code) {
    case error::kInvalidValue:
    case error::kInvalidImage:
    case error::kInvalidPtx:
    case error::kInvalidSource:
    case error::kNotFound:
    case error::kLaunchOutOfResources:
    case error::kCooperativeLaunchTooLarge:
    case error::kInvalidClusterSize: return Fault::kernel;
    case error::kIllegalAddress:
    case error::kLaunchTimeout:
    case error::kAssert:
    case error::kHardwareStackError:
    case error::kIllegalInstruction:
    case error::kMisalignedAddress:
    case error::kInvalidAddressSpace:
    case error::kInvalidPc:
    case error::kLaunchFailed:
    case error::kTensorMemoryLeak: return Fault::context;
    case error::kOutOfMemory: return Fault::memory;
    default: return Fault::environment;
  }
}

/// "580.82.07, CUDA 13.0". The API gives only the second part; the library's file name has the first.
std::string driver_version() {
  int api = 0;
  driver().version(&api);
  const std::string version = fmt::format("CUDA {}.{}", api / 1000, api % 1000 / 10);
  constexpr std::string_view kStem = "libcuda.so.";
  const std::string file = driver().library.path().filename();
  const bool has_release = file.starts_with(kStem) && file.size() > kStem.size() + 3;
  return has_release ? file.substr(kStem.size()) + ", " + version : version;
}

/// Zero if the driver does not know the question.
int64_t attribute_of(int ordinal, int which) {
  int device = 0;
  driver().device(&device, ordinal);
  int value = 0;
  return driver().device_attribute.attempt(&value, which, device) == 0 ? value : 0;
}

}  // namespace

void check(int code, const char* call) {
  if (code == 0) return;
  const char* name = nullptr;
  const char* text = nullptr;
  loaded().error_name.attempt(code, &name);
  loaded().error_text.attempt(code, &text);
  throw DeviceError(fault_of(code),
                    fmt::format("{} failed with {} ({}): {}", call, name != nullptr ? name : "an error", code,
                                text != nullptr ? text : "the driver does not know it"));
}

const Driver& driver() {
  static const Driver& initialised = []() -> const Driver& {
    loaded().init(0);
    return loaded();
  }();
  return initialised;
}

DeviceInfo describe(int ordinal) {
  const Driver& cu = driver();
  int device = 0;
  cu.device(&device, ordinal);
  const auto attribute = [ordinal](int which) { return attribute_of(ordinal, which); };
  const auto axes = [&](int x) { return Dim3{attribute(x), attribute(x + 1), attribute(x + 2)}; };
  std::string name(256, '\0');
  cu.device_name(name.data(), static_cast<int>(name.size()), device);
  std::array<unsigned char, 16> uuid{};
  cu.device_uuid(uuid.data(), device);
  size_t memory = 0;
  cu.device_memory(&memory, device);
  return {
      .id = fmt::format("cuda:{}", ordinal),
      .backend = Backend::cuda,
      .name = trimmed(name),
      .vendor = "NVIDIA",
      .uuid = format_uuid(uuid),
      .driver = driver_version(),
      .compute_capability =
          static_cast<int>((attribute(device_attribute::kMajor) * 10) + attribute(device_attribute::kMinor)),
      .limits = {.units = attribute(device_attribute::kUnits),
                 .max_block_threads = attribute(device_attribute::kMaxBlockThreads),
                 .max_block = axes(device_attribute::kMaxBlockX),
                 .max_grid = axes(device_attribute::kMaxGridX),
                 .max_shared_bytes = attribute(device_attribute::kMaxSharedBytesOptIn),
                 .unit_shared_bytes = attribute(device_attribute::kUnitSharedBytes),
                 .unit_threads = attribute(device_attribute::kUnitThreads),
                 .unit_registers = attribute(device_attribute::kUnitRegisters),
                 .warp_size = attribute(device_attribute::kWarpSize),
                 .memory_bytes = static_cast<int64_t>(memory),
                 .max_buffer_bytes = static_cast<int64_t>(memory),
                 .cache_bytes = attribute(device_attribute::kCacheBytes),
                 .clock_mhz = attribute(device_attribute::kClockKhz) / 1000,
                 // Two transfers a clock.
                 .memory_gb_per_s = 2 * attribute(device_attribute::kMemoryClockKhz) *
                                    (attribute(device_attribute::kMemoryBusBits) / 8) / 1'000'000},
  };
}

bool is_integrated(int ordinal) { return attribute_of(ordinal, device_attribute::kIntegrated) != 0; }

ComputeMode compute_mode(int ordinal) {
  return static_cast<ComputeMode>(attribute_of(ordinal, device_attribute::kComputeMode));
}

}  // namespace cuda

bool is_exclusive_cuda_device(int ordinal) {
  return cuda::compute_mode(ordinal) == cuda::ComputeMode::exclusive_process;
}

std::vector<DeviceInfo> list_cuda_devices() {
  int count = 0;
  cuda::driver().device_count(&count);
  if (count == 0) {
    throw DeviceError(Fault::environment, "NVIDIA's driver sees no GPU; check CUDA_VISIBLE_DEVICES");
  }
  std::vector<DeviceInfo> devices;
  devices.reserve(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) devices.push_back(cuda::describe(ordinal));
  return devices;
}

}  // namespace kernmill::runtime
