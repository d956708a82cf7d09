#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "core/device.hpp"
#include "core/plan.hpp"
#include "core/source.hpp"
#include "core/trial.hpp"
#include "core/workload.hpp"

namespace kernmill::compiler {

struct Build {
  TrialStatus status = TrialStatus::ok;  ///< Or compile_error, timeout, crashed.
  std::string log;
  std::shared_ptr<const std::string> binary;
  std::string kernel;  ///< The entry point's name in the binary.
};

/// A plan with the bytes that its launches name.
struct Runnable {
  Plan plan;
  Binaries binaries;
};

/// The names of the inputs that a workload does not find in the device's cache, where a graph runs it.
using ColdInputs = std::vector<std::string>;

struct TrialRequest {
  enum class Timing {
    quick,    ///< A client is waiting: as few runs as give a fair figure.
    ranking,  ///< Enough to rank candidates.
    /// Quick timing of a stored plan, without the extreme inputs. A plan that was stored before the validator
    /// had those first meets them in a tune.
    recheck,
  };

  const Workload& workload;
  const Runnable& candidate;
  /// Gives the right outputs where the host cannot: a user's reference kernel, or another configuration.
  /// Where the host can, this is a plan that passed earlier, and the host judges both where they differ.
  const Runnable* oracle = nullptr;
  Timing timing = Timing::ranking;
  /// The best time so far. A candidate far slower than this is not timed at length.
  std::optional<double> time_to_beat_us;
  /// The candidate has passed a trial, here or on another machine, and may be dropped if it fails this one.
  /// So a failure that could be this machine's is confirmed in a new worker, or thrown as an Error.
  bool passed_before = false;
};

struct Verdict {
  TrialStatus status = TrialStatus::ok;
  double time_us = 0;
  std::string message;
  /// What is wrong with the oracle's outputs, if the host found the candidate right where the two differ.
  std::string oracle_error;
  /// False if the reference admits any value of every element that was looked at.
  bool conclusive = true;
  /// The most threads that the compiled kernel allows in a block, where that is why it was rejected.
  int64_t kernel_threads = 0;
};

/// The result of a paired benchmark: two plans timed alternately on the same data.
struct PairedTimes {
  double incumbent_us = 0;
  double candidate_us = 0;
  bool candidate_wins = false;  ///< By more than the noise of this very measurement.
};

/// One device and its compiler, as the tuner sees them. Thread-safe: builds run in parallel, and trials run
/// one at a time on the device.
///
/// What is the candidate's fault is a status. What is not is an Error, which must never be remembered
/// against it: `device_busy` (no room now), `too_large` (never room), `no_device` (no compiler),
/// `unavailable` (a worker killed from outside) or `cancelled` (through the stop token).
class Bench {
 public:
  virtual ~Bench() = default;

  virtual const DeviceInfo& device() const = 0;
  /// How many builds are worth running at once.
  virtual int parallel_builds() const = 0;
  /// Whether its work gets, at present, only the time that the host's other programs leave.
  virtual bool takes_spare_time() const { return false; }

  virtual Build build(const Source& source, std::stop_token stop) = 0;
  /// Gates 3 and 4: loads the binaries as a client does, checks the kernels' own limits and signatures,
  /// runs the plan, checks its outputs, and times it.
  virtual Verdict trial(const TrialRequest& request, std::stop_token stop) = 0;
  /// Both plans have passed a trial.
  virtual PairedTimes paired_benchmark(const Workload& workload, const Runnable& incumbent,
                                       const Runnable& candidate, std::stop_token stop) = 0;
};

}  // namespace kernmill::compiler
