#include "compiler/space.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "compiler/families/builtin_space.hpp"
#include "compiler/families/custom.hpp"
#include "compiler/region/fusion.hpp"

namespace kernmill::compiler {
namespace {

/// A built-in operator's spaces: the device's own, and one for each limit that kMaxThreadsKnob has named.
/// Every launch follows that limit, also those that have no knob of their own for their threads.
class ThreadLimitedSpace final : public Space {
 public:
  ThreadLimitedSpace(Workload workload, DeviceInfo device, Constraints constraints)
      : workload_(std::move(workload)), device_(std::move(device)), constraints_(std::move(constraints)) {}

  std::vector<Config> proposals() const override { return proposals_within(most()); }

  std::vector<Config> proposals_within(int64_t block_threads) const override {
    const int64_t limit = std::clamp<int64_t>(block_threads, 1, most());
    return marked(within(limit).proposals(), limit);
  }

  std::vector<Config> neighbours(const Config& config) const override {
    const int64_t limit = limit_of(config);
    return marked(within(limit).neighbours(config), limit);
  }

  std::vector<Config> adaptations(const Config& config) const override {
    const int64_t limit = limit_of(config);
    return marked(within(limit).adaptations(unmarked(config)), limit);
  }

  Lowered lower(const Config& config) const override {
    const int64_t limit = limit_of(config);
    Lowered lowered = within(limit).lower(config);
    if (auto* candidate = std::get_if<Candidate>(&lowered)) mark(candidate->config, limit);
    return lowered;
  }

 private:
  int64_t most() const { return device_.limits.max_block_threads; }

  int64_t limit_of(const Config& config) const {
    return std::clamp<int64_t>(thread_limit_of(config).value_or(most()), 1, most());
  }

  static Config unmarked(Config config) {
    config.erase(std::string(kMaxThreadsKnob));
    return config;
  }

  void mark(Config& config, int64_t limit) const {
    if (limit < most()) config.emplace(kMaxThreadsKnob, limit);
  }

  std::vector<Config> marked(std::vector<Config> configs, int64_t limit) const {
    for (Config& config : configs) mark(config, limit);
    return configs;
  }

  const Space& within(int64_t limit) const {
    const std::scoped_lock lock(mutex_);
    std::unique_ptr<Space>& space = spaces_[limit];
    if (!space) {
      DeviceInfo device = device_;
      device.limits.max_block_threads = limit;
      space = builtin_space(workload_, device, constraints_);
    }
    return *space;
  }

  Workload workload_;
  DeviceInfo device_;
  Constraints constraints_;
  mutable std::mutex mutex_;
  mutable std::map<int64_t, std::unique_ptr<Space>> spaces_;
};

}  // namespace

std::optional<int64_t> thread_limit_of(const Config& config) {
  const auto knob = config.find(kMaxThreadsKnob);
  const auto* limit = knob == config.end() ? nullptr : std::get_if<int64_t>(&knob->second);
  return limit == nullptr ? std::nullopt : std::optional(*limit);
}

std::vector<Config> Space::proposals_within(int64_t block_threads) const {
  std::vector<Config> configs = proposals();
  std::ranges::stable_partition(configs, [&](const Config& config) {
    const Lowered lowered = lower(config);
    const auto* candidate = std::get_if<Candidate>(&lowered);
    return candidate != nullptr && std::ranges::all_of(candidate->steps, [&](const Step& step) {
             return step.launch.block[0] * step.launch.block[1] * step.launch.block[2] <= block_threads;
           });
  });
  return configs;
}

std::vector<std::vector<std::string>> output_groups(const Workload& workload) {
  std::vector<std::vector<std::string>> groups;
  for (const Fused& fused : fuse(*workload.graph_with(Variation::batch))) {
    std::vector<std::string>& names = groups.emplace_back();
    for (const size_t output : fused.outputs) names.push_back(workload.outputs()[output].name);
  }
  return groups;
}

std::unique_ptr<Space> space_for(const Workload& workload, const DeviceInfo& device,
                                 const Constraints& constraints) {
  if (is_custom(workload)) return custom_space(workload, device, constraints);
  return std::make_unique<ThreadLimitedSpace>(workload, device, constraints);
}

}  // namespace kernmill::compiler
