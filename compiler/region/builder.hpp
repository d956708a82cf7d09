#pragma once

#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "compiler/region/coordinates.hpp"

namespace kernmill::compiler {

/// Why something cannot be part of the region that is being built.
struct Misfit : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Builds one region by inlining a graph's nodes into its outputs. Its functions throw Misfit, and then leave
/// it good for nothing but wanted_splits().
class RegionBuilder {
 public:
  /// For each axis that becomes loops, in the order in which they are met, the extents of those loops.
  using Splits = std::vector<Sizes>;

  /// The graph must outlive it. An output that is `stored` already is read, and not computed again.
  RegionBuilder(const Graph& graph, Splits splits, const Graph::Output* stored = nullptr)
      : graph_(&graph), splits_(std::move(splits)), stored_(stored) {}

  /// The first output gives the loops. A later one must have an element for each row or for each point.
  void add_first(const Graph::Output& output);
  /// Returns whether it fits. If not, nothing has changed.
  bool try_to_add(const Graph::Output& output);

  /// In place of all of these: the region of the first of these outputs, which follows an attention, with
  /// those of the others that follow the same. The rest are taken off the list.
  Region finish_attention(std::vector<size_t>& outputs) &&;

  /// Splits under which fewer coordinates would need a division, if there are any.
  std::optional<Splits> wanted_splits() const;
  Region finish() &&;

 private:
  struct Where {
    size_t axis;
    size_t part;
  };

  // builder.cpp: loops, reads and writes.
  Expression new_axis(const Size& extent);
  Expressions new_point(const Sizes& shape);
  Expressions point_over(const Loops& loops, const Sizes& shape);
  Loops loops_in(uint64_t bits) const;
  void write(const Graph::Output& output, const Expressions& point, uint64_t loops);
  Expression simplified(const Expression& value, const Expressions* point);
  Expression load(size_t node, Expressions point);
  Expression read(const TensorView& tensor, const Expressions& point);
  Expression inlined(const Node& node, const Expressions& point);
  void order_loops();

  // reductions.cpp: every primitive that combines many elements.
  Expression lower(const primitive::Reduce& op, const Node& node, const Expressions& point);
  Expression lower(const primitive::Scan& op, const Node& node, const Expressions& point);
  Expression lower(const primitive::Scatter& op, const Node& node, const Expressions& point);
  Expression lower(const primitive::Softmax& op, const Node& node, const Expressions& point);
  Expression lower(const primitive::Normalize& op, const Node& node, const Expressions& point);
  Expression lower(const primitive::Matmul& op, const Node& node, const Expressions& point);
  Expressions across(Expressions point, const Sizes& shape, const std::vector<size_t>& axes, bool may_share);
  void choose_reduced_loops(const Expressions& point, const Sizes& shape, const std::vector<size_t>& axes,
                            uint64_t row_loops, bool may_share);
  Expression reduce(Reduction reduction, size_t result = 0);
  Expression sum_of(const Expression& term);
  std::optional<Expression> one_hot_sum(const Expression& term, const Expression& position,
                                        const Size& count);
  Expression position_of_best(const Expression& term, const Expression& position, const Size& count,
                              bool is_max);
  void claim_alone(std::string_view what);
  void find_gemm();

  // segmented_gemm.cpp
  Expression lower_segmented(const primitive::Matmul& op, const Node& node, const Expressions& point);
  std::optional<Loops> loops_along(const Expression& coordinate, const Size& extent);

  // windows.cpp
  Expression lower(const primitive::Convolution& op, const Node& node, const Expressions& point);
  Expression lower(const primitive::Pool& op, const Node& node, const Expressions& point);
  std::optional<Access> view_of(size_t node) const;
  std::optional<Image> image_of(size_t node, Layout layout) const;
  bool covers_kept_loops(const Expressions& point, const Sizes& shape) const;
  void place_window_result();

  // attention.cpp
  static Expression lower(const primitive::Attention& op, const Node& node, const Expressions& point);
  Attention describe_attention(const Node& node);
  void write_attention(const Graph::Output& output, const Node& result);

  const Graph* graph_;
  Splits splits_;
  const Graph::Output* stored_;
  std::optional<Splits> splits_for_more_;  ///< Under which an output that did not fit might.
  size_t axes_ = 0;
  std::vector<Where> origins_;  ///< Of each loop, among the splits.
  Region region_;
  Loops natural_order_;  ///< All loops, as the first reduction's operand has them.
  std::vector<uint64_t> written_loops_;
  CoordinateAlgebra algebra_;
  std::map<std::vector<uint64_t>, Expression> inlined_;
  size_t operations_ = 0;
  bool has_reduced_loops_ = false;
  /// What the region's reduction is, if it is of a kind that has a kernel to itself.
  std::string_view special_;
  bool is_alone_ = false;  ///< That kind allows no other reduction at all.
  /// The point and the shape of a window's result.
  std::pair<Expressions, Sizes> window_result_;
};

}  // namespace kernmill::compiler
