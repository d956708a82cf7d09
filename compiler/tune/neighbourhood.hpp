#pragma once

#include <span>
#include <vector>

#include "core/artifact.hpp"
#include "core/workload.hpp"

namespace kernmill::compiler {

/// What the plans for other sizes of a workload say about this one.
struct Neighbourhood {
  struct Neighbour {
    Config config;
    bool tuned = false;
    bool far = false;   ///< Some size differs by more than a factor of 8.
    bool same = false;  ///< No size does: it is from another driver or version.
    bool same_but_for_batch = false;
  };

  /// The tuned ones first, and otherwise in the order given.
  std::vector<Neighbour> neighbours;
  /// Whether a size other than the batch creeps from request to request, as a decoder's length does.
  bool sizes_creep = false;

  static Neighbourhood of(const Workload& workload, std::span<const Artifact> artifacts);
};

}  // namespace kernmill::compiler
