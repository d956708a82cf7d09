#include "compiler/tune/builds.hpp"

#include <algorithm>

#include "compiler/tune/outcomes.hpp"
#include "core/digest.hpp"

namespace kernmill::compiler {

std::vector<std::string> source_digests(const Candidate& candidate) {
  std::vector<std::string> digests;
  digests.reserve(candidate.steps.size());
  for (const Step& step : candidate.steps) digests.push_back(step.source.digest());
  return digests;
}

void Builds::borrow(const Artifact& artifact) {
  const std::vector<Launch>& launches = artifact.plan.launches;
  if (artifact.plan.device.backend != bench_.device().backend ||
      artifact.source_digests.size() != launches.size())
    return;
  const std::scoped_lock lock(mutex_);
  for (size_t i = 0; i < launches.size(); ++i) {
    const auto bytes = artifact.binaries.find(launches[i].binary);
    if (bytes == artifact.binaries.end()) continue;
    borrowed_.emplace(artifact.source_digests[i],
                      Binary{{.binary = bytes->second, .kernel = launches[i].kernel}, bytes->first});
  }
}

bool Builds::all_borrowed(const std::vector<std::string>& digests) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::all_of(digests,
                             [this](const std::string& digest) { return borrowed_.contains(digest); });
}

bool Builds::discard_borrowed(const std::vector<std::string>& digests) {
  const std::scoped_lock lock(mutex_);
  const size_t before = borrowed_.size();
  for (const std::string& digest : digests) borrowed_.erase(digest);
  return borrowed_.size() < before;
}

Builds::Binary Builds::get(const Source& source, const std::string& digest, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (const auto found = borrowed_.find(digest); found != borrowed_.end()) return found->second;
  std::promise<Binary> promise;
  const auto [entry, is_new] = built_.try_emplace(digest, promise.get_future());
  const std::shared_future<Binary> result = entry->second;
  lock.unlock();
  if (!is_new) return result.get();

  try {
    Binary binary{.build = bench_.build(source, stop)};
    if (binary.build.status == TrialStatus::ok) binary.sha256 = sha256(*binary.build.binary);
    promise.set_value(std::move(binary));
  } catch (...) {
    lock.lock();
    built_.erase(digest);
    lock.unlock();
    promise.set_exception(std::current_exception());
  }
  return result.get();
}

Builds::Result Builds::make(const Workload& workload, const Candidate& candidate, Pace pace,
                            const std::stop_token& stop) {
  const DeviceInfo& device = bench_.device();
  Built built{.runnable = {.plan = {.workload = workload.text(),
                                    .device = {device.backend, device.name, device.fingerprint()},
                                    .config = candidate.config,
                                    .required = candidate.required,
                                    .validation = {.coverage = whole_coverage(workload)},
                                    .ranges = workload.ranges(),
                                    .buffers = candidate.buffers}},
              .source_digests = source_digests(candidate)};
  if (!workload.ranges().empty()) built.runnable.plan.required.emplace(kRangesFeature);
  const bool parallel = pace == Pace::all_at_once && !all_borrowed(built.source_digests);
  std::vector<std::future<Binary>> binaries;
  binaries.reserve(candidate.steps.size());
  for (size_t i = 0; i < candidate.steps.size(); ++i) {
    binaries.push_back(std::async(parallel && i > 0 ? std::launch::async : std::launch::deferred, [&, i] {
      return get(candidate.steps[i].source, built.source_digests[i], stop);
    }));
  }
  for (size_t i = 0; i < candidate.steps.size(); ++i) {
    const auto [build, sha256] = binaries[i].get();
    if (build.status != TrialStatus::ok) {
      return Trial{.config = candidate.config, .status = build.status, .message = build.log};
    }
    Launch& launch = built.runnable.plan.launches.emplace_back(candidate.steps[i].launch);
    launch.binary = sha256;
    launch.kernel = build.kernel;
    built.runnable.binaries[sha256] = build.binary;
  }
  return built;
}

}  // namespace kernmill::compiler
