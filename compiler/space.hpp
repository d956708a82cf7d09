#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/device.hpp"
#include "core/plan.hpp"
#include "core/source.hpp"
#include "core/workload.hpp"

namespace kernmill::compiler {

/// A launch before its kernel is built: `launch.binary` and `launch.kernel` are still empty.
struct Step {
  Source source;
  Launch launch;
};

/// A configuration, lowered: a plan in all but binaries and proof.
struct Candidate {
  Config config;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  Features required;
  double estimate_us = 0;  ///< Zero if there is no cost model.
};

/// Why a configuration cannot serve: the limit, the value and the remedy.
struct Refusal {
  std::string reason;
};

using Lowered = std::variant<Candidate, Refusal>;

/// Except for convolution and pooling, a built-in configuration with this knob at 1 passes all sizes as
/// kernel arguments, and not just the batch. Its binaries then serve other shapes as they are, a little more
/// slowly.
inline constexpr std::string_view kGenericKnob = "generic";

/// A built-in configuration with this knob is lowered as for a device that allows so many threads in a block.
inline constexpr std::string_view kMaxThreadsKnob = "max_threads";
std::optional<int64_t> thread_limit_of(const Config& config);

/// The ways to run one workload on one device. Pure and thread-safe; it needs no device.
class Space {
 public:
  virtual ~Space() = default;

  /// At most a few hundred configurations, the most promising first. For a built-in operator there is
  /// at least one on any device, and the first lowers.
  virtual std::vector<Config> proposals() const = 0;
  /// What to propose once a compiled kernel has allowed only so many threads in a block, which is fewer than
  /// its device does. By default the same, with those that fit first.
  virtual std::vector<Config> proposals_within(int64_t block_threads) const;
  /// The configurations one step from `config`. Some may be refused.
  virtual std::vector<Config> neighbours(const Config& config) const = 0;
  /// The variants of a configuration from another shape that may suit this one better and are likely to
  /// need no other binary, the most promising first. `config` itself is among them.
  virtual std::vector<Config> adaptations(const Config& config) const { return {config}; }
  /// Gates 1 and 2: the family's constraints, the caller's, and the device's limits. `config` may come
  /// from another shape, device or version; one that makes no sense here is refused.
  virtual Lowered lower(const Config& config) const = 0;
};

/// The names of a built-in workload's outputs, by the region that computes them. Each group has a space of
/// its own: see Workload::only(). Throws Error(invalid_workload) if an output fits no region.
std::vector<std::vector<std::string>> output_groups(const Workload& workload);

/// `workload` is a user's kernel, or has one group of outputs.
std::unique_ptr<Space> space_for(const Workload& workload, const DeviceInfo& device,
                                 const Constraints& constraints);

}  // namespace kernmill::compiler
