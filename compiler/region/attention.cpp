// How attention becomes a region. Its loops are fixed, so none is ever split.

#include "compiler/region/attention.hpp"

#include <numeric>

#include "compiler/region/builder.hpp"
#include "compiler/region/tile_bounds.hpp"

namespace kernmill::compiler {
namespace {

using enum Attention::Loop;
using Operand = Attention::Operand;

const primitive::Attention& op_of(const Node& node) { return std::get<primitive::Attention>(node.op); }

/// Whether two nodes are results of one operator.
bool are_twins(const Node& a, const Node& b) {
  return a.operands == b.operands && op_of(a).is_gradient() == op_of(b).is_gradient() &&
         std::ranges::equal(op_of(a).expressions(), op_of(b).expressions(), {}, &Expression::id,
                            &Expression::id);
}

Expressions point_at(const Loops& loops, const Sizes& shape) {
  Expressions point;
  for (const Size& extent : shape) point.push_back(Expression::index(loops[point.size()], extent));
  return point;
}

Loops query_loops() { return {batch, head, query, element}; }

Loops key_loops(bool is_paged) {
  return is_paged ? Loops{page, kv_head, slot, element} : Loops{batch, kv_head, key, element};
}

}  // namespace

const Node* attention_behind(const Graph& graph, size_t node) {
  std::vector<bool> is_behind(node + 1);
  is_behind[node] = true;
  for (size_t id = node + 1; id-- > 0;) {
    if (!is_behind[id]) continue;
    if (std::holds_alternative<primitive::Attention>(graph.node(id).op)) return &graph.node(id);
    for (const size_t operand : graph.node(id).operands) is_behind[operand] = true;
  }
  return nullptr;
}

/// write_attention() has already given a value to each element that a region may use.
Expression RegionBuilder::lower(const primitive::Attention& /*op*/, const Node& /*node*/,
                                const Expressions& /*point*/) {
  throw Misfit("only pointwise operators may follow attention in its kernel");
}

Attention RegionBuilder::describe_attention(const Node& node) {
  const primitive::Attention& op = op_of(node);
  const auto shape_of = [&](size_t operand) -> const Sizes& {
    return graph_->node(node.operands[operand]).value.shape;
  };
  const Sizes& q = shape_of(Operand::q);
  const Sizes& k = shape_of(Operand::k);
  const Sizes& v = shape_of(Operand::v);
  Attention attention{.batches = q[0],
                      .kv_heads = k[1].value(),
                      .group = q[1].value() / k[1].value(),
                      .queries = q[2],
                      .keys = op.keys,
                      .size = q[3].value(),
                      .value_size = v[3].value()};
  region_.extents = {q[0], k[1], q[1], q[2], op.keys, max(q[3], v[3]), k[0], k[2], q[1], q[2], op.keys};

  for (size_t operand = 0; operand <= (op.is_gradient() ? Operand::dy : Operand::v); ++operand) {
    const bool has_keys = operand == Operand::k || operand == Operand::v;
    const Loops loops = has_keys ? key_loops(op.page.has_value()) : query_loops();
    const Expression value = load(node.operands[operand], point_at(loops, shape_of(operand)));
    if (value.op() != Op::load || !region_.reads[value.source()].is_plain())
      throw Misfit("attention reads only strided views of tensors");
    attention.operands.push_back(region_.reads[value.source()]);
  }

  const Sizes pairs{q[0], q[1], q[2], op.keys};
  const Expressions pair = point_at({batch, head, query, key}, pairs);
  if (op.page) attention.paging = {simplified(*op.page, &pair), k[0], k[2].value()};
  attention.length = simplified(op.length, &pair);
  attention.visible = simplified(op.visible, &pair);
  attention.score = simplified(op.score, &pair);
  attention.slope = simplified(op.slope, &pair);
  attention.dropout = simplified(op.dropout, &pair);
  const Expressions corner = point_at({batch, last_head, last_query, last_key}, pairs);
  const TileBounds seen =
      tile_bounds(region_, attention.visible, {{head, corner[1]}, {query, corner[2]}, {key, corner[3]}});
  attention.may_see_some = seen.high;
  attention.sees_all = seen.low;
  return attention;
}

void RegionBuilder::write_attention(const Graph::Output& output, const Node& result) {
  const Attention::Result which = op_of(result).result;
  const Sizes& shape = result.value.shape;
  const Expressions point =
      point_at(which >= Attention::Result::dk ? key_loops(false) : query_loops(), shape);
  // A write may use its own result alone, and no value that an earlier write has made of another.
  inlined_.clear();
  std::vector<uint64_t> place{result.value.node};
  for (const Expression& coordinate : point) place.push_back(algebra_.normalized(coordinate).id());
  inlined_.emplace(std::move(place), Attention::value_of(which));

  // The output may be a view of the result, such as its heads side by side. Only one order of the axes leads
  // each of its elements back to the result's own.
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  for (bool is_new = product(shape) == product(output.tensor.shape); is_new;
       is_new = std::ranges::next_permutation(order).found) {
    Expressions coordinates;
    Sizes extents;
    for (const size_t axis : order) {
      coordinates.push_back(point[axis]);
      extents.push_back(shape[axis]);
    }
    RegionBuilder tried = *this;
    try {
      tried.write(output, reshaped(coordinates, extents, output.tensor.shape), 0);
    } catch (const Misfit&) {
      continue;
    }
    *this = std::move(tried);
    return;
  }
  throw Misfit("only pointwise operators, transposes and merged axes may follow attention in its kernel");
}

Region RegionBuilder::finish_attention(std::vector<size_t>& outputs) && {
  const std::vector<Graph::Output>& all = graph_->outputs();
  const Node& first = *attention_behind(*graph_, all[outputs.front()].node);
  // Whatever else would reduce now fails to, unless it is of one term.
  claim_alone("attention");
  Attention attention = describe_attention(first);
  std::vector<size_t> taken;
  for (const size_t output : outputs) {
    const Node* result = attention_behind(*graph_, all[output].node);
    if (result == nullptr || !are_twins(*result, first)) continue;
    write_attention(all[output], *result);
    attention.results.push_back(op_of(*result).result);
    taken.push_back(output);
  }
  if (!region_.reductions.empty()) throw Misfit("attention shares a kernel with no other reduction");
  outputs = std::move(taken);
  region_.attention = std::make_shared<const Attention>(std::move(attention));
  return std::move(region_);
}

}  // namespace kernmill::compiler
