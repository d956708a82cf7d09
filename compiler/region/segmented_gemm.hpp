#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "compiler/region/region.hpp"

namespace kernmill::compiler {

/// A matrix product whose rows come in groups, each with its own `b`, or whose K comes in blocks, each with
/// its own scales: see primitive::Matmul. The arrays have `a` first.
struct SegmentedGemm {
  /// The outer axis is the rows of `a`, and the columns of `b`. An axis with one element has no step.
  struct Matrices {
    Memory memory;
    Size offset;
    Size group_step;
    Size outer_step;
    Size k_step;
  };
  struct Scales {
    Matrices values;          ///< A step along K is one of primitive::Matmul::kScaleBlock.
    int64_t outer_block = 1;  ///< The rows or columns that share a scale, if `values` has a step there.
  };
  struct Groups {
    Size count;
    Access ends;  ///< Its only loop runs over the groups.
  };

  /// The loops whose flat index is a row, and those of a column.
  std::array<Loops, 2> outer;
  Size depth;
  std::array<Matrices, 2> operands;
  std::optional<Groups> groups;
  std::optional<std::array<Scales, 2>> scales;
};

}  // namespace kernmill::compiler
