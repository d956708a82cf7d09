#include "runtime/cuda_driver.hpp"

#include <array>

#include <fmt/core.h>

#include "runtime/backend.hpp"

namespace kernmill::runtime {
namespace cuda {
namespace {

// CUdevice_attribute
constexpr int kMaxBlockThreads = 1;
constexpr int kMaxBlockX = 2;
constexpr int kMaxGridX = 5;
constexpr int kWarpSize = 10;
constexpr int kClockKhz = 13;
constexpr int kUnits = 16;
constexpr int kIntegrated = 18;
constexpr int kComputeMode = 20;
constexpr int kMemoryClockKhz = 36;
constexpr int kMemoryBusBits = 37;
constexpr int kCacheBytes = 38;
constexpr int kUnitThreads = 39;
constexpr int kMajor = 75;
constexpr int kMinor = 76;
constexpr int kUnitSharedBytes = 81;
constexpr int kUnitRegisters = 82;
constexpr int kMaxSharedBytesOptIn = 97;

const Driver& loaded() {
  // The toolkit's libcuda.so is a stub; only the driver installs this name.
  static const Driver kDriver{Library::open("libcuda.so.1", "install NVIDIA's driver to use CUDA")};
  return kDriver;
}

Fault fault_of(int code) {
  switch (code) {
    case 1:    // INVALID_VALUE
    case 200:  // INVALID_IMAGE
    case 218:  // INVALID_PTX
    case 300:  // INVALID_SOURCE
    case 500:  // NOT_FOUND
    case 701:  // LAUNCH_OUT_OF_RESOURCES
    case 720:  // COOPERATIVE_LAUNCH_TOO_LARGE
    case 912:  // INVALID_CLUSTER_SIZE
      return Fault::kernel;
    case 700:  // ILLEGAL_ADDRESS
    case 702:  // LAUNCH_TIMEOUT
    case 710:  // ASSERT
    case 714:  // HARDWARE_STACK_ERROR
    case 715:  // ILLEGAL_INSTRUCTION
    case 716:  // MISALIGNED_ADDRESS
    case 717:  // INVALID_ADDRESS_SPACE
    case 718:  // INVALID_PC
    case 719:  // LAUNCH_FAILED
    case 721:  // TENSOR_MEMORY_LEAK
      return Fault::context;
    case 2:  // OUT_OF_MEMORY
      return Fault::memory;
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
      .compute_capability = static_cast<int>((attribute(kMajor) * 10) + attribute(kMinor)),
      .limits = {.units = attribute(kUnits),
                 .max_block_threads = attribute(kMaxBlockThreads),
                 .max_block = axes(kMaxBlockX),
                 .max_grid = axes(kMaxGridX),
                 .max_shared_bytes = attribute(kMaxSharedBytesOptIn),
                 .unit_shared_bytes = attribute(kUnitSharedBytes),
                 .unit_threads = attribute(kUnitThreads),
                 .unit_registers = attribute(kUnitRegisters),
                 .warp_size = attribute(kWarpSize),
                 .memory_bytes = static_cast<int64_t>(memory),
                 .max_buffer_bytes = static_cast<int64_t>(memory),
                 .cache_bytes = attribute(kCacheBytes),
                 .clock_mhz = attribute(kClockKhz) / 1000,
                 // Two transfers a clock.
                 .memory_gb_per_s =
                     2 * attribute(kMemoryClockKhz) * (attribute(kMemoryBusBits) / 8) / 1'000'000},
  };
}

bool is_integrated(int ordinal) { return attribute_of(ordinal, kIntegrated) != 0; }

ComputeMode compute_mode(int ordinal) {
  return static_cast<ComputeMode>(attribute_of(ordinal, kComputeMode));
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
