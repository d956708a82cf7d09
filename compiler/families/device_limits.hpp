#pragma once

#include <optional>

#include "compiler/space.hpp"

namespace kernmill::compiler {

/// Gate 2: the first limit of the device or of the caller that the candidate breaks.
std::optional<Refusal> check_limits(const Candidate& candidate, const DeviceInfo& device,
                                    const Constraints& constraints);

}  // namespace kernmill::compiler
