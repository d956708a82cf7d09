#pragma once

#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "compiler/space.hpp"
#include "tests/families/random_workloads.hpp"

namespace kernmill::compiler::test {

/// From the environment, as KERNMILL_SEED and KERNMILL_CASES are for a longer run.
inline int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoi(text);
}

/// One candidate of each family that serves the workload: a proposal, and a random walk away from it.
inline std::vector<Candidate> sample_families(const Space& space, RandomWorkloads& random) {
  std::map<std::string, std::vector<Config>> families;
  for (const Config& config : space.proposals()) {
    if (std::holds_alternative<Candidate>(space.lower(config)))
      families[to_string(config.at("family"))].push_back(config);
  }

  std::vector<Candidate> candidates;
  for (const auto& [family, configs] : families) {
    const auto pick = [&](const std::vector<Config>& from) {
      return from[static_cast<size_t>(random.between(0, std::ssize(from) - 1))];
    };
    Candidate candidate = std::get<Candidate>(space.lower(pick(configs)));
    for (int64_t steps = random.between(0, 8); steps > 0; --steps) {
      const std::vector<Config> neighbours = space.neighbours(candidate.config);
      if (neighbours.empty()) break;
      if (Lowered next = space.lower(pick(neighbours)); std::holds_alternative<Candidate>(next)) {
        candidate = std::get<Candidate>(std::move(next));
      }
    }
    Config generic = candidate.config;
    generic[std::string(kGenericKnob)] = int64_t{1};
    Lowered lowered = space.lower(generic);
    const bool take_generic = random.between(0, 3) == 0 && std::holds_alternative<Candidate>(lowered);
    candidates.push_back(take_generic ? std::get<Candidate>(std::move(lowered)) : std::move(candidate));
  }
  return candidates;
}

}  // namespace kernmill::compiler::test
