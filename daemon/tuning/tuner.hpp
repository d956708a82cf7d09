#pragma once

#include <stop_token>
#include <vector>

#include "cache/job_table.hpp"
#include "daemon/catalog/catalog.hpp"
#include "daemon/compile/compile_service.hpp"
#include "daemon/sharing/replicator.hpp"

namespace kernmill::daemon {

/// Improves one entry at a time, and leaves it to the Scheduler to say when. Its calls block, and throw
/// what the CompileService does.
class Tuner {
 public:
  struct Result {
    CachedPtr cached;
    bool improved = false;
    double speedup = 1;  ///< As Tuned has it.
  };

  Tuner(Catalog& catalog, Replicator& replicator, CompileService& compile_service)
      : catalog_(catalog), replicator_(replicator), compile_service_(compile_service) {}

  /// Searches for what is left of the job's budget. `earlier` are the job's trials from before it was
  /// interrupted. `control` is told each configuration's outcome once, the first answer's included.
  Result tune(const cache::Job& job, const DeviceInfo& device, std::vector<Trial> earlier,
              const JobControl& control);

  /// Runs a plan of reduced coverage at its whole shape, then marks it as full or discards it.
  void check_in_full(const Cached& cached, const DeviceInfo& device, const std::stop_token& stop);

 private:
  CachedPtr latest(const std::string& key, const DeviceInfo& device, const std::stop_token& stop);
  Artifact artifact_of(const Entry& entry);
  std::vector<Config> seeds_for(const Target& target, std::vector<Trial> earlier) const;

  Catalog& catalog_;
  Replicator& replicator_;
  CompileService& compile_service_;
};

}  // namespace kernmill::daemon
