#pragma once

#include <memory>

#include "compiler/space.hpp"

namespace kernmill::compiler {

/// Every configuration of every family that offers to solve a built-in operator with one output, ranked by
/// the cost model. A configuration is a family's name and a value for each of its knobs.
std::unique_ptr<Space> builtin_space(const Workload& workload, const DeviceInfo& device,
                                     const Constraints& constraints);

}  // namespace kernmill::compiler
