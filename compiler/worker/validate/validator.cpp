#include "compiler/worker/validate/validator.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include <fmt/core.h>

#include "compiler/worker/validate/gates.hpp"
#include "compiler/worker/validate/stage.hpp"
#include "compiler/worker/validate/timing.hpp"

namespace kernmill {
namespace {

using Finding = std::optional<std::string>;

constexpr size_t kMaxSubjects = 4;
constexpr size_t kMaxKernels = 256;
constexpr int64_t kMaxBaselineBytes = int64_t{256} << 20;
/// A driver may compile while it loads.
constexpr double kLoadSeconds = 120;

bool is_custom(const Workload& workload) { return std::holds_alternative<CustomKernel>(workload.op()); }

}  // namespace

/// One candidate's runs, and the checks after each.
class Validator::Examination {
 public:
  Examination(Validator& validator, Subject& subject, const LoadedPlan& plan, const TrialRequest& request,
              std::optional<int64_t> memory_cap)
      : validator_(validator),
        harness_(validator.harness_),
        subject_(subject),
        plan_(plan),
        request_(request),
        stage_(harness_, validator.arena_, std::array{&plan.plan()}, memory_cap),
        patience_(patience_seconds(subject.workload(), harness_.device().info(), request.time_to_beat_us)),
        wants_baseline_(request.timing == TrialRequest::Timing::screen && subject.baseline.empty() &&
                        !memory_cap) {}

  Verdict verdict() {
    Finding finding = check_passes();
    // A stray write is the cause of whatever else is wrong.
    if (Finding trespass = stage_.find_trespass()) {
      validator_.tainted_ = harness_.device().info().is_cpu;
      finding = std::move(trespass);
    }
    if (finding) return {TrialStatus::wrong_result, 0, *finding};
    if (!baseline_.empty()) subject_.baseline = std::move(baseline_);
    validator_.watch_(patience_ + 1 + 10 * rough_us_ / 1e6);
    const Contender contender{plan_, stage_.bindings(0), rough_us_};
    return {.time_us = time_trial(harness_.device(), contender, request_.timing, request_.time_to_beat_us)};
  }

 private:
  const std::vector<Tensor>& outputs() const { return subject_.workload().outputs(); }

  void run(Poison poison) {
    stage_.reset(poison);
    rough_us_ = std::min(rough_us_, validator_.run(plan_, stage_.bindings(0), patience_));
  }

  Finding check_passes() {
    for (const Pass& pass : subject_.passes()) {
      stage_.fill_inputs(pass.patterns);
      rough_us_ = std::numeric_limits<double>::infinity();
      run(Poison::nan);
      for (const Tensor& output : outputs()) {
        if (Finding finding = check_output(pass, output)) return finding;
      }
    }
    if (Finding finding = check_against_oracle()) return finding;
    run(Poison::huge);
    return is_custom(subject_.workload()) ? std::nullopt : check_same_bits();
  }

  Finding check_output(const Pass& pass, const Tensor& output) {
    const Region& region = stage_.region(0, output.name);
    const auto expectation = std::ranges::find(pass.expectations, output, &Expectation::output);
    const bool expected = expectation != pass.expectations.end();
    const bool is_baseline_pass = expected && &pass == &subject_.baseline_pass();
    std::optional<Baseline> baseline;
    if (is_baseline_pass && subject_.baseline.contains(output.name)) {
      baseline = {subject_.baseline.at(output.name).get(), expectation->root_mean_square() / 8};
    }
    const Survey survey = harness_.survey(region, poison_bits(Poison::nan, output.dtype), baseline);
    checksums_[output.name] = survey.checksum;
    if (Finding finding = check_written(output, survey)) return finding;
    if (!expected) return std::nullopt;
    if (Finding finding = expectation->check_samples(harness_.gather(region, expectation->samples())))
      return finding;
    // The device only says where to look. The host judges, so a right NaN or a wrong baseline fails nobody.
    if (Finding finding = expectation->check(survey.suspects, harness_.gather(region, survey.suspects)))
      return finding;
    if (is_baseline_pass && wants_baseline_) keep_baseline(output);
    return std::nullopt;
  }

  Finding check_written(const Tensor& output, const Survey& survey) {
    std::optional<int64_t> index = survey.unwritten;
    if (!index || subject_.workload().input(output.name) != nullptr) return std::nullopt;
    if (!is_float(output.dtype)) index = first_unwritten_integer(output);
    if (!index) return std::nullopt;
    return fmt::format(
        "{} was never written, or was computed from an output or scratch that was not{}",
        element_name(output, *index),
        is_custom(subject_.workload()) ? "; an output that the kernel adds to needs an `init`" : "");
  }

  /// Any bits may be a right integer, but only one that is never written follows the poison.
  std::optional<int64_t> first_unwritten_integer(const Tensor& output) {
    const std::vector<std::byte> first = stage_.download(0, output.name);
    run(Poison::huge);
    const std::vector<std::byte> second = stage_.download(0, output.name);
    const size_t size = size_of(output.dtype);
    const auto holds = [&](const std::vector<std::byte>& bytes, size_t at, Poison poison) {
      const uint64_t bits = poison_bits(poison, output.dtype);
      return std::memcmp(&bytes[at], &bits, size) == 0;
    };
    for (size_t at = 0; at < first.size(); at += size) {
      if (holds(first, at, Poison::nan) && holds(second, at, Poison::huge)) return at / size;
    }
    run(Poison::nan);
    return std::nullopt;
  }

