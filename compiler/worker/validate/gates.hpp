#pragma once

// What is checked before a plan is launched. Each function gives the reason for a refusal, or nothing.

#include <optional>
#include <string>

#include "compiler/bench.hpp"
#include "core/workload.hpp"
#include "runtime/loaded_plan.hpp"

namespace kernmill::worker {

/// The plan's buffers must be the workload's, and fit the device. Throws Error(too_large) if the workload's
/// own tensors never could, or the scratch of a plan that has passed before.
std::optional<std::string> check_buffers(const compiler::TrialRequest& request, const DeviceInfo& device);

/// Each launch must be within the limits of the device and of its compiled kernel, and match the kernel's
/// signature.
std::optional<compiler::Verdict> check_launches(const Workload& workload, const runtime::LoadedPlan& plan,
                                                const DeviceInfo& device);

/// Whether a parameter can take a buffer or a scalar of that dtype. A type that is not known can.
bool accepts(const runtime::Parameter& parameter, bool is_buffer, DType dtype);

}  // namespace kernmill::worker
