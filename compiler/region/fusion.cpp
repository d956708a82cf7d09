#include "compiler/region/fusion.hpp"

#include <algorithm>
#include <numeric>
#include <variant>

#include <fmt/core.h>

#include "compiler/region/attention.hpp"
#include "compiler/region/builder.hpp"
#include "core/error.hpp"
#include "core/parse/names.hpp"

namespace kernmill::compiler {
namespace {

/// For each node, whether it combines many elements or follows one that does.
std::vector<bool> reducing_nodes(const Graph& graph) {
  std::vector<bool> reduces;
  for (const Node& node : graph.nodes()) {
    const bool is_pointwise =
        std::holds_alternative<primitive::Input>(node.op) || std::holds_alternative<primitive::Map>(node.op);
    reduces.push_back(!is_pointwise ||
                      std::ranges::any_of(node.operands, [&](size_t operand) { return reduces[operand]; }));
  }
  return reduces;
}

/// The region of the first of these outputs, with as many of the others as fit. Loops are split for as long
/// as that spares divisions and loses nothing. Or else why that one fits no region.
std::variant<Fused, std::string> fuse_first(const Graph& graph, const std::vector<size_t>& waiting,
                                            const Graph::Output* stored = nullptr) {
  const Graph::Output& first = graph.outputs()[waiting.front()];
  std::optional<Fused> best;
  std::string cause;
  // Two outputs may each undo the other's split of an axis.
  constexpr int kMostRounds = 32;
  std::optional splits = RegionBuilder::Splits{};
  if (attention_behind(graph, first.node) != nullptr) {
    try {
      std::vector<size_t> taken = waiting;
      Region region = RegionBuilder(graph, {}).finish_attention(taken);
      return Fused{std::move(region), std::move(taken)};
    } catch (const Misfit& misfit) {
      cause = misfit.what();
      splits.reset();
    }
  }
  for (int round = 0; splits && round < kMostRounds; ++round) {
    RegionBuilder builder(graph, *splits, stored);
    try {
      builder.add_first(first);
    } catch (const Misfit& misfit) {
      cause = misfit.what();
      splits = best ? std::nullopt : builder.wanted_splits();
      continue;
    }
    std::vector taken{waiting.front()};
    for (const size_t output : std::span(waiting).subspan(1)) {
      if (builder.try_to_add(graph.outputs()[output])) taken.push_back(output);
    }
    splits = builder.wanted_splits();
    Region region = std::move(builder).finish();
    const bool loses_kernel =
        best && ((best->region.gemm && !region.gemm) || (best->region.sliding && !region.sliding));
    if (loses_kernel || (best && taken.size() < best->outputs.size())) break;
    best = {std::move(region), std::move(taken)};
  }
  if (best) return *std::move(best);
  return cause;
}

/// Empty unless all of these outputs fit one region.
std::optional<Region> region_of_all(const Graph& graph, const std::vector<size_t>& outputs,
                                    const Graph::Output* stored = nullptr) {
  auto result = fuse_first(graph, outputs, stored);
  Fused* fused = std::get_if<Fused>(&result);
  if (fused == nullptr || fused->outputs.size() < outputs.size()) return std::nullopt;
  return std::move(fused->region);
}

/// For each node, whether it follows a reduction of what a product gives.
std::vector<bool> nodes_summing_products(const Graph& graph) {
  std::vector<bool> multiplies;
  std::vector<bool> sums;
  for (const Node& node : graph.nodes()) {
    const auto follows = [&](const std::vector<bool>& marked) {
      return std::ranges::any_of(node.operands, [&](size_t operand) { return marked[operand]; });
    };
    sums.push_back(follows(sums) ||
                   (std::holds_alternative<primitive::Reduce>(node.op) && follows(multiplies)));
    multiplies.push_back(follows(multiplies) || std::holds_alternative<primitive::Matmul>(node.op) ||
                         std::holds_alternative<primitive::Convolution>(node.op));
  }
  return sums;
}

/// Whether reading it back gives the very value of its node.
bool loses_nothing(const Graph& graph, const Graph::Output& output) {
  const Node& node = graph.node(output.node);
  const auto* map = std::get_if<primitive::Map>(&node.op);
  const bool is_rounded =
      map != nullptr && map->value.op() == Op::cast && map->value.dtype() == output.tensor.dtype;
  return node.value.type() == ValueType::real && (output.tensor.dtype == DType::float32 || is_rounded);
}

bool only_sums_columns(const Region& region, const Graph::Output& stored) {
  Loops order = region.reduced;
  order.insert(order.end(), region.kept.begin(), region.kept.end());
  const auto sums_stored = [&](const Reduction& reduction) {
    if (reduction.term.op() != Op::load) return false;
    const Access& read = region.reads[reduction.term.source()];
    return (reduction.kind == Reduction::Kind::sum || reduction.kind == Reduction::Kind::moments) &&
           read.memory.buffer == stored.tensor.name && is_dense(region, order, read);
  };
  return !region.reductions.empty() && !region.kept.empty() && region.written(false).empty() &&
         region.extent_of(order) == product(stored.tensor.shape) &&
         std::ranges::all_of(region.reductions, sums_stored);
}

/// If these outputs are a product's results, and what follows from the sums down the columns of one of them.
std::optional<Fused> product_with_column_sums(const Graph& graph, const std::vector<size_t>& outputs) {
  const std::vector<bool> sums = nodes_summing_products(graph);
  std::vector<size_t> summing;
  std::vector<size_t> plain;
  for (const size_t output : outputs)
    (sums[graph.outputs()[output].node] ? summing : plain).push_back(output);
  if (summing.empty() || plain.empty()) return std::nullopt;
  std::optional<Region> region = region_of_all(graph, plain);
  if (!region || (!region->gemm && !region->is_convolution())) return std::nullopt;

  for (const size_t output : plain) {
    const Graph::Output& stored = graph.outputs()[output];
    if (!loses_nothing(graph, stored)) continue;
    std::optional<Region> after = region_of_all(graph, summing, &stored);
    if (after && only_sums_columns(*after, stored))
      return Fused{*std::move(region), outputs, std::move(after)};
  }
  return std::nullopt;
}

Fused next_region(const Graph& graph, const std::vector<size_t>& waiting) {
  if (std::optional<Fused> all = product_with_column_sums(graph, waiting)) return *std::move(all);
  auto result = fuse_first(graph, waiting);
  if (Fused* fused = std::get_if<Fused>(&result)) return std::move(*fused);
  throw Error(
      ErrorCode::invalid_workload,
      fmt::format(
          "the output {} does not fit in one kernel: {}. Make a graph of each part, and pass the value "
          "between them as an output and an input",
          quote(graph.outputs()[waiting.front()].tensor.name), std::get<std::string>(result)),
      "/workload/outputs");
}

}  // namespace

std::vector<Fused> fuse(const Graph& graph) {
  const std::vector<bool> reduces = reducing_nodes(graph);
  std::vector<size_t> waiting(graph.outputs().size());
  std::iota(waiting.begin(), waiting.end(), 0);
  const auto is_empty = [&](size_t output) { return product(graph.outputs()[output].tensor.shape) == 0; };
  std::vector<size_t> empty;
  std::ranges::copy_if(waiting, std::back_inserter(empty), is_empty);
  std::erase_if(waiting, is_empty);
  // A reduction decides which loops are reduced, so it goes before what only follows them.
  std::ranges::stable_partition(waiting,
                                [&](size_t output) { return reduces[graph.outputs()[output].node]; });

  std::vector<Fused> regions;
  while (!waiting.empty()) {
    const Fused& fused = regions.emplace_back(next_region(graph, waiting));
    std::erase_if(waiting, [&](size_t output) { return std::ranges::count(fused.outputs, output) > 0; });
  }
  if (regions.empty()) regions.emplace_back();
  std::ranges::copy(empty, std::back_inserter(regions.front().outputs));
  for (Fused& fused : regions) std::ranges::sort(fused.outputs);
  return regions;
}

}  // namespace kernmill::compiler