  Finding check_against_oracle() {
    if (request_.oracle == nullptr) return std::nullopt;
    for (const Tensor& output : outputs()) {
      Finding finding = compare_with_oracle(output, stage_.download(0, output.name),
                                            subject_.oracle_outputs.at(output.name),
                                            tolerance_for(subject_.workload(), output));
      if (finding) return finding;
    }
    return std::nullopt;
  }

  Finding check_same_bits() {
    for (const Tensor& output : outputs()) {
      if (harness_.survey(stage_.region(0, output.name), 0, std::nullopt).checksum ==
          checksums_.at(output.name))
        continue;
      return fmt::format(
          "two runs on the same inputs gave different bits in {}: there is a race, or the result "
          "depends on what outputs or scratch held before",
          output.name);
    }
    return std::nullopt;
  }

  void keep_baseline(const Tensor& output) {
    Device& device = harness_.device();
    if (output.bytes() > kMaxBaselineBytes) return;
    try {
      const Memory& copy = baseline_[output.name] = device.allocate(output.bytes());
      device.copy(stage_.bindings(0).at(output.name), copy.get(), output.bytes());
    } catch (const DeviceError& error) {
      if (error.fault() != Fault::memory) throw;
    }
  }

  Validator& validator_;
  Harness& harness_;
  Subject& subject_;
  const LoadedPlan& plan_;
  const TrialRequest& request_;
  Stage stage_;
  double patience_;
  bool wants_baseline_;
  double rough_us_ = 0;
  std::map<std::string, uint32_t> checksums_;
  std::map<std::string, Memory> baseline_;  ///< Becomes the subject's if the candidate passes.
};

Validator::Validator(std::unique_ptr<Device> device, const std::string& harness_binary, Watch watch)
    : device_(std::move(device)),
      watch_(std::move(watch)),
      harness_(*device_, harness_binary),
      arena_(*device_) {}

Verdict Validator::trial(const TrialRequest& request, std::optional<int64_t> memory_cap) {
  if (const Finding refusal = check_buffers(request.workload, request.candidate.plan, device_->info())) {
    return {TrialStatus::rejected, 0, *refusal};
  }
  // Next to a CPU's compile and runs, the reference's time is small.
  Subject& subject =
      subject_for(request.workload, request.timing == TrialRequest::Timing::screen || device_->info().is_cpu);
  if (request.oracle != nullptr) consult_oracle(subject, *request.oracle, memory_cap);
  try {
    return examine(request, subject, memory_cap);
  } catch (const DeviceError& error) {
    if (error.fault() != Fault::kernel && error.fault() != Fault::context) throw;
    tainted_ = error.fault() == Fault::context;
    if (!tainted_) device_->finish();
    return {tainted_ ? TrialStatus::crashed : TrialStatus::launch_error, 0, error.what()};
  }
}

Verdict Validator::examine(const TrialRequest& request, Subject& subject, std::optional<int64_t> memory_cap) {
  const LoadedPlan plan = load(request.candidate);
  if (auto refusal = check_launches(subject.workload(), plan, device_->info())) return *std::move(refusal);
  return Examination(*this, subject, plan, request, memory_cap).verdict();
}

Duel Validator::duel(const Workload& workload, const Runnable& incumbent, const Runnable& challenger,
                     std::optional<int64_t> memory_cap) {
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
  watch_(patience + 10 + 50 * (first.rough_us + second.rough_us) / 1e6);
  return time_duel(*device_, first, second);
}

void Validator::shrink() {
  arena_.shrink();
  for (Subject& subject : subjects_) {
    const auto& outputs = subject.workload().outputs();
    if (std::ranges::any_of(outputs, [](const Tensor& t) { return t.bytes() > kMaxBaselineBytes / 8; })) {
      subject.baseline.clear();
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

LoadedPlan Validator::load(const Runnable& runnable) {
  if (kernels_.size() > kMaxKernels) kernels_.clear();
  watch_(kLoadSeconds);
  LoadedPlan plan(*device_, runnable.plan, runnable.binaries, &kernels_);
  watch_(0);
  return plan;
}

double Validator::run(const LoadedPlan& plan, const Bindings& buffers, double patience) {
  device_->finish();
  watch_(patience);
  const double microseconds = run_plan(*device_, plan, buffers);
  watch_(0);
  return microseconds;
}

void Validator::consult_oracle(Subject& subject, const Runnable& oracle, std::optional<int64_t> memory_cap) {
  const std::string id = oracle.plan.id();
  if (subject.oracle_id == id) return;
  subject.oracle_id.clear();
  subject.oracle_outputs.clear();
  const Workload& workload = subject.workload();
  const LoadedPlan plan = load(oracle);
  Stage stage(harness_, arena_, std::array{&oracle.plan}, memory_cap);
  stage.fill_inputs(subject.passes().back().patterns);
  stage.reset(Poison::nan);
  run(plan, stage.bindings(0), 10 + patience_seconds(workload, device_->info(), std::nullopt));
  for (const Tensor& output : workload.outputs())
    subject.oracle_outputs[output.name] = stage.download(0, output.name);
  subject.oracle_id = id;
}

}  // namespace kernmill
