#pragma once

#include <optional>

#include "core/device.hpp"
#include "core/workload.hpp"

namespace kernmill::compiler {

/// A plan's speed beside the most that its device could do. What cannot be known is empty.
struct Roofline {
  enum class Bound { memory, compute };

  Effort effort;
  std::optional<double> gflop_per_s;
  std::optional<double> gb_per_s;
  std::optional<double> peak_gflop_per_s;
  std::optional<double> peak_gb_per_s;
  std::optional<Bound> bound;
  std::optional<double> fraction;  ///< The least time that the known peaks allow, over the plan's.
};

Roofline roofline_of(const Workload& workload, const DeviceInfo& device, double time_us);

}  // namespace kernmill::compiler
