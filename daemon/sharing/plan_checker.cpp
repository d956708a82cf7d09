#include "daemon/sharing/plan_checker.hpp"

#include "daemon/compile/recheck.hpp"
#include "log/log.hpp"

namespace kernmill::daemon {
namespace {

constexpr size_t kTwinsTried = 2;

/// The fingerprint is part of the key, and the rest of what an entry says about its device is not.
bool describes(const Entry& entry, const DeviceInfo& device) {
  return entry.plan.device.backend == device.backend && entry.plan.device.name == device.name &&
         entry.provenance.model == device.model();
}

}  // namespace

bool PlanChecker::passes(const Entry& entry, const Binaries& binaries, const DeviceInfo& device,
                         const JobControl& control) {
  compiler::Verdict verdict{.status = TrialStatus::rejected,
                            .message = "it describes another device than its fingerprint"};
  if (describes(entry, device)) {
    verdict = recheck(compile_service_, target_of(entry, device),
                      {entry.plan, entry.source_digests, binaries}, control);
  }
  if (verdict.status == TrialStatus::ok) return true;
  refuse(entry, fmt::format("{} on {}: {}", to_string(verdict.status), device.id, verdict.message));
  return false;
}

void PlanChecker::check(const Cached& cached, const DeviceInfo& device, const JobControl& control) {
  const std::optional<Artifact> artifact = catalog_.artifact(cached.entry);
  exchange_.conclude_check(cached, artifact && passes(cached.entry, artifact->binaries, device, control));
}

bool PlanChecker::carry_over(const Target& target, const JobControl& control) {
  const std::vector<CachedPtr> twins = catalog_.twins(target);
  for (size_t i = 0; i < std::min(twins.size(), kTwinsTried); ++i) {
    try {
      // The plan stays with the variant that its binaries were compiled from, which serves the target too.
      const Target variant = make_target(workload_of(twins[i]->entry), target.device, target.constraints);
      if (carry_over(twins[i]->entry, variant, control)) return true;
    } catch (const Error& error) {
      log::info("the plan for {} from driver {} does not do under this one: {}", label_of(target.workload),
                twins[i]->entry.provenance.driver, error.what());
    }
  }
  return false;
}

bool PlanChecker::carry_over(const Entry& twin, const Target& target, const JobControl& control) {
  std::optional<Artifact> artifact = describes(twin, target.device) ? catalog_.artifact(twin) : std::nullopt;
  if (!artifact) return false;
  artifact->plan.device.fingerprint = target.device.fingerprint();
  const compiler::Verdict verdict = compile_service_.revalidate(target, *artifact, control);
  if (verdict.status != TrialStatus::ok) throw Error(ErrorCode::no_working_config, verdict.message);
  artifact->plan.time_us = verdict.time_us;
  return catalog_.admit({.target = target,
                         .artifact = *artifact,
                         .trials = {{.config = twin.plan.config, .time_us = verdict.time_us}},
                         .revision = twin.provenance.revision}) != nullptr;
}

void PlanChecker::refuse(const Entry& entry, const std::string& why) {
  log::warning("a plan from elsewhere for {} (key {}) is dropped: {}", label_of(workload_of(entry)),
               entry.key, why);
  exchange_.refuse(entry);
}

}  // namespace kernmill::daemon
