#pragma once

#include <memory>

#include "compiler/space.hpp"

namespace kernmill::compiler {

/// The space of a user's kernel: every combination of its knobs' values that meets its constraints.
/// Throws Error(invalid_workload) if the kernel has no source for the device's back end.
std::unique_ptr<Space> custom_space(const Workload& workload, const DeviceInfo& device,
                                    const Constraints& constraints);

}  // namespace kernmill::compiler
