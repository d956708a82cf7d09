#include "daemon/compile/recheck.hpp"

#include <fmt/core.h>

namespace kernmill::daemon {
namespace {

bool a_new_plan_passes(CompileService& compile_service, const Target& target, const std::stop_token& stop) {
  try {
    const compiler::FirstAnswer first =
        compile_service.first_answer(target, {}, {.stop = stop, .on_trial = [](const Trial&) {}});
    return first.artifact.plan.validation.coverage != Validation::Coverage::reduced;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::no_device && error.code() != ErrorCode::no_working_config) throw;
    return false;
  }
}

}  // namespace

bool proves_bad(TrialStatus status) {
  return status == TrialStatus::wrong_result || status == TrialStatus::rejected ||
         status == TrialStatus::launch_error || status == TrialStatus::crashed;
}

compiler::Verdict recheck(CompileService& compile_service, const Target& target, const Artifact& artifact,
                          const JobControl& control) {
  compiler::Verdict verdict = compile_service.revalidate(target, artifact, control);
  if (verdict.status == TrialStatus::timeout && control.may_compile &&
      a_new_plan_passes(compile_service, target, control.stop)) {
    verdict = compile_service.revalidate(target, artifact, control);
    if (verdict.status == TrialStatus::timeout) return verdict;
  }
  if (verdict.status == TrialStatus::ok || proves_bad(verdict.status)) return verdict;
  throw Error(
      ErrorCode::device_busy,
      fmt::format("the plan for {} could not be checked, perhaps since other programs keep {} busy: {}",
                  label_of(target.workload), target.device.id, verdict.message));
}

}  // namespace kernmill::daemon
