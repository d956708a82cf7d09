#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "compiler/compiler.hpp"
#include "compiler/worker/worker_pool.hpp"
#include "core/daemon_settings.hpp"
#include "daemon/target.hpp"

namespace kernmill::daemon {

/// How a job is stopped, observed and paused. See compiler::Task for the meaning of each.
struct JobControl {
  std::stop_token stop;
  std::function<void(const Trial&)> on_trial;
  std::function<void()> give_way;
  std::function<bool()> nobody_waits;
  worker::Urgency urgency = worker::Urgency::background;  ///< Of a revalidation.
  bool may_compile = true;  ///< If not, a first answer that needs a compiler is Error(no_device).
  /// Finds what an earlier request made of a source. If it is set, a first answer also shares its builds with
  /// the others that are under way.
  std::function<std::optional<compiler::Build>(const Source&)> stored_build;
  compiler::ColdInputs cold_inputs;  ///< A tune times its candidates with these outside the cache.
};

/// All that the daemon asks of compilers and devices, in whole jobs: its only interface to them. Each call
/// means the same as the function of that name in the compiler or WorkerPool. Thread-safe.
class CompileService {
 public:
  virtual ~CompileService() = default;

  virtual worker::Inventory probe() = 0;
  virtual std::string revision() const = 0;
  virtual bool busy_with_others(const DeviceInfo& device) = 0;
  virtual int64_t compiles() const = 0;
  virtual int64_t trials() const = 0;

  /// Has priority over the two below.
  virtual compiler::FirstAnswer first_answer(const Target& target, std::span<const Artifact> neighbours,
                                             const JobControl& control) = 0;
  virtual compiler::Tuned tune(const Target& target, const Artifact& incumbent, std::span<const Config> seeds,
                               std::chrono::duration<double> budget, const JobControl& control) = 0;
  virtual compiler::Verdict revalidate(const Target& target, const Artifact& artifact,
                                       const JobControl& control) = 0;

  virtual std::vector<Source> sources(const Target& target, const Config& config) const = 0;

  /// The validator's own binaries by name, which a machine with no compiler needs from one that has.
  virtual std::map<std::string, std::string> validators() const { return {}; }
  virtual void add_validator(const std::string& /*name*/, const std::string& /*binary*/) {}
};

/// This machine's devices, through worker processes that keep their files in `folder`.
std::unique_ptr<CompileService> local_service(const DaemonSettings& settings,
                                              const std::filesystem::path& folder);

}  // namespace kernmill::daemon
