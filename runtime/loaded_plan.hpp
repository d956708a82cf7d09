#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/plan.hpp"
#include "runtime/device.hpp"

namespace kernmill::runtime {

class Launcher;

/// Loaded kernels by binary and name, for plans that share code.
using KernelCache = std::map<std::pair<std::string, std::string>, std::shared_ptr<Kernel>>;

/// Checks the launch's binary against its digest, and loads its kernel. Throws DeviceError.
std::shared_ptr<Kernel> load_checked(Device& device, const Launch& launch, const Binaries& binaries);

/// A plan whose kernels are on a device. Not thread-safe; the device must outlive it.
class LoadedPlan {
 public:
  /// Checks each binary against its digest and loads it, unless `cache` has it. Throws DeviceError.
  LoadedPlan(Device& device, Plan plan, const Binaries& binaries, KernelCache* cache = nullptr);

  const Plan& plan() const { return plan_; }
  const Kernel& kernel(size_t launch) const { return *kernels_.at(launch); }

  /// Plan::at() these sizes, with the same kernels: nothing is loaded, and the result may be kept. To be
  /// quick, it leaves the plan's `workload` empty.
  LoadedPlan at(const Config& sizes) const;
  /// The same for only the launches that run once, or only the others.
  LoadedPlan only(bool once) const;

  /// Enqueues the launches and returns. `buffers` has every buffer of the plan, scratch included. A plan with
  /// ranges throws Error(invalid_request): launch what at() gives.
  void launch(const Bindings& buffers) const { launch(buffers, queue_); }
  /// The same on another queue of the device's context.
  void launch(const Bindings& buffers, Queue queue) const;

 private:
  LoadedPlan(Plan plan, Queue queue) : plan_(std::move(plan)), queue_(queue) {}

  Plan plan_;
  Queue queue_;
  std::vector<std::shared_ptr<Kernel>> kernels_;
  /// Made by the first launch, so that a caller can hold the kernels' traits against the launches before it.
  mutable std::shared_ptr<Launcher> launcher_;
};

/// Memory for each buffer of a plan. One with ranges throws Error(invalid_request): pass what at() gives.
struct PlanMemory {
  PlanMemory(Device& device, const Plan& plan);

  std::vector<Memory> owned;
  Bindings bindings;
};

/// The median microseconds of one run with warm caches, measured for about `budget_us`.
double time_plan(Device& device, const LoadedPlan& plan, const Bindings& buffers, double budget_us = 50'000);
/// The same for any function that only enqueues work on the device's own queue.
double time_launches(Device& device, const std::function<void()>& launch, double budget_us);

/// Of a stopwatch whose batches have `repeats` runs, one that gives the microseconds of a run.
Stopwatch per_run(Stopwatch batches, int repeats);
/// A stopwatch that gives the microseconds of one run, from batches of `repeats` runs.
Stopwatch plan_stopwatch(Device& device, const LoadedPlan& plan, const Bindings& buffers, int repeats);

/// Launches the plan, waits for it, and gives the microseconds that this took on the host's clock.
double run_plan(Device& device, const LoadedPlan& plan, const Bindings& buffers);

/// Needs at least one value.
double median(std::vector<double> values);

}  // namespace kernmill::runtime
