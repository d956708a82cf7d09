#include "compiler/worker/worker_pool.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include <fmt/format.h>

#include "compiler/worker/await.hpp"
#include "compiler/worker/confine/confine.hpp"
#include "compiler/worker/device_lock.hpp"
#include "compiler/worker/gpu_monitor.hpp"
#include "compiler/worker/harness_cache.hpp"
#include "compiler/worker/inventory.hpp"
#include "compiler/worker/worker_cache.hpp"

namespace kernmill::worker {
namespace {

using namespace std::chrono_literals;
using Loss = WorkerProcess::Loss;

/// A cancelled trial usually ends within this, and starting another worker takes longer.
constexpr auto kTrialGrace = 250ms;

WorkerPool::Options resolved(WorkerPool::Options options) {
  if (options.cores <= 0) {
    cpu_set_t allowed;
    options.cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  }
  if (options.background_cores <= 0 || options.background_cores > options.cores)
    options.background_cores = options.cores;
  return options;
}

/// For each stretch of the validator's own work. A candidate's runs have deadlines of their own.
WorkerProcess::Seconds validator_timeout(const Workload& workload) {
  const Effort effort = effort_of(workload);
  return 2min + WorkerProcess::Seconds(effort.flops / 1e7 + effort.bytes / 1e7);
}

/// Whether a trial may also end so because of what its worker ran before.
bool needs_new_worker(TrialStatus status) {
  return status == TrialStatus::launch_error || status == TrialStatus::timeout ||
         status == TrialStatus::crashed;
}

WorkerPurpose purpose_for(WorkerPurpose::Kind kind, const DeviceInfo& device, bool for_users,
                          Priority priority) {
  return {kind, device.id + " " + physical_device(device), for_users, priority};
}

/// Why users' kernels are not confined on the device, and what becomes of them. Empty if they are.
std::string confinement_note(Confinement wanted, const DeviceInfo& device) {
  const std::string cause =
      wanted == Confinement::off ? "--confinement is off" : obstacle_to_confinement(device);
  if (cause.empty()) return {};
  if (wanted != Confinement::required)
    return fmt::format("{}: custom kernels run unconfined, since {}", device.id, cause);
  return fmt::format(
      "{}: custom kernels are refused, since {} to confine them with. If you trust their authors, start the "
      "daemon with --confinement optional or KERNMILL_CONFINEMENT=optional",
      device.id, cause);
}

/// What to tell a worker of the device. Throws Error(no_device) if it must be confined and cannot be.
std::optional<protocol::Confine> confinement_for(const WorkerPool::Options& options, const DeviceInfo& device,
                                                 bool for_users) {
  if (!for_users) return std::nullopt;
  if (const std::string note = confinement_note(options.confinement, device); !note.empty()) {
    if (options.confinement == Confinement::required) throw Error(ErrorCode::no_device, note);
    return std::nullopt;
  }
  std::error_code ignored;
  protocol::Confine confine{{std::filesystem::absolute(options.folder, ignored)}};
  for (const auto& secret : options.secrets)
    confine.secrets.push_back(std::filesystem::absolute(secret, ignored));
  return confine;
}

[[noreturn]] void fail_for(const Loss& loss, std::string_view doing) {
  throw Error(ErrorCode::unavailable, fmt::format("a worker was lost while {}: {}", doing, loss.message));
}

}  // namespace

class WorkerPool::Impl {
 public:
  class DeviceBench;
  enum class Start { warm, fresh };

  explicit Impl(Options given)
      : options(resolved(std::move(given))),
        harnesses_(options.folder),
        device_lock_(options.cores, options.background_cores),
        workers_(options) {
    WorkerFolder::remove_stale(options.folder);
  }

  Inventory probe() const {
    Inventory all = take_inventory(options.program, options.folder);
    for (const DeviceInfo& device : all.devices) {
      if (std::string note = confinement_note(options.confinement, device); !note.empty())
        all.notes.push_back(std::move(note));
    }
    return all;
  }

