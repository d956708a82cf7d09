#pragma once

#include "core/device.hpp"
#include "core/operator_graph.hpp"
#include "core/plan.hpp"

namespace kernmill::compiler::graph {

/// Puts `attention` in place of two products around a softmax, where the cost model finds it no slower. While
/// q, k and v are finite, the results differ only by rounding. Takes a simplified graph, and leaves one.
void find_attention(OperatorGraph& graph, const DeviceInfo& device, const Constraints& constraints,
                    bool allows_tf32);

}  // namespace kernmill::compiler::graph
