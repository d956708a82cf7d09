#pragma once

// The functions with which a kernel finds the groups and the scales of a SegmentedGemm.

#include <string_view>

#include "compiler/families/kernel_writer.hpp"
#include "compiler/region/segmented_gemm.hpp"

namespace kernmill::compiler {

/// `int64 group_end(args, group)`, which is the offset as the caller gave it.
InlineFunction group_end_function(KernelWriter& writer, const SegmentedGemm::Groups& groups);

/// `scale(args, group, outer, block)`, the address of the scale of a row or a column in one block of K.
InlineFunction scale_function(KernelWriter& writer, const SegmentedGemm::Scales& scales);

/// Gives kernels/contraction/work.cl what it needs to know of them.
void define_segments(KernelWriter& writer, const SegmentedGemm& gemm);

}  // namespace kernmill::compiler
