#include "compiler/worker/validate/cold_runs.hpp"

#include <algorithm>

#include "core/plan_arguments.hpp"

namespace kernmill::worker {
namespace {

bool is_read(const Plan& plan, const std::string& name) {
  const auto names_it = [&](const Argument& argument) {
    const std::string* buffer = buffer_name(argument);
    return buffer != nullptr && *buffer == name;
  };
  return std::ranges::any_of(
      plan.launches, [&](const Launch& launch) { return std::ranges::any_of(launch.args, names_it); });
}

std::vector<const TensorDesc*> cold_buffers(const Plan& plan, const compiler::ColdInputs& cold) {
  std::vector<const TensorDesc*> found;
  for (const Buffer& buffer : plan.buffers) {
    const bool is_cold = buffer.role == Role::prepared || std::ranges::count(cold, buffer.tensor.name) > 0;
    if (is_cold && buffer.tensor.bytes() > 0 && is_read(plan, buffer.tensor.name))
      found.push_back(&buffer.tensor);
  }
  return found;
}

}  // namespace

ColdRuns::ColdRuns(runtime::Device& device, const runtime::LoadedPlan& plan, const runtime::Bindings& buffers,
                   const compiler::ColdInputs& cold, int repeats, const runtime::Memory& memory,
                   int64_t cache_bytes)
    : device_(device),
      plan_(plan),
      repeats_(repeats),
      cache_bytes_(span_of(cache_bytes)),
      flush_from_(device.view(memory, 0, cache_bytes_)),
      flush_to_(device.view(memory, cache_bytes_, cache_bytes_)),
      turns_{buffers} {
  const std::vector<const TensorDesc*> tensors = cold_buffers(plan.plan(), cold);
  int64_t turn_bytes = 0;
  for (const TensorDesc* tensor : tensors) turn_bytes += span_of(tensor->bytes());
  if (turn_bytes == 0) return;
  // A copy serves again once the others have pushed it out.
  const int64_t turns = std::min<int64_t>(repeats + 1, ceil_div(2 * cache_bytes_, turn_bytes));
  int64_t offset = 2 * cache_bytes_;
  while (std::ssize(turns_) < turns) {
    runtime::Bindings& turn = turns_.emplace_back(buffers);
    for (const TensorDesc* tensor : tensors) {
      runtime::MemoryHandle copy = copies_.emplace_back(device.view(memory, offset, tensor->bytes())).get();
      device.copy(buffers.at(tensor->name), copy, tensor->bytes());
      turn[tensor->name] = copy;
      offset += span_of(tensor->bytes());
    }
  }
}

runtime::Stopwatch ColdRuns::stopwatch() const {
  const auto batch = [this] {
    for (int run = 1; run <= repeats_; ++run) plan_.launch(turns_[run % turns_.size()]);
  };
  // The run after the flush brings the other inputs back.
  const auto flush = [this] {
    device_.copy(flush_from_.get(), flush_to_.get(), cache_bytes_);
    plan_.launch(turns_.front());
  };
  return runtime::per_run(device_.stopwatch(batch, flush), repeats_);
}

}  // namespace kernmill::worker
