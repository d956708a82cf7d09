#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "compiler/space.hpp"
#include "compiler/tune/proposals.hpp"

namespace kernmill::compiler {

/// Decides what a search tries next, and never offers a configuration twice. Not thread-safe.
class Frontier {
 public:
  enum class Phase {
    explore,  ///< The space's proposals, in order.
    refine,   ///< The neighbours of the fastest few so far.
  };

  Frontier(const Space& space, const std::vector<Config>& seeds);

  /// The seeds come first. Each phase falls back on the other, and then on the neighbours of all that
  /// worked. Empty if there is nothing, though a further result may bring more.
  std::optional<Config> next(Phase phase);
  /// False if it was already offered or excluded.
  bool exclude(const Config& config) { return seen_.insert(config).second; }
  void record(const Config& config, double time_us);
  /// See Proposals::narrow().
  void narrow(int64_t block_threads) { proposals_.narrow(block_threads); }

 private:
  struct Result {
    Config config;
    std::optional<std::deque<Config>> neighbours;  ///< Those still to offer, once asked for.
  };

  std::optional<Config> take(std::deque<Config>& queue);
  std::optional<Config> next_proposal();
  std::optional<Config> near_fastest(size_t how_many);

  const Space& space_;
  std::deque<Config> seeds_;
  Proposals proposals_;
  std::multimap<double, Result> by_time_;
  std::set<Config> seen_;
};

}  // namespace kernmill::compiler
