#include "runtime/opencl_driver.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include <fmt/core.h>

namespace kernmill::runtime {
namespace opencl {
namespace {

constexpr std::string_view kRemedy =
    "to use OpenCL, install ocl-icd-libopencl1 and a driver (pocl-opencl-icd runs on any CPU)";

struct KnownError {
  cl_int code;
  std::string_view name;
  Fault fault;
};

#define KERNMILL_ERROR(code, fault) \
  KnownError { code, #code, Fault::fault }
constexpr std::array kErrors{
    KERNMILL_ERROR(CL_DEVICE_NOT_FOUND, environment),
    KERNMILL_ERROR(CL_DEVICE_NOT_AVAILABLE, environment),
    KERNMILL_ERROR(CL_COMPILER_NOT_AVAILABLE, environment),
    KERNMILL_ERROR(CL_INVALID_PLATFORM, environment),
    KERNMILL_ERROR(CL_INVALID_DEVICE, environment),
    KERNMILL_ERROR(CL_INVALID_CONTEXT, environment),
    KERNMILL_ERROR(CL_MEM_OBJECT_ALLOCATION_FAILURE, memory),
    KERNMILL_ERROR(CL_OUT_OF_HOST_MEMORY, memory),
    KERNMILL_ERROR(CL_INVALID_BUFFER_SIZE, memory),
    KERNMILL_ERROR(CL_OUT_OF_RESOURCES, context),
    KERNMILL_ERROR(CL_INVALID_COMMAND_QUEUE, context),
    KERNMILL_ERROR(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, context),
    KERNMILL_ERROR(CL_BUILD_PROGRAM_FAILURE, kernel),
    KERNMILL_ERROR(CL_MISALIGNED_SUB_BUFFER_OFFSET, kernel),
    KERNMILL_ERROR(CL_INVALID_VALUE, kernel),
    KERNMILL_ERROR(CL_INVALID_MEM_OBJECT, kernel),
    KERNMILL_ERROR(CL_INVALID_BINARY, kernel),
    KERNMILL_ERROR(CL_INVALID_BUILD_OPTIONS, kernel),
    KERNMILL_ERROR(CL_INVALID_PROGRAM, kernel),
    KERNMILL_ERROR(CL_INVALID_PROGRAM_EXECUTABLE, kernel),
    KERNMILL_ERROR(CL_INVALID_KERNEL_NAME, kernel),
    KERNMILL_ERROR(CL_INVALID_KERNEL_DEFINITION, kernel),
    KERNMILL_ERROR(CL_INVALID_KERNEL, kernel),
    KERNMILL_ERROR(CL_INVALID_ARG_INDEX, kernel),
    KERNMILL_ERROR(CL_INVALID_ARG_VALUE, kernel),
    KERNMILL_ERROR(CL_INVALID_ARG_SIZE, kernel),
    KERNMILL_ERROR(CL_INVALID_KERNEL_ARGS, kernel),
    KERNMILL_ERROR(CL_INVALID_WORK_GROUP_SIZE, kernel),
    KERNMILL_ERROR(CL_INVALID_WORK_ITEM_SIZE, kernel),
    KERNMILL_ERROR(CL_INVALID_GLOBAL_WORK_SIZE, kernel),
    KERNMILL_ERROR(CL_INVALID_OPERATION, kernel),
    KnownError{-9999, "NVIDIA's code for an illegal address", Fault::context},
};
#undef KERNMILL_ERROR

DeviceError error_for(cl_int code, const char* call) {
  const auto* known = std::ranges::find(kErrors, code, &KnownError::code);
  if (known == kErrors.end()) return {Fault::environment, fmt::format("{} failed with error {}", call, code)};
  return {known->fault, fmt::format("{} failed with {} ({})", call, known->name, code)};
}

template <typename T>
T property(cl_device_id device, cl_device_info name) {
  return query<T>(KERNMILL_CL(clGetDeviceInfo), device, name);
}

template <typename T>
int64_t number(cl_device_id device, cl_device_info name) {
  return static_cast<int64_t>(property<T>(device, name));
}

DeviceLimits limits_of(cl_device_id device, bool is_cpu) {
  // OpenCL states no limit on the grid. Drivers count groups in 32 bits.
  constexpr int64_t kGroups = std::numeric_limits<int32_t>::max();
  const auto block = property<std::array<size_t, 16>>(device, CL_DEVICE_MAX_WORK_ITEM_SIZES);
  const int64_t shared = number<cl_ulong>(device, CL_DEVICE_LOCAL_MEM_SIZE);
  const int64_t threads = number<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE);
  const auto axis = [&](size_t i) { return std::min(static_cast<int64_t>(block.at(i)), threads); };
  return {
      .units = number<cl_uint>(device, CL_DEVICE_MAX_COMPUTE_UNITS),
      .max_block_threads = threads,
      .max_block = {axis(0), axis(1), axis(2)},
      .max_grid = {kGroups, kGroups, kGroups},
      .max_shared_bytes = shared,
      .unit_shared_bytes = shared,
      .unit_threads = threads,
      .vector_width =
          is_cpu ? std::max<int64_t>(number<cl_uint>(device, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT), 1) : 1,
      .memory_bytes = number<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE),
      .max_buffer_bytes = number<cl_ulong>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
      .cache_bytes = number<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE),
      .clock_mhz = number<cl_uint>(device, CL_DEVICE_MAX_CLOCK_FREQUENCY),
  };
}

/// What NVIDIA's extension tells, and what follows from the compute capability.
void add_nvidia_limits(cl_device_id device, DeviceInfo& info) {
  const int capability =
      static_cast<int>((10 * number<cl_uint>(device, CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV)) +
                       number<cl_uint>(device, CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV));
  info.compute_capability = capability;
  DeviceLimits& limits = info.limits;
  limits.warp_size = number<cl_uint>(device, CL_DEVICE_WARP_SIZE_NV);
  limits.unit_registers = number<cl_uint>(device, CL_DEVICE_REGISTERS_PER_BLOCK_NV);
  limits.max_grid[1] = limits.max_grid[2] = 65535;
  const auto unit = [&limits](int64_t threads, int64_t shared_kib) {
    limits.unit_threads = threads;
    limits.unit_shared_bytes = shared_kib * 1024;
  };
  if (capability == 90 || capability / 10 == 10) {
    unit(2048, 228);
  } else if (capability == 80) {
    unit(2048, 164);
  } else if (capability > 80) {
    unit(1536, 100);
  } else {
    unit(capability == 75 ? 1024 : 2048, 64);
  }
}

}  // namespace

