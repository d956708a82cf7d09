#pragma once

// What the validator learns of a workload from its graph, in order to choose test data and to save time.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/graph.hpp"

namespace kernmill::worker {

/// Of a contraction that may round its operands to tf32.
inline constexpr double kTf32Tolerance = 4e-3;

/// For each point of a node, the element of an input at `offset` plus the point times `strides`.
struct Read {
  size_t input = 0;  ///< Its node.
  int64_t offset = 0;
  Shape strides;

  bool operator==(const Read&) const = default;
};

/// A node as a function of reads alone. The sources of the value's loads are positions in `reads`.
struct PointwiseForm {
  Expression value;
  std::vector<Read> reads;

  bool is_move() const { return value.op() == Op::load && reads.size() == 1; }
};

/// Evenly spaced elements of a buffer, and the distance after which another such stretch begins.
struct Stretch {
  int64_t step = 1;
  int64_t count = 1;
  int64_t period = 1;
};

/// The longest that a read covers along some of the axes of `shape`.
Stretch longest_stretch(const Read& read, const Shape& shape, const std::vector<size_t>& axes);

/// Of an input's node.
const TensorView& tensor_of(const Graph& graph, size_t input);

class Structure {
 public:
  /// `graph` has constant sizes, and must outlive this.
  explicit Structure(const Graph& graph);

  const Graph& graph() const { return graph_; }
  /// Those on which an output depends, in order. All else here is of them alone.
  const std::vector<const Node*>& live_nodes() const { return live_; }

  /// Null unless the node is an input, or maps of inputs at evenly spaced elements within their shapes.
  const PointwiseForm* form_of(size_t node) const { return forms_[node] ? &*forms_[node] : nullptr; }
  /// The inputs whose values reach a node through maps alone, and not as coordinates.
  const std::vector<size_t>& inputs_behind(size_t node) const { return behind_[node]; }
  std::vector<size_t> inputs_behind(const Expression& value) const;

  /// How many elements of an operand go into one element of the node, at most.
  int64_t terms_of(const Node& node) const;
  int64_t most_terms() const;
  /// About how many of the inputs' elements one result depends on.
  double reach() const;

  template <class Primitive>
  bool has() const {
    return std::ranges::any_of(live_,
                               [](const Node* node) { return std::holds_alternative<Primitive>(node->op); });
  }
  bool has_only_maps() const;
  /// Whether it is so, and they compute no value of their own.
  bool only_moves() const;
  /// Whether it has a centred norm or a variance.
  bool takes_moments() const;
  /// Whether it has sums, and no softmax or norm. Exact data then leaves its sums with no rounding.
  bool is_sum() const;
  /// Whether it calls a function that devices only approximate, each in its own way.
  bool is_transcendental() const;

 private:
  std::optional<PointwiseForm> form_of_map(const Expression& value, size_t rank) const;
  std::optional<PointwiseForm> form_of_reshape(const Expression& value, const Sizes& shape) const;

  const Graph& graph_;
  std::vector<const Node*> live_;
  std::vector<std::optional<PointwiseForm>> forms_;
  std::vector<std::vector<size_t>> behind_;
};

/// `offset` plus a point times `steps`.
struct Affine {
  int64_t offset = 0;
  Shape steps;
};

/// Empty unless the integer is an affine function of a point of that rank.
std::optional<Affine> affine_form(const Expression& integer, size_t rank);

}  // namespace kernmill::worker
