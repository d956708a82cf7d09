#include "daemon/compile/device_watch.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "log/log.hpp"

namespace kernmill::daemon {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::string_view kPlainWorkload =
    R"({"op": "elementwise", "inputs": {"x": [256]}, "expr": "x + 1"})";

/// A user's kernel that does not work says nothing about the device.
bool may_be_the_device(const Error& error, const Workload& workload) {
  const bool is_built_in = !is_custom(workload);
  return error.code() == ErrorCode::unavailable ||
         (error.code() == ErrorCode::no_working_config && is_built_in);
}

}  // namespace

template <class Work>
std::invoke_result_t<Work> DeviceWatch::watched(const Target& target, const Artifact* checked,
                                                const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (!may_be_the_device(error, target.workload)) throw;
    const std::scoped_lock lock(mutex_);
    Suspect& suspect = suspects_.try_emplace(target.device.id, Suspect{target.device}).first->second;
    suspect.failures = std::min(suspect.failures + 1, kSuspectAfter);
    if (dynamic_cast<const worker::DeviceUnusable*>(&error) != nullptr) mark_failing(suspect, error.what());
    if (checked != nullptr) suspect.untried = Check{target, *checked};
    throw;
  }
}

compiler::FirstAnswer DeviceWatch::first_answer(const Target& target, std::span<const Artifact> neighbours,
                                                const JobControl& control) {
  compiler::FirstAnswer first =
      watched(target, nullptr, [&] { return compile_service_.first_answer(target, neighbours, control); });
  clear(target.device);
  return first;
}

compiler::Tuned DeviceWatch::tune(const Target& target, const Artifact& incumbent,
                                  std::span<const Config> seeds, std::chrono::duration<double> budget,
                                  const JobControl& control) {
  compiler::Tuned tuned = watched(
      target, nullptr, [&] { return compile_service_.tune(target, incumbent, seeds, budget, control); });
  clear(target.device);
  return tuned;
}

compiler::Verdict DeviceWatch::revalidate(const Target& target, const Artifact& artifact,
                                          const JobControl& control) {
  compiler::Verdict verdict =
      watched(target, &artifact, [&] { return compile_service_.revalidate(target, artifact, control); });
  if (verdict.status == TrialStatus::ok) clear(target.device);
  return verdict;
}

void DeviceWatch::clear(const DeviceInfo& device) {
  const std::scoped_lock lock(mutex_);
  const auto cleared = suspects_.extract(device.id);
  if (cleared && !cleared.mapped().verdict.empty()) log::info("{} works again", device.id);
}

std::string DeviceWatch::trouble() const {
  const std::scoped_lock lock(mutex_);
  std::string text;
  for (const auto& [id, suspect] : suspects_) {
    if (!suspect.verdict.empty()) text += (text.empty() ? "" : "; ") + suspect.verdict;
  }
  return text;
}

void DeviceWatch::examine(const std::stop_token& stop) {
  std::vector<Suspect> due;
  std::unique_lock lock(mutex_);
  for (auto& [id, suspect] : suspects_) {
    if (suspect.failures < kSuspectAfter || Clock::now() < suspect.examine_at) continue;
    suspect.examine_at = Clock::now() + period_;
    due.push_back(suspect);
  }
  lock.unlock();
  for (const Suspect& suspect : due) {
    const std::string fault = fault_of(suspect, stop);
    if (stop.stop_requested()) return;
    if (fault.empty()) clear(suspect.device);
    const std::scoped_lock again(mutex_);
    const auto still = suspects_.find(suspect.device.id);
    if (!fault.empty() && still != suspects_.end()) mark_failing(still->second, fault);
  }
}

void DeviceWatch::mark_failing(Suspect& suspect, std::string_view fault) {
  const bool is_new = suspect.verdict.empty();
  suspect.failures = kSuspectAfter;
  suspect.verdict = fmt::format("{} ({}) keeps failing: {}", suspect.device.id, suspect.device.name, fault);
  if (is_new) log::write(log::Level::error, suspect.verdict);
}

/// Empty if nothing is found against the device.
std::string DeviceWatch::fault_of(const Suspect& suspect, const std::stop_token& stop) {
  const JobControl control{
      .stop = stop, .on_trial = [](const Trial&) {}, .urgency = worker::Urgency::foreground};
  const Target plain = make_target(Workload::parse(parse_json(kPlainWorkload)), suspect.device, {});
  try {
    try {
      compile_service_.first_answer(plain, {}, control);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::no_device || !suspect.untried) throw;
      compile_service_.revalidate(suspect.untried->target, suspect.untried->artifact, control);
    }
  } catch (const Error& error) {
    if (may_be_the_device(error, plain.workload)) return error.what();
  }
  return {};
}

}  // namespace kernmill::daemon
