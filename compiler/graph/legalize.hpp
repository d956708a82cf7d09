#pragma once

#include "compiler/graph/region_workloads.hpp"

namespace kernmill::compiler::graph {

/// Makes each operation a kernel by itself. One whose results need a kernel each is repeated for each, and an
/// operand that its kernel cannot read as a view is copied first. So are the tensors of a grouped
/// convolution that differ in their layouts.
void legalize(Model& model, RegionWorkloads& workloads);

}  // namespace kernmill::compiler::graph
