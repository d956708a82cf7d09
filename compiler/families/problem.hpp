#pragma once

#include <string_view>

#include "compiler/families/cost_model.hpp"
#include "compiler/families/size.hpp"
#include "core/plan.hpp"
#include "core/workload.hpp"

namespace kernmill::compiler {

/// What may change while one binary goes on serving.
enum class Variation {
  batch,
  aligned_batch,  ///< The batch, among multiples of Problem::kAligned.
  all_sizes,
};

/// A built-in workload with one output, on one device: what a family is asked to solve.
struct Problem {
  Workload workload;
  CostModel model;
  Constraints constraints;
  Variation variation = Variation::batch;

  /// Sizes that are multiples of this suit every vector.
  static constexpr int64_t kAligned = 8;

  const Tensor& output() const { return workload.outputs().front(); }
  int64_t element_bytes() const { return size_of(workload.dtype()); }
  /// Elements in the widest load.
  int64_t widest_vector() const { return 16 / element_bytes(); }
  /// Whether float32 operands may not be rounded for tensor cores.
  bool needs_exact_floats() const { return element_bytes() == 4 && !workload.allows_tf32(); }

  /// Whether the output or an input has no elements.
  bool is_empty() const;
  /// The most scratch that one buffer may take.
  int64_t scratch_allowance() const;
  /// The shape of an input or of the output.
  Sizes shape_of(std::string_view tensor) const;
};

}  // namespace kernmill::compiler
