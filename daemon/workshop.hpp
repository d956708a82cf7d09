#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "compiler/compiler.hpp"
#include "compiler/worker/worker_pool.hpp"
#include "daemon/settings.hpp"
#include "daemon/target.hpp"

namespace kernmill::daemon {

/// How a piece of work is stopped, watched and paused. See Task for the meaning of each.
struct Oversight {
  std::stop_token stop;
  std::function<void(const Trial&)> on_trial;
  std::function<void()> give_way;
  std::function<bool()> nobody_waits;
  worker::Urgency urgency = worker::Urgency::background;  ///< Of a revalidation.
  bool may_compile = true;  ///< If not, a first answer that needs a compiler is Error(no_device).
};

/// All that the daemon asks of compilers and devices, in whole jobs: its one seam to them. The calls mean
/// what their namesakes in the compiler and WorkerPool do. Thread-safe.
class Workshop {
 public:
  virtual ~Workshop() = default;

  virtual worker::Inventory probe() = 0;
  virtual std::string revision() const = 0;
  virtual bool busy_with_others(const DeviceInfo& device) = 0;
  virtual int64_t compiles() const = 0;
  virtual int64_t trials() const = 0;

  /// Goes ahead of the two below.
  virtual compiler::FirstAnswer first_answer(const Target& target, std::span<const Artifact> neighbours,
                                             const Oversight& oversight) = 0;
  virtual compiler::Tuned tune(const Target& target, const Artifact& incumbent, std::span<const Config> seeds,
                               std::chrono::duration<double> budget, const Oversight& oversight) = 0;
  virtual compiler::Verdict revalidate(const Target& target, const Artifact& artifact,
                                       const Oversight& oversight) = 0;

  virtual std::vector<Source> sources(const Target& target, const Config& config) const = 0;

  /// The validator's own binaries by name, which a machine with no compiler needs from one that has.
  virtual std::map<std::string, std::string> validators() const { return {}; }
  virtual void add_validator(const std::string& /*name*/, const std::string& /*binary*/) {}
};

/// This machine's devices, through worker processes that keep their files in `folder`.
std::unique_ptr<Workshop> local_workshop(const Settings& settings, const std::filesystem::path& folder);

}  // namespace kernmill::daemon
