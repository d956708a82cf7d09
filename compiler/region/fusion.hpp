#pragma once

#include <optional>
#include <vector>

#include "compiler/region/region.hpp"
#include "core/graph.hpp"

namespace kernmill::compiler {

struct Fused {
  Region region;
  std::vector<size_t> outputs;  ///< Positions among the graph's, ascending.
  /// Runs after a product, and reads one of its results back. Each reduction is the sum or the moments of
  /// that result's columns, and each write is per row.
  std::optional<Region> column_sums;
};

/// Regions that compute all of a graph's outputs, each from the graph's inputs alone: what two of them need
/// is computed in both. Throws Error(invalid_workload) if an output fits no region. Pure; it needs no device.
std::vector<Fused> fuse(const Graph& graph);

}  // namespace kernmill::compiler
