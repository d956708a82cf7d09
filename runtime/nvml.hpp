#pragma once

#include <optional>
#include <string>

namespace kernmill::runtime {

struct GpuActivity {
  int busy_percent = 0;  ///< Of the last sample, at most a second long, in which any program's kernel ran.
  int processes = 0;     ///< Compute and graphics contexts on the GPU. Zero where a container hides them.
};

/// Asks NVML about the GPU with that UUID. Empty without NVML, and under MIG.
std::optional<GpuActivity> gpu_activity(const std::string& uuid);
/// False where NVML cannot tell.
bool is_in_exclusive_mode(const std::string& uuid);

}  // namespace kernmill::runtime
