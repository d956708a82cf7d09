#include "compiler/worker/gpu_monitor.hpp"

#include <thread>

#include "compiler/worker/await.hpp"

namespace kernmill::worker {

using namespace std::chrono_literals;

bool GpuMonitor::busy_with_others(const DeviceInfo& device) {
  if (device.compute_capability == 0 || device.uuid.empty()) return false;
  // NVML's figure covers up to a second and includes our own trials. So while others share the GPU, tuning
  // stops now and then until that has passed.
  constexpr auto kSample = 1200ms;
  constexpr auto kTrusted = 5s;
  constexpr int kBusyPercent = 20;
  const Clock::time_point start = Clock::now();
  if (start - use_of(device).last_quiet < kTrusted && start - use_of(device).last_trial < kSample)
    return false;
  while (true) {
    const runtime::GpuActivity activity = activity_of(device);
    // A container may hide all processes, ours included.
    const bool alone = activity.processes > 0 && activity.processes == workers_.trial_workers(device.uuid);
    if (alone || activity.busy_percent < kBusyPercent) break;
    if (Clock::now() - use_of(device).last_trial >= kSample) return true;
    if (Clock::now() - start > kSample) break;  // Foreground trials keep coming.
    std::this_thread::sleep_for(50ms);
  }
  const std::scoped_lock lock(mutex_);
  uses_[device.uuid].last_quiet = Clock::now();
  return false;
}

runtime::GpuActivity GpuMonitor::activity_of(const DeviceInfo& device) {
  try {
    const WorkerCache::Lease worker = workers_.take({.kind = WorkerPurpose::Kind::monitor});
    worker->process->post(protocol::Monitor{device.uuid});
    const auto outcome = await<runtime::GpuActivity>(*worker->process, 10s, {});
    const auto* activity = std::get_if<runtime::GpuActivity>(&outcome);
    return activity != nullptr ? *activity : runtime::GpuActivity{};
  } catch (const Error&) {
    return {};
  }
}

void GpuMonitor::note_own_use(const DeviceInfo& device) {
  const std::scoped_lock lock(mutex_);
  uses_[device.uuid].last_trial = Clock::now();
}

GpuMonitor::Use GpuMonitor::use_of(const DeviceInfo& device) {
  const std::scoped_lock lock(mutex_);
  return uses_[device.uuid];
}

}  // namespace kernmill::worker
