#pragma once

#include "compiler/families/sweep.hpp"

namespace kernmill::compiler {

/// The loads that kernels/rows.cl fetches ahead and may hold in registers: those of the terms that move along
/// a row, and that wait for no reduction.
Expressions held_loads(const Region& region);

/// Defines all that kernels/rows.cl is given about the region's values. `sweep` runs along "column" and
/// across "row".
void define_rows(KernelWriter& writer, const Sweep& sweep);

}  // namespace kernmill::compiler
