#include "compiler/tune/frontier.hpp"

namespace kernmill::compiler {
namespace {

constexpr size_t kFastestToRefine = 3;

std::deque<Config> queue_of(const std::vector<Config>& configs) { return {configs.begin(), configs.end()}; }

}  // namespace

Frontier::Frontier(const Space& space, const std::vector<Config>& seeds)
    : space_(space), seeds_(queue_of(seeds)), proposals_(space) {
  proposals_.all();  // Ranking them takes time, which should not come out of the search's budget.
}

std::optional<Config> Frontier::next(Phase phase) {
  std::optional<Config> config = take(seeds_);
  if (!config && phase == Phase::refine) config = near_fastest(kFastestToRefine);
  if (!config) config = next_proposal();
  if (!config) config = near_fastest(by_time_.size());
  return config;
}

void Frontier::record(const Config& config, double time_us) {
  by_time_.emplace(time_us, Result{.config = config});
}

std::optional<Config> Frontier::next_proposal() {
  while (std::optional<Config> config = proposals_.next()) {
    if (exclude(*config)) return config;
  }
  return std::nullopt;
}

std::optional<Config> Frontier::take(std::deque<Config>& queue) {
  while (!queue.empty()) {
    Config config = std::move(queue.front());
    queue.pop_front();
    if (exclude(config)) return config;
  }
  return std::nullopt;
}

std::optional<Config> Frontier::near_fastest(size_t how_many) {
  for (auto& [time_us, result] : by_time_) {
    if (how_many-- == 0) break;
    if (!result.neighbours) result.neighbours = queue_of(space_.neighbours(result.config));
    if (auto config = take(*result.neighbours)) return config;
  }
  return std::nullopt;
}

}  // namespace kernmill::compiler
