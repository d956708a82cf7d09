#include "runtime/loaded_plan.hpp"

#include <algorithm>
#include <chrono>

#include <fmt/core.h>

#include "core/digest.hpp"
#include "core/error.hpp"
#include "runtime/launcher.hpp"

namespace kernmill::runtime {
namespace {

void require_sizes(const Plan& plan) {
  if (plan.ranges.empty()) return;
  throw Error(ErrorCode::invalid_request,
              fmt::format("this plan serves a range of the size {}; choose its sizes with at()",
                          plan.ranges.begin()->first));
}

double run_and_wait(Device& device, const std::function<void()>& launch) {
  const auto start = std::chrono::steady_clock::now();
  launch();
  device.finish();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

std::shared_ptr<Kernel> load_checked(Device& device, const Launch& launch, const Binaries& binaries) {
  const auto found = binaries.find(launch.binary);
  if (found == binaries.end() || !found->second) {
    throw DeviceError(Fault::kernel, fmt::format("binary {} of the plan is missing", launch.binary));
  }
  if (const std::string digest = sha256(*found->second); digest != launch.binary) {
    throw DeviceError(Fault::kernel, fmt::format("binary {} is damaged: its bytes have the digest {}",
                                                 launch.binary, digest));
  }
  return device.load(*found->second, launch.kernel);
}

LoadedPlan::LoadedPlan(Device& device, Plan plan, const Binaries& binaries, KernelCache* cache)
    : plan_(std::move(plan)), queue_(device.queue()) {
  if (plan_.device.backend != device.info().backend) {
    throw DeviceError(Fault::environment, fmt::format("a plan for {} cannot run on {}",
                                                      to_string(plan_.device.backend), device.info().id));
  }
  KernelCache own;
  KernelCache& loaded = cache != nullptr ? *cache : own;
  for (const Launch& launch : plan_.launches) {
    std::shared_ptr<Kernel>& kernel = loaded[{launch.binary, launch.kernel}];
    if (!kernel) kernel = load_checked(device, launch, binaries);
    kernels_.push_back(kernel);
  }
}

LoadedPlan LoadedPlan::at(const Config& sizes) const {
  Plan ranged = plan_;
  ranged.workload.clear();
  LoadedPlan sized(ranged.at(sizes), queue_);
  // Launches whose grids are empty at these sizes are gone.
  size_t i = 0;
  for (const Launch& launch : sized.plan_.launches) {
    while (plan_.launches[i].binary != launch.binary || plan_.launches[i].kernel != launch.kernel) ++i;
    sized.kernels_.push_back(kernels_[i++]);
  }
  return sized;
}

LoadedPlan LoadedPlan::only(bool once) const {
  LoadedPlan part({.device = plan_.device, .ranges = plan_.ranges, .buffers = plan_.buffers}, queue_);
  for (size_t i = 0; i < kernels_.size(); ++i) {
    if (plan_.launches[i].once != once) continue;
    part.plan_.launches.push_back(plan_.launches[i]);
    part.kernels_.push_back(kernels_[i]);
  }
  return part;
}

void LoadedPlan::launch(const Bindings& buffers, Queue queue) const {
  require_sizes(plan_);
  if (!launcher_) {
    std::vector<Step> steps;
    steps.reserve(kernels_.size());
    for (size_t i = 0; i < kernels_.size(); ++i) steps.push_back({&plan_.launches[i], kernels_[i]});
    launcher_ = pack(plan_.device.backend, steps);
  }
  launcher_->launch_bound(buffers, queue);
}

PlanMemory::PlanMemory(Device& device, const Plan& plan) {
  require_sizes(plan);
  std::map<std::string_view, Memory> named;
  for (const Buffer& buffer : plan.buffers) {
    const int64_t bytes = buffer.tensor.bytes();
    const bool is_part = !buffer.within.empty() && bytes > 0;
    owned.push_back(is_part ? device.view(named.at(buffer.within), buffer.offset, bytes)
                            : device.allocate(bytes));
    named[buffer.tensor.name] = owned.back();
    bindings[buffer.tensor.name] = owned.back().get();
  }
}

double run_plan(Device& device, const LoadedPlan& plan, const Bindings& buffers) {
  return run_and_wait(device, [&] { plan.launch(buffers); });
}

Stopwatch per_run(Stopwatch batches, int repeats) {
  return [batches = std::move(batches), repeats](int rounds) {
    std::vector<double> times = batches(rounds);
    for (double& time : times) time /= repeats;
    return times;
  };
}

Stopwatch plan_stopwatch(Device& device, const LoadedPlan& plan, const Bindings& buffers, int repeats) {
  if (plan.plan().launches.empty()) return [](int rounds) { return std::vector<double>(rounds, 0.0); };
  const auto batch = [&plan, buffers, repeats] {
    for (int i = 0; i < repeats; ++i) plan.launch(buffers);
  };
  return per_run(device.stopwatch(batch, {}), repeats);
}

double time_plan(Device& device, const LoadedPlan& plan, const Bindings& buffers, double budget_us) {
  return plan.plan().launches.empty() ? 0 : time_launches(device, [&] { plan.launch(buffers); }, budget_us);
}

double time_launches(Device& device, const std::function<void()>& launch, double budget_us) {
  device.finish();
  double once_us = run_and_wait(device, launch);
  if (once_us < budget_us) once_us = std::max(run_and_wait(device, launch), 1.0);
  const int repeats = static_cast<int>(std::clamp(1000 / once_us, 1.0, 50.0));
  const int rounds = static_cast<int>(std::clamp(budget_us / (once_us * repeats), 1.0, 51.0));
  const auto batch = [&] {
    for (int i = 0; i < repeats; ++i) launch();
  };
  return median(device.stopwatch(batch, {})(rounds)) / repeats;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values.at(values.size() / 2) + values.at((values.size() - 1) / 2)) / 2;
}

}  // namespace kernmill::runtime
