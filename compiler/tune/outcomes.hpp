#pragma once

// The ways in which a task ends early or fails, and how it tells of its trials.

#include <vector>

#include "compiler/compiler.hpp"

namespace kernmill::compiler {

/// Throws Error(too_large) if the device could never hold the workload's buffers.
void check_fits(const Workload& workload, const DeviceInfo& device);
bool has_empty_result(const Workload& workload);
/// That of a plan which has passed a trial of the workload as it stands.
Validation::Coverage whole_coverage(const Workload& workload);
/// Throws Error(cancelled) if the task was stopped.
void check_stop(const Task& task);
Trial rejection(const Config& config, const Refusal& refusal);
/// Tells the task's listener, if it has one.
void report(const Task& task, const Trial& trial);
/// Throws Error(no_working_config), whose text groups the failures by cause.
[[noreturn]] void give_up(std::vector<Trial> trials);

}  // namespace kernmill::compiler
