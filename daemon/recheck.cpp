#include "daemon/recheck.hpp"

#include <fmt/core.h>

namespace kernmill::daemon {
namespace {

bool a_new_plan_passes(Workshop& workshop, const Target& target, const std::stop_token& stop) {
  try {
    const compiler::FirstAnswer first =
        workshop.first_answer(target, {}, {.stop = stop, .on_trial = [](const Trial&) {}});
    return first.artifact.plan.validation.coverage == Validation::Coverage::full;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::no_device && error.code() != ErrorCode::no_working_config) throw;
    return false;
  }
}

}  // namespace

bool condemns(TrialStatus status) {
  return status == TrialStatus::wrong_result || status == TrialStatus::rejected ||
         status == TrialStatus::launch_error || status == TrialStatus::crashed;
}

compiler::Verdict recheck(Workshop& workshop, const Target& target, const Artifact& artifact,
                          const Oversight& oversight) {
  compiler::Verdict verdict = workshop.revalidate(target, artifact, oversight);
  if (verdict.status == TrialStatus::timeout && oversight.may_compile &&
      a_new_plan_passes(workshop, target, oversight.stop)) {
    verdict = workshop.revalidate(target, artifact, oversight);
    if (verdict.status == TrialStatus::timeout) return verdict;
  }
  if (verdict.status == TrialStatus::ok || condemns(verdict.status)) return verdict;
  throw Error(
      ErrorCode::device_busy,
      fmt::format("the plan for {} could not be checked, perhaps since other programs keep {} busy: {}",
                  label_of(target.workload), target.device.id, verdict.message));
}

}  // namespace kernmill::daemon
