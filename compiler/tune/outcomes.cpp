#include "compiler/tune/outcomes.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/core.h>

#include "core/parse/names.hpp"

namespace kernmill::compiler {
namespace {

std::string describe_bytes(int64_t bytes) {
  return fmt::format("{} bytes ({:.2f} GiB)", bytes, static_cast<double>(bytes) / 0x1p30);
}

}  // namespace

void check_fits(const Workload& workload, const DeviceInfo& device) {
  std::vector<TensorDesc> tensors = workload.used_inputs();
  tensors.insert(tensors.end(), workload.outputs().begin(), workload.outputs().end());
  const DeviceLimits& limits = device.limits;
  std::set<std::string> counted;  // An inout buffer is among both.
  int64_t total = 0;
  for (const TensorDesc& tensor : tensors) total += counted.insert(tensor.name).second ? tensor.bytes() : 0;
  if (limits.memory_bytes > 0 && total > limits.memory_bytes) {
    throw Error(ErrorCode::too_large,
                fmt::format("the workload's buffers take {}, but {} has {} of memory; split the workload, or "
                            "use a larger device",
                            describe_bytes(total), device.name, describe_bytes(limits.memory_bytes)));
  }
  for (const TensorDesc& tensor : tensors) {
    if (limits.max_buffer_bytes == 0 || tensor.bytes() <= limits.max_buffer_bytes) continue;
    throw Error(
        ErrorCode::too_large,
        fmt::format("{} takes {}, but {} allows {} in one buffer; split the workload, or use a larger device",
                    quote_unless_identifier(tensor.name), describe_bytes(tensor.bytes()), device.name,
                    describe_bytes(limits.max_buffer_bytes)));
  }
}

bool has_empty_result(const Workload& workload) {
  return std::ranges::all_of(workload.outputs(),
                             [](const TensorDesc& output) { return output.bytes() == 0; });
}

Validation::Coverage whole_coverage(const Workload& workload) {
  return workload.ranges().empty() ? Validation::Coverage::full : Validation::Coverage::sampled;
}

void check_stop(const Task& task) {
  if (task.stop.stop_requested()) throw Error(ErrorCode::cancelled, "the work was cancelled");
}

Trial rejection(const Config& config, const Refusal& refusal) {
  return {.config = config, .status = TrialStatus::rejected, .message = refusal.reason};
}

void report(const Task& task, const Trial& trial) {
  if (task.on_trial) task.on_trial(trial);
}

void give_up(std::vector<Trial> trials) {
  std::map<TrialStatus, std::vector<const Trial*>> by_cause;
  for (const Trial& trial : trials) by_cause[trial.status].push_back(&trial);
  std::string detail = fmt::format("no configuration works; {} tried", trials.size());
  for (const auto& [status, group] : by_cause) {
    const Trial& first = *group.front();
    detail += fmt::format("\n{} {}{}{}: {}", group.size(), to_string(status),
                          first.config.empty() ? "" : ", as with ", to_string(first.config), first.message);
  }
  throw Error(ErrorCode::no_working_config, detail, {}, std::move(trials));
}

}  // namespace kernmill::compiler
