#pragma once

#include <future>
#include <map>
#include <mutex>
#include <stop_token>
#include <string>
#include <vector>

#include "compiler/bench.hpp"
#include "compiler/space.hpp"
#include "core/artifact.hpp"

namespace kernmill::compiler {

/// A plan with its code, ready for a trial.
struct Built {
  Runnable runnable;
  std::vector<std::string> source_digests;
  bool passed_before = false;

  static Built of(const Artifact& artifact) {
    return {{artifact.plan, artifact.binaries}, artifact.source_digests, true};
  }
  Artifact artifact() const { return {runnable.plan, source_digests, runnable.binaries}; }
};

std::vector<std::string> source_digests(const Candidate& candidate);

/// The binaries of one task, by the digest of their source, so that no source is built twice. Thread-safe.
class Builds {
 public:
  /// A failed build is the candidate's trial.
  using Result = std::variant<Built, Trial>;
  enum class Pace { one_at_a_time, all_at_once };

  explicit Builds(Bench& bench) : bench_(bench) {}

  /// Takes over an artifact's binaries.
  void borrow(const Artifact& artifact);
  /// Whether `make` would use borrowed binaries alone.
  bool all_borrowed(const std::vector<std::string>& digests) const;
  /// Gives up those that were borrowed, which may not load here; the next `make` builds them. False if
  /// there were none.
  bool discard_borrowed(const std::vector<std::string>& digests);

  /// Builds what is missing. Throws what the bench throws, and does not remember that.
  Result make(const Workload& workload, const Candidate& candidate, Pace pace, const std::stop_token& stop);

 private:
  struct Binary {
    Build build;
    std::string sha256;
  };

  Binary get(const Source& source, const std::string& digest, const std::stop_token& stop);

  Bench& bench_;
  mutable std::mutex mutex_;
  std::map<std::string, Binary> borrowed_;
  std::map<std::string, std::shared_future<Binary>> built_;
};

}  // namespace kernmill::compiler
