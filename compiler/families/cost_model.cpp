#include "compiler/families/cost_model.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/families/fitted_rates.hpp"
#include "core/tensor.hpp"

namespace kernmill::compiler {
namespace {

int64_t or_else(int64_t reported, int64_t guess) { return reported > 0 ? reported : guess; }

/// Float32 lanes in a unit.
double lanes_of(const DeviceInfo& device) { return device.compute_capability > 80 ? 128 : 64; }

/// The blocks that a unit can hold, however small they are. Other makers' devices do not say.
int64_t most_blocks_of(const DeviceInfo& device) {
  const int capability = device.compute_capability;
  if (capability == 75 || (capability >= 86 && capability <= 88)) return 16;
  return capability == 89 || capability >= 110 ? 24 : 32;
}

}  // namespace

CostModel::CostModel(DeviceInfo device)
    : device_(std::move(device)),
      cycles_per_us_(static_cast<double>(or_else(limits().clock_mhz, 1500))),
      memory_bytes_per_us_(rates::kAttainedBandwidth * 1e3 *
                           static_cast<double>(or_else(limits().memory_gb_per_s, 12 * limits().units))) {}

int64_t CostModel::unit_registers() const { return or_else(limits().unit_registers, 65536); }

double CostModel::mma_rate() const {
  const int capability = cuda_capability();
  if (capability == 90 || capability / 10 == 10) return 1250;
  return capability == 80 || capability == 87 ? 1024 : 256;
}

int64_t CostModel::resident_blocks(const ResourceUsage& usage) const {
  constexpr int64_t kReservedSharedBytes = 1024;
  const int64_t threads = round_up(usage.threads, or_else(limits().warp_size, 32));
  const int64_t by_threads = or_else(limits().unit_threads, 2048) / threads;
  // Registers belong to a unit's four schedulers, and a warp to one of them.
  const int64_t warps = unit_registers() / (4 * 32 * round_up(usage.registers, 8)) * 4;
  const int64_t by_registers = warps * 32 / threads;
  const int64_t by_shared = or_else(limits().unit_shared_bytes, 2 * limits().max_shared_bytes) /
                            (usage.shared_bytes + kReservedSharedBytes);
  return std::max<int64_t>(1, std::min({most_blocks_of(device_), by_threads, by_registers, by_shared}));
}

double CostModel::time_us(const ResourceUsage& usage) const {
  return is_cpu() ? cpu_time_us(usage) : gpu_time_us(usage);
}

double CostModel::cpu_time_us(const ResourceUsage& usage) const {
  constexpr double kCpuLaunchUs = 15;
  constexpr double kInstructionsPerCycle = 2;
  constexpr double kGroupStartCycles = 200;
  // A barrier makes the driver save and restore every work-item's variables.
  const double slowdown = usage.shared_bytes > 0 && usage.threads > 1 ? 8 : 1;
  const double block_cycles = kGroupStartCycles + slowdown * static_cast<double>(usage.threads) *
                                                      usage.instructions / kInstructionsPerCycle;
  const auto rounds = static_cast<double>(ceil_div(usage.blocks, limits().units));
  return kCpuLaunchUs +
         overlapped({rounds * block_cycles / cycles_per_us_, usage.memory_bytes / memory_bytes_per_us_});
}

bool CostModel::fits_in_cache(double memory_bytes) const {
  // Times are taken with warm caches, and half of a partitioned cache holds copies of the other half.
  return 2 * memory_bytes < static_cast<double>(limits().cache_bytes);
}

double CostModel::latency_cycles(double memory_bytes) const {
  return fits_in_cache(memory_bytes) ? rates::kCacheLatencyCycles : rates::kMemoryLatencyCycles;
}

double CostModel::transfer_us(const ResourceUsage& usage) const {
  const double cache_cycles =
      std::max(usage.cache_bytes, usage.memory_bytes) /
      (rates::kCacheBytesPerUnitCycle * static_cast<double>(std::min(limits().units, 2 * usage.blocks)));
  const double memory_us = fits_in_cache(usage.memory_bytes) ? 0 : usage.memory_bytes / memory_bytes_per_us_;
  return std::max(cache_cycles / cycles_per_us_, memory_us);
}

int64_t CostModel::units_for(int64_t cluster) const {
  // Units come in groups that large clusters do not divide: 132 hold 120 blocks in fours, and 112 in eights.
  return limits().units - (cluster > 2 ? limits().units * (cluster + 2) / 66 : 0);
}

double CostModel::gpu_time_us(const ResourceUsage& usage) const {
  // The busiest unit decides.
  const int64_t unit_blocks = ceil_div(usage.blocks, units_for(usage.cluster));
  const int64_t resident = resident_blocks(usage);
  const auto blocks = static_cast<double>(unit_blocks);
  const double waves = unit_blocks > 4 * resident ? blocks / static_cast<double>(resident)
                                                  : static_cast<double>(ceil_div(unit_blocks, resident));

  const auto threads = static_cast<double>(round_up(usage.threads, or_else(limits().warp_size, 32)));
  const double issue = rates::kBlockStartCycles + (threads * usage.instructions / lanes_of(device_));
  const double lone = usage.lone_cycles.value_or((usage.round_trips * latency_cycles(usage.memory_bytes)) +
                                                 lone_warp_cycles(usage.instructions));
  const double pipes = blocks * overlapped({issue, usage.l1_cycles, usage.tensor_cycles});
  double busy = overlapped({pipes, waves * lone});
  if (usage.lone_cycles) {
    // That time counts the block's own use of the pipes. Other blocks get in its way as much as it uses them.
    const double own = pipes / blocks;
    busy = std::max(
        pipes, (waves * lone) + ((pipes - (waves * own)) * std::min(1.0, rates::kCrowding * own / lone)));
  }
  return rates::kGpuLaunchUs + overlapped({busy / cycles_per_us_, transfer_us(usage)});
}

double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

double lone_warp_cycles(double instructions) { return rates::kLoneWarpCyclesPerInstruction * instructions; }

double warp_access_cycles(double bytes, double stride_bytes) {
  constexpr double kLineBytes = 128;
  return std::max(1.0, 32 * std::clamp(stride_bytes, bytes, kLineBytes) / kLineBytes);
}

}  // namespace kernmill::compiler
