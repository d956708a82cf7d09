#include "compiler/worker/worker_cache.hpp"

#include <algorithm>

namespace kernmill::worker {
namespace {

using Clock = std::chrono::steady_clock;

/// Compilers leak, and drivers' caches only grow.
constexpr int kMaxRequests = 2000;
/// Those for trials each hold a context on their device, and those for builds a compiler.
constexpr int kMaxIdleTrialTenants = 2;
constexpr int kSpareBuildTenants = 3;

}  // namespace

WorkerCache::WorkerCache(WorkerPool::Options options)
    : options_(std::move(options)), reaper_([this](const std::stop_token& stop) { retire_idle(stop); }) {}

WorkerCache::Lease WorkerCache::take(const WorkerPurpose& purpose, const std::string& tenant) {
  std::unique_lock lock(mutex_);
  for (CachedWorker& worker : workers_) {
    const bool suits = worker.purpose == purpose && (worker.tenant == tenant || worker.tenant.empty());
    if (worker.busy || !suits || !worker.process->usable()) continue;
    worker.busy = true;
    worker.tenant = tenant;
    return lease(worker);
  }
  lock.unlock();
  return take_new(purpose, tenant);
}

WorkerCache::Lease WorkerCache::take_new(const WorkerPurpose& purpose, const std::string& tenant) {
  std::unique_lock lock(mutex_);
  CachedWorker& worker = workers_.emplace_front(CachedWorker{purpose, tenant});
  lock.unlock();
  return start(worker);
}

WorkerCache::Lease WorkerCache::take_first(const WorkerPurpose& purpose) {
  std::unique_lock lock(mutex_);
  if (std::ranges::count(workers_, purpose, &CachedWorker::purpose) > 0) return nullptr;
  CachedWorker& worker = workers_.emplace_front(CachedWorker{purpose});
  lock.unlock();
  return start(worker);
}

int WorkerCache::trial_workers(const std::string& device) const {
  const std::scoped_lock lock(mutex_);
  return static_cast<int>(std::ranges::count_if(workers_, [&](const CachedWorker& worker) {
    return worker.purpose.kind == WorkerPurpose::Kind::trial && worker.purpose.device.ends_with(device);
  }));
}

WorkerCache::Lease WorkerCache::start(CachedWorker& worker) {
  Lease held = lease(worker);
  worker.process =
      std::make_unique<WorkerProcess>(options_.program, options_.folder, worker.purpose.priority);
  worker.process->limit_stalls(options_.stall_timeout);
  return held;
}

WorkerCache::Lease WorkerCache::lease(CachedWorker& worker) {
  return {&worker, [this](CachedWorker* held) { give_back(*held); }};
}

void WorkerCache::give_back(CachedWorker& worker) {
  const bool keep = worker.process && worker.process->usable() && worker.requests < kMaxRequests;
  std::list<CachedWorker> retired;  // Ended after the lock is released, since that can take a while.
  const std::scoped_lock lock(mutex_);
  const auto place =
      std::ranges::find_if(workers_, [&](const CachedWorker& other) { return &other == &worker; });
  worker.busy = false;
  worker.idle_since = Clock::now();
  std::list<CachedWorker>& target = keep ? workers_ : retired;
  target.splice(target.begin(), workers_, place);
  const WorkerPurpose::Kind kind = worker.purpose.kind;
  int room = kind == WorkerPurpose::Kind::trial ? kMaxIdleTrialTenants : options_.cores + kSpareBuildTenants;
  for (auto next = workers_.begin(); next != workers_.end();) {
    const auto other = next++;
    if (!other->busy && other->purpose.kind == kind && !other->tenant.empty() && --room < 0)
      retired.splice(retired.end(), workers_, other);
  }
}

void WorkerCache::retire_idle(const std::stop_token& stop) {
  const auto interval = std::clamp<Clock::duration>(options_.idle_timeout / 4, std::chrono::milliseconds(100),
                                                    std::chrono::seconds(5));
  while (!stop.stop_requested()) {
    std::list<CachedWorker> retired;
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop, interval, [] { return false; });
    for (auto next = workers_.begin(); next != workers_.end();) {
      const auto worker = next++;
      if (worker->busy) continue;
      const bool is_usable = worker->process->usable();
      if (!is_usable)
        options_.warn("an idle worker was stopped, killed or left without a disk, and is given up");
      if (!is_usable || Clock::now() - worker->idle_since >= options_.idle_timeout)
        retired.splice(retired.end(), workers_, worker);
    }
  }
}

}  // namespace kernmill::worker
