#include "compiler/worker/validate/validator.hpp"

#include <algorithm>

#include "compiler/worker/validate/examination.hpp"
#include "compiler/worker/validate/gates.hpp"
#include "compiler/worker/validate/stage.hpp"
#include "compiler/worker/validate/timing.hpp"

namespace kernmill::worker {
namespace {

constexpr size_t kMaxSubjects = 4;
constexpr size_t kMaxKernels = 256;
constexpr int64_t kMaxBaselineBytes = int64_t{256} << 20;
/// A driver may compile while it loads.
constexpr double kLoadSeconds = 120;

/// Null if the device has no room.
runtime::Memory copy_of(runtime::Device& device, const Stage& stage, const Tensor& output) {
  try {
    runtime::Memory copy = device.allocate(output.bytes());
    device.copy(stage.bindings(0).at(output.name), copy.get(), output.bytes());
    return copy;
  } catch (const runtime::DeviceError& error) {
    if (error.fault() != runtime::Fault::memory) throw;
    return nullptr;
  }
}

}  // namespace

Validator::Validator(std::unique_ptr<runtime::Device> device, const std::string& harness_binary, Watch watch)
    : device_(std::move(device)),
      watch_(std::move(watch)),
      harness_(*device_, harness_binary),
      arena_(*device_) {
  // A machine that can run no kernel at all must fail here, where no candidate gets the blame.
  harness_.verify({});
  device_->finish();
}

compiler::Verdict Validator::trial(const compiler::TrialRequest& request, std::optional<int64_t> memory_cap) {
  if (const auto refusal = check_buffers(request.workload, request.candidate.plan, device_->info())) {
    return {TrialStatus::rejected, 0, *refusal};
  }
  // Next to a CPU's compile and runs, the reference's time is small.
  Subject& subject = subject_for(
      request.workload, request.timing == compiler::TrialRequest::Timing::screen || device_->info().is_cpu);
  if (request.oracle != nullptr) {
    consult_oracle(subject, *request.oracle, memory_cap);
    for (const Tensor& output : request.workload.outputs()) {
      if (memory_cap && subject.oracle.on_device.contains(output.name)) *memory_cap -= output.bytes();
    }
  }
  try {
    return examine(request, subject, memory_cap);
  } catch (const runtime::DeviceError& error) {
    if (preparing_ || (error.fault() != runtime::Fault::kernel && error.fault() != runtime::Fault::context))
      throw;
    tainted_ = error.fault() == runtime::Fault::context;
    if (!tainted_) device_->finish();
    return {tainted_ ? TrialStatus::crashed : TrialStatus::launch_error, 0, error.what()};
  }
}

compiler::Verdict Validator::examine(const compiler::TrialRequest& request, Subject& subject,
                                     std::optional<int64_t> memory_cap) {
  preparing_ = false;
  const runtime::LoadedPlan plan = load(request.candidate);
  if (auto refusal = check_launches(subject.workload(), plan, device_->info())) return *std::move(refusal);
  preparing_ = true;
  watch_(kPreparing);
  Stage stage(harness_, arena_, std::array{&plan.plan()}, memory_cap);
  const double patience = patience_seconds(subject.workload(), device_->info(), request.time_to_beat_us);
  Examination examination(harness_, stage, subject, request,
                          [&] { return run(plan, stage.bindings(0), patience); });
  compiler::Verdict verdict = examination.verdict();
  // A stray write is the cause of whatever else is wrong.
  if (std::optional<std::string> trespass = stage.find_trespass()) {
    tainted_ = device_->info().is_cpu;
    return {TrialStatus::wrong_result, 0, *std::move(trespass)};
  }
  if (verdict.status != TrialStatus::ok) return verdict;
  watch_(patience + 1 + 10 * examination.rough_us() / 1e6);
  const Contender contender{plan, stage.bindings(0), examination.rough_us()};
  verdict.time_us = time_trial(*device_, contender, request.timing, request.time_to_beat_us);
  return verdict;
}

compiler::Duel Validator::duel(const Workload& workload, const compiler::Runnable& incumbent,
                               const compiler::Runnable& challenger, std::optional<int64_t> memory_cap) {
  const std::array plans{load(incumbent), load(challenger)};
  const Patterns patterns = patterns_for(workload, Data::real);
  Stage stage(harness_, arena_, std::array{&incumbent.plan, &challenger.plan}, memory_cap);
  stage.fill_inputs(patterns);
  const double patience = patience_seconds(workload, device_->info(), std::nullopt);
  const auto warmed_up = [&](size_t side) {
    stage.reset(Poison::nan);
    Contender contender{plans.at(side), stage.bindings(side),
                        run(plans.at(side), stage.bindings(side), patience)};
    if (contender.rough_us < 1e4) contender.rough_us = run(contender.plan, contender.buffers, patience);
    return contender;
  };
  const Contender first = warmed_up(0);
  const Contender second = warmed_up(1);
  watch_(patience + 10 + 100 * (first.rough_us + second.rough_us) / 1e6);
  return time_duel(*device_, first, second);
}

void Validator::shrink() {
  arena_.shrink();
  for (Subject& subject : subjects_) {
    const auto& outputs = subject.workload().outputs();
    if (std::ranges::any_of(outputs, [](const Tensor& t) { return t.bytes() > kMaxBaselineBytes / 8; })) {
      if (!subject.oracle.on_device.empty()) subject.oracle = {};
    }
  }
}

Subject& Validator::subject_for(const Workload& workload, bool thorough) {
  const auto same = [&](const Subject& subject) { return subject.workload().key() == workload.key(); };
  const auto found = std::ranges::find_if(subjects_, same);
  if (found != subjects_.end() && (found->thorough() || !thorough)) {
    subjects_.splice(subjects_.begin(), subjects_, found);
  } else {
    subjects_.remove_if(same);
    subjects_.emplace_front(workload, thorough);
    if (subjects_.size() > kMaxSubjects) subjects_.pop_back();
  }
  return subjects_.front();
}

runtime::LoadedPlan Validator::load(const compiler::Runnable& runnable) {
  if (kernels_.size() > kMaxKernels) kernels_.clear();
  watch_(kLoadSeconds);
  runtime::LoadedPlan plan(*device_, runnable.plan, runnable.binaries, &kernels_);
  watch_(0);
  return plan;
}

double Validator::run(const runtime::LoadedPlan& plan, const runtime::Bindings& buffers, double patience) {
  device_->finish();
  preparing_ = false;
  watch_(patience);
  const double microseconds = runtime::run_plan(*device_, plan, buffers);
  watch_(0);
  return microseconds;
}

void Validator::consult_oracle(Subject& subject, const compiler::Runnable& oracle,
                               std::optional<int64_t> memory_cap) {
  const std::string id = oracle.plan.id();
  if (subject.oracle.plan_id == id) return;
  subject.oracle = {};
  const Workload& workload = subject.workload();
  const bool host_judges = host_reference_of(workload) != nullptr;
  const runtime::LoadedPlan plan = load(oracle);
  Stage stage(harness_, arena_, std::array{&oracle.plan}, memory_cap);
  stage.fill_inputs(subject.baseline_pass().patterns);
  stage.reset(Poison::nan);
  run(plan, stage.bindings(0), 10 + patience_seconds(workload, device_->info(), std::nullopt));
  int64_t room = kMaxBaselineBytes;
  if (memory_cap) room = std::min(room, *memory_cap - stage.bytes());
  for (const Tensor& output : workload.outputs()) {
    if (!host_judges) {
      subject.oracle.on_host[output.name] = stage.download(0, output.name);
    } else if (runtime::Memory copy = output.bytes() <= room ? copy_of(*device_, stage, output) : nullptr) {
      subject.oracle.on_device[output.name] = std::move(copy);
      room -= output.bytes();
    }
  }
  subject.oracle.plan_id = id;
}

}  // namespace kernmill::worker