  compiler::Build build(const DeviceInfo& device, Urgency urgency, Priority priority, const Source& source,
                        const std::stop_token& stop) {
    const protocol::Compile request{device, source, confinement_for(options, device, source.from_user)};
    const DeviceLock::Guard guard(device_lock_, {.urgency = urgency, .priority = priority}, stop);
    // A process of PoCL 3 makes machine code for only the first work-group size that it is asked for.
    const std::string tenant = device.is_cpu ? fmt::format("{}", fmt::join(source.block, "-")) : "";
    const WorkerPurpose purpose = purpose_for(WorkerPurpose::Kind::build, device, source.from_user, priority);
    auto outcome = with_worker(purpose, tenant, Start::warm, [&](CachedWorker& worker) {
      ++worker.requests;
      worker.process->limit_memory(options.build_memory_bytes);
      worker.process->post(request);
      prepare_for_trials(device, source.from_user, priority);
      return await<compiler::Build>(*worker.process, options.build_timeout, stop);
    });
    ++compiles;
    if (const Loss* loss = std::get_if<Loss>(&outcome)) {
      return {.status = loss->status, .log = "the compiler gave no result: " + loss->message};
    }
    return std::get<compiler::Build>(std::move(outcome));
  }

  /// Has a trial worker answer a request, with the device to itself.
  template <typename Answer>
  std::variant<Answer, Loss> on_device(const DeviceInfo& device, Urgency urgency, Priority priority,
                                       const Workload& workload, const protocol::Request& request,
                                       Start start, const std::stop_token& stop) {
    const DeviceLock::Guard guard(device_lock_, {urgency, physical_device(device), device.is_cpu, priority},
                                  stop);
    const bool custom = is_custom(workload);
    const WorkerPurpose purpose = purpose_for(WorkerPurpose::Kind::trial, device, custom, priority);
    return with_worker(purpose, custom ? workload.sizeless_key() : "", start, [&](CachedWorker& worker) {
      if (worker.requests == 0) begin_opening(worker, device);
      if (worker.opening) finish_opening(worker, device, stop);
      ++worker.requests;
      worker.process->post(request);
      gpus_.note_own_use(device);
      auto outcome = await<Answer>(*worker.process, validator_timeout(workload), stop, kTrialGrace);
      gpus_.note_own_use(device);
      return outcome;
    });
  }

  bool busy_with_others(const DeviceInfo& device) { return gpus_.busy_with_others(device); }

  const Options options;
  std::atomic<int64_t> compiles = 0;
  std::atomic<int64_t> trials = 0;

 private:
  /// A worker that is lost to something outside costs its request one more try.
  template <typename Work>
  std::invoke_result_t<Work, CachedWorker&> with_worker(const WorkerPurpose& purpose,
                                                        const std::string& tenant, Start start,
                                                        const Work& work) {
    try {
      return work(
          *(start == Start::warm ? workers_.take(purpose, tenant) : workers_.take_new(purpose, tenant)));
    } catch (const WorkerLost& lost) {
      options.warn(fmt::format("{}; a new one takes over its work", lost.what()));
    }
    return work(*workers_.take_new(purpose, tenant));
  }

  /// A context takes as long to make as a kernel to compile, so the two overlap.
  void prepare_for_trials(const DeviceInfo& device, bool for_users, Priority priority) {
    try {
      if (const WorkerCache::Lease worker =
              workers_.take_first(purpose_for(WorkerPurpose::Kind::trial, device, for_users, priority))) {
        begin_opening(*worker, device);
      }
    } catch (const Error&) {
      return;  // The trial will try again, and report it.
    }
  }

  void begin_opening(CachedWorker& worker, const DeviceInfo& device) const {
    worker.process->post(protocol::Open{device, harnesses_.find(device),
                                        confinement_for(options, device, worker.purpose.for_users)});
    worker.opening = true;
    ++worker.requests;
  }

  void finish_opening(CachedWorker& worker, const DeviceInfo& device, const std::stop_token& stop) const {
    worker.opening = false;
    try {
      const auto outcome =
          await<compiler::Build>(*worker.process, options.build_timeout + kDriverStartTimeout, stop);
      if (const Loss* loss = std::get_if<Loss>(&outcome)) fail_for(*loss, "opening " + device.id);
      if (const auto& harness = std::get<compiler::Build>(outcome).binary) harnesses_.store(device, *harness);
    } catch (const WorkerLost&) {
      throw;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unavailable) throw;
      harnesses_.forget(device);
      throw DeviceUnusable(error.what());
    }
  }

  HarnessCache harnesses_;
  DeviceLock device_lock_;
  WorkerCache workers_;
  GpuMonitor gpus_{workers_};
};

