#pragma once

#include <optional>
#include <vector>

#include "compiler/graph/operations.hpp"
#include "core/range.hpp"

namespace kernmill::compiler::graph {

/// Where a value would lie, if a kernel has to store it.
struct Storage {
  Sizes strides;
  int64_t alignment = kFullAlignment;
  /// It is never stored: each kernel that reads it computes it again, as it does a view.
  bool recomputed = false;
  bool constant = false;         ///< The same in every call. A computed one is so only if it can be prepared.
  std::optional<size_t> output;  ///< The output whose memory it is written to.
  bool in_place = false;         ///< That is the input which its own kernel, a scatter, reads.
  /// A piece lies in the concatenation that reads it, so many elements from its start.
  std::optional<ValueId> whole;
  int64_t offset = 0;
  bool is_assembled = false;  ///< Its pieces lie in it, so it takes no kernel.
};

/// A graph on its way through the passes.
struct Model {
  OperatorGraph graph;
  std::vector<Storage> storage;  ///< By value.
  Ranges ranges;
  bool prepares = false;
  bool allows_tf32 = false;
  bool has_tensor_cores = false;

  /// Appends an operation that copies a value, into row-major memory. Graph::order_by_need() puts it in
  /// place.
  ValueId add_copy(ValueId value, DType dtype);
  /// Has no name.
  TensorView view_of(ValueId value) const;
  /// The stored values that an operation reads, also through those that are recomputed. Each is listed once.
  std::vector<ValueId> sources_of(const Operation& operation) const;
  /// The input that the output updates in place, if it does.
  std::optional<ValueId> input_updated_by(size_t output) const;
};

/// Gives each output a value of its own to be written to it, and finds the values that are recomputed and,
/// with `prepares`, those that are constant. Empty outputs are dropped. The strides of all values but the
/// inputs and outputs are left row-major.
Model model_of(OperatorGraph graph, bool prepares);

}  // namespace kernmill::compiler::graph
