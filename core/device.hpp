#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/json.hpp"

namespace kernmill {

enum class Backend { cuda, opencl };

std::string_view to_string(Backend backend);

/// What a launch must respect, and what a cost model reasons from. A unit is an SM, a compute unit or a
/// core. Zero means that the driver does not say.
struct DeviceLimits {
  int64_t units = 1;
  int64_t max_block_threads = 1;
  std::array<int64_t, 3> max_block{1, 1, 1};
  std::array<int64_t, 3> max_grid{1, 1, 1};
  int64_t max_shared_bytes = 0;  ///< For one block, after opting in.
  int64_t unit_shared_bytes = 0;
  int64_t unit_threads = 0;
  int64_t unit_registers = 0;
  int64_t warp_size = 1;     ///< Threads that run in lockstep.
  int64_t vector_width = 1;  ///< Floats in a CPU's vector register.
  int64_t memory_bytes = 0;
  int64_t max_buffer_bytes = 0;
  int64_t cache_bytes = 0;  ///< The last level.
  int64_t clock_mhz = 0;
  int64_t memory_gb_per_s = 0;

  bool operator==(const DeviceLimits&) const = default;
};

struct DeviceInfo {
  std::string id;  ///< "cuda:0"; means nothing on another machine.
  Backend backend = Backend::opencl;
  std::string name;  ///< Exactly as the driver gives it, less outer spaces.
  std::string vendor;
  std::string uuid;    ///< Equal for one GPU behind two back ends; may be empty.
  std::string driver;  ///< Its version.
  bool is_cpu = false;
  int compute_capability = 0;  ///< 90 for Hopper; 0 for other makers' devices.
  DeviceLimits limits;

  /// A digest of all that decides whether a binary runs and how fast. Like machines share it.
  std::string fingerprint() const;
  /// The same without the driver's version.
  std::string model() const;
  /// All that model() digests, named as in the device's JSON.
  Json traits() const;
};

/// The JSON also holds the fingerprint.
void to_json(Json& json, const DeviceInfo& device);
void from_json(const Json& json, DeviceInfo& device);

}  // namespace kernmill