class WorkerPool::Impl::DeviceBench final : public compiler::Bench {
 public:
  DeviceBench(Impl& pool, DeviceInfo device, Urgency urgency, std::function<bool()> nobody_waits,
              compiler::ColdInputs cold)
      : pool_(pool),
        device_(std::move(device)),
        urgency_(urgency),
        nobody_waits_(std::move(nobody_waits)),
        cold_(std::move(cold)) {}

  const DeviceInfo& device() const override { return device_; }

  int parallel_builds() const override {
    return urgency_ == Urgency::foreground ? pool_.options.cores : pool_.options.background_cores;
  }

  bool takes_spare_time() const override { return device_.is_cpu && nobody_waits_ && nobody_waits_(); }

  compiler::Build build(const Source& source, std::stop_token stop) override {
    return pool_.build(device_, urgency_, priority(), source, stop);
  }

  compiler::Verdict trial(const compiler::TrialRequest& request, std::stop_token stop) override {
    const protocol::Examine examine{request.workload.text(),
                                    request.candidate,
                                    request.oracle != nullptr ? std::optional(*request.oracle) : std::nullopt,
                                    request.timing,
                                    request.time_to_beat_us,
                                    request.passed_before,
                                    memory_cap(),
                                    cold_};
    compiler::Verdict verdict = judge(request.workload, examine, Start::warm, stop);
    // Only a new worker, which first shows that the device works, may find that a proven plan cannot be run.
    if (!request.passed_before || !needs_new_worker(verdict.status)) return verdict;
    if (verdict.status == TrialStatus::timeout && pool_.busy_with_others(device_)) {
      throw Error(ErrorCode::device_busy,
                  fmt::format("other programs keep {} too busy to try a plan on", device_.id));
    }
    return judge(request.workload, examine, Start::fresh, stop);
  }

  compiler::PairedTimes paired_benchmark(const Workload& workload, const compiler::Runnable& incumbent,
                                         const compiler::Runnable& candidate, std::stop_token stop) override {
    const protocol::Benchmark benchmark{workload.text(), incumbent, candidate, memory_cap(), cold_};
    const auto outcome = pool_.on_device<compiler::PairedTimes>(device_, urgency_, priority(), workload,
                                                                benchmark, Start::warm, stop);
    if (const Loss* loss = std::get_if<Loss>(&outcome)) fail_for(*loss, "timing two plans");
    return std::get<compiler::PairedTimes>(outcome);
  }

 private:
  compiler::Verdict judge(const Workload& workload, const protocol::Examine& examine, Start start,
                          const std::stop_token& stop) {
    const auto outcome =
        pool_.on_device<compiler::Verdict>(device_, urgency_, priority(), workload, examine, start, stop);
    const Loss* loss = std::get_if<Loss>(&outcome);
    if (loss != nullptr && !loss->in_candidate) fail_for(*loss, "preparing a trial");
    ++pool_.trials;
    if (loss == nullptr) return std::get<compiler::Verdict>(outcome);
    return {loss->status, 0,
            (loss->status == TrialStatus::timeout ? "the kernel was stopped: " : "the kernel crashed: ") +
                loss->message};
  }

  std::optional<int64_t> memory_cap() const {
    return urgency_ == Urgency::background ? pool_.options.background_memory_bytes : std::nullopt;
  }

  Priority priority() const { return takes_spare_time() ? Priority::lowest : Priority::low; }

  Impl& pool_;
  DeviceInfo device_;
  Urgency urgency_;
  std::function<bool()> nobody_waits_;
  compiler::ColdInputs cold_;
};

WorkerPool::WorkerPool(Options options) : impl_(std::make_unique<Impl>(std::move(options))) {}
WorkerPool::~WorkerPool() = default;

Inventory WorkerPool::probe() { return impl_->probe(); }

std::unique_ptr<compiler::Bench> WorkerPool::bench(const DeviceInfo& device, Urgency urgency,
                                                   std::function<bool()> nobody_waits,
                                                   compiler::ColdInputs cold) {
  return std::make_unique<Impl::DeviceBench>(*impl_, device, urgency, std::move(nobody_waits),
                                             std::move(cold));
}

bool WorkerPool::busy_with_others(const DeviceInfo& device) { return impl_->busy_with_others(device); }
int64_t WorkerPool::compiles() const { return impl_->compiles; }
int64_t WorkerPool::trials() const { return impl_->trials; }

}  // namespace kernmill::worker
