#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>

#include "core/device.hpp"

namespace kernmill::compiler {

/// Of one thread, on any GPU.
inline constexpr int64_t kMostRegisters = 255;
/// The least that a GPU fetches from its last-level cache.
inline constexpr int64_t kSectorBytes = 32;

/// What one launch asks of a device.
struct ResourceUsage {
  int64_t blocks = 1;
  int64_t cluster = 1;  ///< Blocks that must run at the same time on neighbouring units.
  int64_t threads = 1;
  int64_t registers = 32;
  int64_t shared_bytes = 0;
  double instructions = 0;   ///< Issued by the average thread.
  double round_trips = 1;    ///< Waits for memory that each thread makes one after another.
  double l1_cycles = 0;      ///< A block's use of its unit's L1 and shared memory, at 128 bytes a cycle.
  double tensor_cycles = 0;  ///< A block's use of its unit's tensor cores.
  double cache_bytes = 0;    ///< Between the units and the last-level cache, in all.
  double memory_bytes = 0;   ///< Distinct bytes read or written.
  /// How long a block takes with a unit to itself, where that is more than its instructions and round trips.
  std::optional<double> lone_cycles;
};

/// A device as the cost model sees it: a few pipes with rates, and a latency that occupancy must hide.
class CostModel {
 public:
  explicit CostModel(DeviceInfo device);

  const DeviceInfo& device() const { return device_; }
  const DeviceLimits& limits() const { return device_.limits; }
  bool is_cpu() const { return device_.is_cpu; }
  /// The compute capability that CUDA kernels may use; 0 behind OpenCL.
  int cuda_capability() const { return device_.backend == Backend::cuda ? device_.compute_capability : 0; }

  /// The shared memory that a kernel may declare; CUDA gives more only at launch.
  int64_t static_shared_bytes() const {
    return device_.backend == Backend::cuda ? std::min<int64_t>(limits().max_shared_bytes, 48 << 10)
                                            : limits().max_shared_bytes;
  }

  double cycles_per_us() const { return cycles_per_us_; }
  /// The units that clusters of so many blocks can fill.
  int64_t units_for(int64_t cluster) const;
  int64_t unit_registers() const;
  /// 16-bit multiply-adds that a unit does in a cycle by `mma.sync`, with float32 sums.
  double mma_rate() const;
  /// How many such blocks a unit holds at once; at least one.
  int64_t resident_blocks(const ResourceUsage& usage) const;
  /// Of one wait for memory, in a launch that touches so many bytes.
  double latency_cycles(double memory_bytes) const;
  /// What a GPU's launch would take if it did nothing but move its bytes.
  double transfer_us(const ResourceUsage& usage) const;
  double time_us(const ResourceUsage& usage) const;

 private:
  bool fits_in_cache(double memory_bytes) const;
  double cpu_time_us(const ResourceUsage& usage) const;
  double gpu_time_us(const ResourceUsage& usage) const;

  DeviceInfo device_;
  double cycles_per_us_;
  double memory_bytes_per_us_;
};

/// Pipes overlap, but never perfectly: this is a little over the largest, and more so when two are close.
double overlapped(std::initializer_list<double> times);

/// The cycles that a warp needs for so many instructions when nothing hides its waits for its own results.
double lone_warp_cycles(double instructions);

/// The L1 cycles of one access by a warp whose threads each touch `bytes`, `stride_bytes` apart.
double warp_access_cycles(double bytes, double stride_bytes);

}  // namespace kernmill::compiler
