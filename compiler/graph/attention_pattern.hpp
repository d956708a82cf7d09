#pragma once

#include <optional>
#include <vector>

#include "compiler/graph/operations.hpp"
#include "compiler/graph/score_rule.hpp"

namespace kernmill::compiler::graph {

/// Two products around a softmax that compute what `attention` does, and whose scores and probabilities have
/// no other reader.
struct AttentionPattern {
  /// A stack of matrices, as it was before it was scaled, widened or repeated for several heads.
  struct Operand {
    ValueId value = 0;
    bool is_transposed = false;  ///< Its columns are the vectors.
    Size repeats = 1;            ///< How many of the product's matrices in a row read each of its own.
    double factor = 1;           ///< The rule has it already.
  };
  /// A further input of the rule, which broadcasts to scores that have these leading axes.
  struct Input {
    std::string name;
    ValueId value = 0;
    Sizes stack;
  };

  /// Empty unless the operation at that position is the second product of one. `uses` is from count_uses().
  static std::optional<AttentionPattern> ending_at(const OperatorGraph& graph,
                                                   const std::vector<size_t>& uses, size_t position);

  /// The positions of the first product, the softmax and the second product.
  std::vector<size_t> operations;
  Sizes pairs;  ///< [batch, heads, queries, keys]
  Operand q;
  Operand k;
  Operand v;
  ScoreRule rule;
  std::vector<Input> inputs;
  /// Whether a query that sees no key gives zeros, as it does in `attention`, and not NaN.
  bool guards_empty_rows = false;
};

/// All but the last two axes.
inline Sizes stack_of(const Sizes& shape) {
  return {shape.begin(), shape.end() - std::min<ptrdiff_t>(2, std::ssize(shape))};
}

}  // namespace kernmill::compiler::graph
