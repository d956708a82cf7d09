#pragma once

// What the passes know of each operator.

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/operator_graph.hpp"
#include "core/workload.hpp"

namespace kernmill::compiler::graph {

using ValueId = OperatorGraph::ValueId;
using Operation = OperatorGraph::Operation;

/// How an operator reads its inputs, which decides what it can share a kernel with.
enum class Kind {
  view,       ///< Each element is one of its input's, at affine coordinates.
  pointwise,  ///< Each element follows from those at the same place.
  gathering,  ///< Each element follows from a few that lie elsewhere.
  reduction,  ///< Along rows or columns.
  heavy,      ///< It has kernels of its own, which read their operands from memory and take an epilogue.
};

Kind kind_of(const Operation& operation);
/// What a workload is named after: its operator, or the first of a graph's heaviest.
std::string main_operator(const Workload& workload);
bool is_convolution(const Operation& operation);
/// Their fast kernels need the images, the filters and the result all dense and in one layout.
bool is_grouped_convolution(const Operation& operation);
/// Of a convolution or a pooling.
bool has_channels_first(const Operation& operation);

/// The names of the sizes with ranges that its attributes mention.
std::set<std::string> ranges_in(const Operation& operation);

/// At the largest sizes.
int64_t elements_of(const OperatorGraph::Value& value);
int64_t bytes_of(const OperatorGraph::Value& value);
/// For each value, how many inputs of operations and outputs refer to it.
std::vector<size_t> count_uses(const OperatorGraph& graph);
/// Whether the output is a scatter into the input of its own name, which nothing else reads. `uses` are those
/// of count_uses(). No other kernel writes what it reads.
bool scatters_in_place(const OperatorGraph& graph, const OperatorGraph::Output& output,
                       std::span<const size_t> uses);

}  // namespace kernmill::compiler::graph
