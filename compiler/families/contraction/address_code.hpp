#pragma once

// The functions with which a kernel finds a contraction's elements. A portable kernel gets them with a
// prefix, and a CUDA template as members of its Config.

#include <vector>

#include "compiler/families/config_struct.hpp"
#include "compiler/families/contraction/contraction.hpp"
#include "compiler/families/kernel_writer.hpp"

namespace kernmill::compiler {

/// `k_extent(args, phase)`. Call this first: it defines the counts of taps, which the others use.
InlineFunction k_extent_function(KernelWriter& writer, const Contraction& contraction);

/// `origin(args, phase, batch)`, `inside(coordinate)`, `outer(args, index)` and `k(args, phase, index)`.
std::vector<InlineFunction> operand_functions(KernelWriter& writer, const Contraction& contraction,
                                              const GemmOperand& operand);

/// `origin(args, phase, batch)`, `inside(coordinate)`, `row(args, index)` and `column(args, index)`.
std::vector<InlineFunction> result_functions(KernelWriter& writer, const Contraction& contraction);

}  // namespace kernmill::compiler
