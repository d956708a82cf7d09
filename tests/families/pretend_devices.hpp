#pragma once

// Devices that lowering can be tested against without having them.

#include <vector>

#include "core/device.hpp"

namespace kernmill::compiler::test {

inline DeviceInfo cuda_device(int capability, int64_t units, int64_t shared_kib, int64_t unit_threads) {
  return {.id = "cuda:0",
          .backend = Backend::cuda,
          .name = "sm_" + std::to_string(capability),
          .driver = "13.0",
          .compute_capability = capability,
          .limits = {.units = units,
                     .max_block_threads = 1024,
                     .max_block = {1024, 1024, 64},
                     .max_grid = {2147483647, 65535, 65535},
                     .max_shared_bytes = (shared_kib - (capability >= 80 ? 1 : 0)) << 10,
                     .unit_shared_bytes = shared_kib << 10,
                     .unit_threads = unit_threads,
                     .unit_registers = 65536,
                     .warp_size = 32,
                     .memory_bytes = int64_t{80} << 30,
                     .max_buffer_bytes = int64_t{80} << 30,
                     .cache_bytes = 50 << 20,
                     .clock_mhz = 1980,
                     .memory_gb_per_s = 3352}};
}

inline DeviceInfo turing() { return cuda_device(75, 40, 64, 1024); }
inline DeviceInfo ampere() { return cuda_device(80, 108, 164, 2048); }
inline DeviceInfo hopper() { return cuda_device(90, 132, 228, 2048); }
inline DeviceInfo blackwell() { return cuda_device(120, 170, 100, 1536); }

inline DeviceInfo opencl_device(bool is_cpu, int64_t block_threads, int64_t local_kib) {
  return {.id = "opencl:0",
          .name = (is_cpu ? "cpu_" : "gpu_") + std::to_string(block_threads),
          .is_cpu = is_cpu,
          .limits = {.units = 4,
                     .max_block_threads = block_threads,
                     .max_block = {block_threads, block_threads, block_threads},
                     .max_grid = {2147483647, 2147483647, 2147483647},
                     .max_shared_bytes = local_kib << 10,
                     .vector_width = is_cpu ? 8 : 1,
                     .memory_bytes = int64_t{80} << 30,
                     .max_buffer_bytes = int64_t{20} << 30}};
}

inline std::vector<DeviceInfo> pretend_devices() {
  return {turing(), hopper(), opencl_device(false, 256, 32), opencl_device(false, 1, 1),
          opencl_device(true, 4096, 512)};
}

}  // namespace kernmill::compiler::test
