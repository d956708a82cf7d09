#pragma once

#include <vector>

#include "compiler/graph/grouping.hpp"

namespace kernmill::compiler::graph {

/// Moves a group that only computes an operand of matrix products into each of them, where that pays: the
/// unpacking of quantised weights, and on a device with a kernel for it the norm or the gate before a product
/// of a few rows. Each group still follows those that it reads.
std::vector<Group> absorb_operands(const Model& model, std::vector<Group> groups, RegionWorkloads& workloads);

}  // namespace kernmill::compiler::graph
