#pragma once

#include <vector>

#include "compiler/bench.hpp"
#include "compiler/graph/partition.hpp"

namespace kernmill::compiler::graph {

/// For each region, the inputs that most of its calls must fetch from memory when the graph runs over and
/// over: since their last use, more has passed through the device's cache than it holds.
std::vector<ColdInputs> cold_inputs(const Partition& partition);

}  // namespace kernmill::compiler::graph
