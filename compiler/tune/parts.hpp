#pragma once

#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "compiler/compiler.hpp"

namespace kernmill::compiler {

/// A piece of a workload that has a space of its own.
struct Part {
  Workload workload;
  /// Of its knobs in the whole's configuration: nothing if it is the whole, and else its first output's name,
  /// as in "dx.". A graph's names may be any text, so its parts have their positions, as in "0.".
  std::string prefix;
  std::unique_ptr<Space> space;

  /// This part's knobs, out of the whole's configuration.
  Config extract(const Config& whole) const;
  /// The inverse.
  Config prefixed(const Config& own) const;
};

/// A workload as the plans of its regions, run one after the other. Most workloads are their own only part.
class Parts {
 public:
  Parts(const Workload& workload, const DeviceInfo& device, const Constraints& constraints,
        const SpaceFactory& spaces);
  // Spaces may refer to the workloads here.
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;

  size_t size() const { return parts_.size(); }
  const Part& operator[](size_t index) const { return parts_[index]; }

  /// Takes a candidate for each part. Since parts never run at once, they share their scratch buffers.
  Lowered join(std::span<const Candidate> candidates) const;
  Lowered lower(const Config& whole) const;

 private:
  std::vector<Part> parts_;
  std::set<std::string> callers_names_;
  std::optional<int64_t> max_scratch_bytes_;
};

}  // namespace kernmill::compiler
