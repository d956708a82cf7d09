#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/families/axes.hpp"
#include "compiler/families/transposed_sum.hpp"
#include "core/expression.hpp"

namespace kernmill::compiler {

/// An expression to evaluate at each point of a shape: an elementwise operator, the terms of a reduction,
/// or an epilogue. A name that is not among the inputs stands for the value that the kernel brings.
struct Pointwise {
  struct Input {
    std::string name;
    Memory memory;
    Axes axes;  ///< From a point's flat index to the element that it reads.
  };

  Sizes shape;
  Expression expression;
  std::vector<Input> inputs;
  /// Where a NaN that the kernel brings may be none: what computes it again first.
  std::optional<TransposedSum> exact_sum;

  Size points() const { return product(shape); }
  /// The size of the inputs.
  double bytes(const Problem& problem) const;
  /// About how many instructions `width` neighbouring points take.
  double instructions(int64_t width) const;
};

/// `expression` over the workload's inputs, each broadcast to `shape`.
Pointwise broadcast_pointwise(const Problem& problem, const Expression& expression, const Sizes& shape);

/// What is left to do to a sum or a normalised value before it is stored: scale, bias and the user's
/// epilogue, over the output's shape.
Pointwise epilogue_of(const Problem& problem);

/// Defines `void name(Args args, index_t at, float* values)`, which replaces the values of the `width`
/// points from flat index `at`, a multiple of `width`.
void define_pointwise(KernelWriter& writer, std::string_view name, const Pointwise& pointwise, int64_t width);

Expression input_expression(std::string name);

/// The epilogue of a partial sum.
inline Pointwise unchanged() { return {.expression = input_expression("out")}; }

}  // namespace kernmill::compiler
