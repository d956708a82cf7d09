#include "compiler/worker/validate/validator.hpp"

#include <algorithm>

#include "compiler/worker/validate/cold_runs.hpp"
#include "compiler/worker/validate/examination.hpp"
#include "compiler/worker/validate/gates.hpp"
#include "compiler/worker/validate/guarded_buffers.hpp"
#include "compiler/worker/validate/timing.hpp"

namespace kernmill::worker {
namespace {

/// A plan for a range of sizes is tried at several of them in turn.
constexpr size_t kMaxTestCases = 12;
/// Only so many keep an oracle's outputs, unless those are small.
constexpr size_t kMaxLargeOracles = 4;
constexpr int64_t kSmallOutputBytes = int64_t{4} << 20;
constexpr size_t kMaxKernels = 256;
constexpr int64_t kMaxBaselineBytes = int64_t{256} << 20;
/// A driver may compile while it loads.
constexpr double kLoadSeconds = 120;

/// Null if the device has no room.
runtime::Memory unless_full(const std::function<runtime::Memory()>& make) {
  try {
    return make();
  } catch (const runtime::DeviceError& error) {
    if (error.fault() != runtime::Fault::memory) throw;
    return nullptr;
  }
}

runtime::Memory copy_of(runtime::Device& device, const GuardedBuffers& buffers, const TensorDesc& output) {
  return unless_full([&] {
    runtime::Memory copy = device.allocate(output.bytes());
    device.copy(buffers.bindings(0).at(output.name), copy.get(), output.bytes());
    return copy;
  });
}

}  // namespace

Validator::Validator(std::unique_ptr<runtime::Device> device, const std::string& harness_binary,
                     Watchdog watchdog)
    : device_(std::move(device)),
      watchdog_(std::move(watchdog)),
      harness_(*device_, harness_binary),
      arena_(*device_) {
  // A machine that can run no kernel at all must fail here, where no candidate gets the blame.
  harness_.verify({});
  device_->finish();
}

compiler::Verdict Validator::trial(const compiler::TrialRequest& request, std::optional<int64_t> memory_cap,
                                   const compiler::ColdInputs& cold) {
  if (const auto refusal = check_buffers(request, device_->info())) {
    return {TrialStatus::rejected, 0, *refusal};
  }
  // Next to a CPU's compile and runs, the reference's time is small.
  TestCase& test_case = test_case_for(
      request.workload, request.timing == compiler::TrialRequest::Timing::ranking || device_->info().is_cpu);
  if (request.oracle != nullptr) {
    consult_oracle(test_case, *request.oracle, memory_cap);
    for (const TensorDesc& output : request.workload.outputs()) {
      if (memory_cap && test_case.oracle.on_device.contains(output.name)) *memory_cap -= output.bytes();
    }
  }
  try {
    return examine(request, test_case, memory_cap, cold);
  } catch (const runtime::DeviceError& error) {
    if (preparing_ || (error.fault() != runtime::Fault::kernel && error.fault() != runtime::Fault::context))
      throw;
    tainted_ = error.fault() == runtime::Fault::context;
    if (!tainted_) device_->finish();
    return {tainted_ ? TrialStatus::crashed : TrialStatus::launch_error, 0, error.what()};
  }
}

compiler::Verdict Validator::examine(const compiler::TrialRequest& request, TestCase& test_case,
                                     std::optional<int64_t> memory_cap, const compiler::ColdInputs& cold) {
  preparing_ = false;
  const runtime::LoadedPlan whole = load(request.candidate);
  if (auto refusal = check_launches(test_case.workload(), whole, device_->info())) return *std::move(refusal);
  const Phases plan(whole);
  preparing_ = true;
  watchdog_(kPreparing);
  GuardedBuffers buffers(harness_, arena_, std::array{&whole.plan()}, memory_cap);
  const double timeout = run_timeout_seconds(test_case.workload(), device_->info(), request.time_to_beat_us);
  Examination examination(harness_, buffers, test_case, request,
                          [&] { return run(plan, buffers.bindings(0), timeout); });
  compiler::Verdict verdict = examination.verdict();
  // A stray write is the cause of whatever else is wrong.
  if (std::optional<std::string> write = buffers.find_out_of_bounds_write()) {
    tainted_ = device_->info().is_cpu;
    return {TrialStatus::wrong_result, 0, *std::move(write)};
  }
  if (verdict.status != TrialStatus::ok) return verdict;
  watchdog_(timeout + 1 + 10 * examination.rough_us() / 1e6);
  const bool is_cold = !cold.empty() && reserve_cold_memory(1, memory_cap, buffers.bytes());
  const WarmPlan warm{plan.each_call, buffers.bindings(0), examination.rough_us(), cold,
                      is_cold ? cold_memory_[0] : nullptr};
  verdict.time_us = time_trial(*device_, warm, request.timing, request.time_to_beat_us);
  return verdict;
}

compiler::PairedTimes Validator::paired_benchmark(const Workload& workload,
                                                  const compiler::Runnable& incumbent,
                                                  const compiler::Runnable& candidate,
                                                  std::optional<int64_t> memory_cap,
                                                  const compiler::ColdInputs& cold) {
  const std::array plans{Phases(load(incumbent)), Phases(load(candidate))};
  const Patterns patterns = TestData(workload).patterns(Data::real);
  GuardedBuffers buffers(harness_, arena_, std::array{&incumbent.plan, &candidate.plan}, memory_cap);
  buffers.fill_inputs(patterns);
  const double timeout = run_timeout_seconds(workload, device_->info(), std::nullopt);
  buffers.reset(Poison::nan);
  const bool is_cold = !cold.empty() && reserve_cold_memory(2, memory_cap, buffers.bytes());
  const auto warmed_up = [&](size_t side) {
    WarmPlan warm{plans.at(side).each_call, buffers.bindings(side),
                  run(plans.at(side), buffers.bindings(side), timeout), cold,
                  is_cold ? cold_memory_.at(side) : nullptr};
    if (warm.rough_us < 1e4) warm.rough_us = run(plans.at(side), warm.buffers, timeout);
    return warm;
  };
  const WarmPlan first = warmed_up(0);
  const WarmPlan second = warmed_up(1);
  watchdog_(timeout + 10 + 100 * (first.rough_us + second.rough_us) / 1e6);
  return time_paired(*device_, first, second);
}

bool Validator::reserve_cold_memory(size_t count, std::optional<int64_t> memory_cap, int64_t used_bytes) {
  const DeviceLimits& limits = device_->info().limits;
  const int64_t bytes = ColdRuns::memory_bytes(limits.cache_bytes);
  const int64_t room = memory_cap.value_or(INT64_MAX) - used_bytes;
  if (bytes == 0 || bytes > limits.max_buffer_bytes || static_cast<int64_t>(count) * bytes > room) {
    cold_memory_ = {};
    return false;
  }
  for (runtime::Memory& memory : std::span(cold_memory_).first(count)) {
    if (!memory) memory = unless_full([&] { return device_->allocate(bytes); });
    if (!memory) return false;
  }
  return true;
}

void Validator::shrink() {
  cold_memory_ = {};
  arena_.shrink();
  for (TestCase& test_case : test_cases_) {
    const auto& outputs = test_case.workload().outputs();
    if (std::ranges::any_of(outputs, [](const TensorDesc& t) { return t.bytes() > kMaxBaselineBytes / 8; })) {
      if (!test_case.oracle.on_device.empty()) test_case.oracle = {};
    }
  }
}

TestCase& Validator::test_case_for(const Workload& workload, bool thorough) {
  const auto same = [&](const TestCase& test_case) { return test_case.workload().key() == workload.key(); };
  const auto found = std::ranges::find_if(test_cases_, same);
  if (found != test_cases_.end() && (found->thorough() || !thorough)) {
    test_cases_.splice(test_cases_.begin(), test_cases_, found);
  } else {
    test_cases_.remove_if(same);
    test_cases_.emplace_front(workload, thorough);
    if (test_cases_.size() > kMaxTestCases) test_cases_.pop_back();
  }
  if (test_cases_.size() > kMaxLargeOracles) {
    TestCase& older = *std::next(test_cases_.begin(), kMaxLargeOracles);
    const auto is_large = [](const TensorDesc& output) { return output.bytes() > kSmallOutputBytes; };
    if (std::ranges::any_of(older.workload().outputs(), is_large)) older.oracle = {};
  }
  return test_cases_.front();
}

runtime::LoadedPlan Validator::load(const compiler::Runnable& runnable) {
  if (kernels_.size() > kMaxKernels) kernels_.clear();
  watchdog_(kLoadSeconds);
  runtime::LoadedPlan plan(*device_, runnable.plan, runnable.binaries, &kernels_);
  watchdog_(0);
  return plan;
}

double Validator::run(const Phases& plan, const runtime::Bindings& buffers, double timeout) {
  device_->finish();
  preparing_ = false;
  watchdog_(timeout);
  if (!plan.once.plan().launches.empty()) runtime::run_plan(*device_, plan.once, buffers);
  const double microseconds = runtime::run_plan(*device_, plan.each_call, buffers);
  watchdog_(0);
  return microseconds;
}

void Validator::consult_oracle(TestCase& test_case, const compiler::Runnable& oracle,
                               std::optional<int64_t> memory_cap) {
  const std::string id = oracle.plan.id();
  if (test_case.oracle.plan_id == id) return;
  test_case.oracle = {};
  const Workload& workload = test_case.workload();
  const bool host_judges = host_reference_of(workload) != nullptr;
  const Phases plan(load(oracle));
  GuardedBuffers buffers(harness_, arena_, std::array{&oracle.plan}, memory_cap);
  buffers.fill_inputs(test_case.baseline_pass().patterns);
  buffers.reset(Poison::nan);
  run(plan, buffers.bindings(0), 10 + run_timeout_seconds(workload, device_->info(), std::nullopt));
  int64_t room = kMaxBaselineBytes;
  if (memory_cap) room = std::min(room, *memory_cap - buffers.bytes());
  for (const TensorDesc& output : workload.outputs()) {
    if (!host_judges) {
      test_case.oracle.on_host[output.name] = buffers.download(0, output.name);
    } else if (runtime::Memory copy = output.bytes() <= room ? copy_of(*device_, buffers, output) : nullptr) {
      test_case.oracle.on_device[output.name] = std::move(copy);
      room -= output.bytes();
    }
  }
  test_case.oracle.plan_id = id;
}

}  // namespace kernmill::worker