const Library& loader() {
  static const Library kLoader = Library::open("libOpenCL.so.1", std::string(kRemedy));
  return kLoader;
}

void check(cl_int code, const char* call) {
  if (code != CL_SUCCESS) throw error_for(code, call);
}

void check_wait(cl_int code, const char* call) {
  if (code == CL_SUCCESS) return;
  const DeviceError error = error_for(code, call);
  throw DeviceError(error.fault() == Fault::memory ? Fault::memory : Fault::context, error.what());
}

std::vector<cl_device_id> all_devices() {
  constexpr cl_uint kMost = 64;
  std::array<cl_platform_id, kMost> platforms{};
  cl_uint platform_count = 0;
  if (KERNMILL_CL(clGetPlatformIDs)(kMost, platforms.data(), &platform_count) != CL_SUCCESS)
    platform_count = 0;
  std::vector<cl_device_id> devices;
  for (cl_platform_id platform : std::span(platforms).first(std::min(platform_count, kMost))) {
    std::array<cl_device_id, kMost> found{};
    cl_uint count = 0;
    if (KERNMILL_CL(clGetDeviceIDs)(platform, CL_DEVICE_TYPE_ALL, kMost, found.data(), &count) ==
        CL_SUCCESS) {
      devices.insert(devices.end(), found.begin(), found.begin() + std::min(count, kMost));
    }
  }
  if (devices.empty()) throw DeviceError(Fault::environment, fmt::format("no device was found; {}", kRemedy));
  return devices;
}

DeviceInfo describe(cl_device_id device) {
  const std::vector<cl_device_id> devices = all_devices();
  const auto text = [device](cl_device_info name) {
    return query_text(KERNMILL_CL(clGetDeviceInfo), device, name);
  };
  const std::string extensions = text(CL_DEVICE_EXTENSIONS);
  const auto has = [&](std::string_view name) { return extensions.find(name) != std::string::npos; };
  const auto type = property<cl_device_type>(device, CL_DEVICE_TYPE);
  // A simulator claims every type, and is best given the kernels of a GPU.
  const bool is_cpu = (type & CL_DEVICE_TYPE_CPU) != 0 && (type & CL_DEVICE_TYPE_GPU) == 0;
  DeviceInfo info{
      .id = fmt::format("opencl:{}", std::ranges::find(devices, device) - devices.begin()),
      .backend = Backend::opencl,
      .name = text(CL_DEVICE_NAME),
      .vendor = text(CL_DEVICE_VENDOR),
      .driver = text(CL_DRIVER_VERSION),
      .is_cpu = is_cpu,
      .limits = limits_of(device, is_cpu),
  };
  if (!is_cpu && has("cl_khr_device_uuid")) {
    info.uuid = format_uuid(property<std::array<unsigned char, 16>>(device, CL_DEVICE_UUID_KHR));
  }
  if (has("cl_nv_device_attribute_query")) add_nvidia_limits(device, info);
  if (!is_cpu && has("cl_amd_device_attribute_query")) {
    info.limits.warp_size = std::max<int64_t>(number<cl_uint>(device, CL_DEVICE_WAVEFRONT_WIDTH_AMD), 1);
  }
  return info;
}

}  // namespace opencl

std::vector<DeviceInfo> list_opencl_devices() {
  std::vector<DeviceInfo> devices;
  for (cl_device_id device : opencl::all_devices()) devices.push_back(opencl::describe(device));
  return devices;
}

}  // namespace kernmill::runtime
