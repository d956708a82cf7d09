#include "compiler/graph/layouts.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <tuple>

namespace kernmill::compiler::graph {
namespace {

/// A tensor's axes as they lie in memory, the slowest first.
using Order = std::vector<size_t>;

Order row_major(size_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order channels_last(const Operation& convolution, size_t rank) {
  Order order = row_major(rank);
  if (rank > 2 && has_channels_first(convolution))
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Order order_of(const Sizes& strides) {
  Order order = row_major(strides.size());
  if (std::ranges::count(strides, 0) > 0) return order;
  std::ranges::stable_sort(order, std::greater(), [&](size_t axis) { return strides[axis].high(); });
  return order;
}

Sizes strides_in(const Order& order, const Sizes& shape) {
  Sizes strides(shape.size());
  Size enclosing = 1;
  for (const size_t axis : std::views::reverse(order)) {
    strides[axis] = enclosing;
    enclosing = enclosing * shape[axis];
  }
  return strides;
}

/// The order in which a reshape leaves its elements where they are, or row-major if there is none. Each run
/// of axes goes to where the run that it is made of lay.
Order reshaped(Order order, const Sizes& from, const Sizes& to) {
  std::erase_if(order, [&](size_t axis) { return from[axis] == 1; });
  const auto place_of = [&](size_t axis) { return std::ranges::find(order, axis) - order.begin(); };
  std::vector<ptrdiff_t> places(to.size(), -1);
  ptrdiff_t run = 0;
  ptrdiff_t next = 0;
  Size taken = 1;
  Size given = 1;
  for (size_t i = 0, j = 0; j < to.size(); ++j) {
    if (to[j] == 1) continue;
    const bool starts_run = taken == given;
    given = given * to[j];
    for (bool is_first = starts_run; i < from.size() && taken.value() < given.value(); ++i) {
      if (from[i] == 1) continue;
      if (std::exchange(is_first, false)) run = next = place_of(i);
      if (place_of(i) != next++) return row_major(to.size());
      taken = taken * from[i];
    }
    places[j] = run;
  }
  Order result = row_major(to.size());
  std::ranges::stable_sort(result, {}, [&](size_t axis) { return places[axis]; });
  return result;
}

class LayoutChoice {
 public:
  explicit LayoutChoice(Model& model)
      : model_(model), graph_(model.graph), orders_(graph_.values.size()), has_order_(graph_.values.size()) {}

  void run() {
    std::vector<const Operation*> convolved_by(graph_.values.size());
    for (const Operation& operation : graph_.operations) {
      if (!is_convolution(operation)) continue;
      for (const auto& [name, value] : operation.inputs) {
        if (name == "x" || name == "dy") convolved_by[value] = &operation;
      }
    }
    for (size_t input = 0; input < graph_.inputs.size(); ++input) {
      orders_[input] = order_of(model_.storage[input].strides);
      has_order_[input] = is_matrix(input);
    }
    for (const Operation& operation : graph_.operations) {
      for (const ValueId result : operation.results) {
        Storage& storage = model_.storage[result];
        const Sizes& shape = graph_.values[result].shape;
        has_order_[result] = is_matrix(result) && has_own_order(operation, result);
        if (storage.output) {
          orders_[result] = order_of(storage.strides);
          continue;
        }
        const Operation* reader = storage.recomputed ? nullptr : convolved_by[result];
        orders_[result] =
            reader != nullptr ? channels_last(*reader, shape.size()) : natural_order(operation, result);
        storage.strides = strides_in(orders_[result], shape);
      }
    }
  }

 private:
  Order natural_order(const Operation& operation, ValueId result) const {
    const Sizes& shape = graph_.values[result].shape;
    if (is_convolution(operation)) return channels_last(operation, shape.size());
    if (!has_order_[result]) return row_major(shape.size());
    if (operation.op.ends_with("matmul") || operation.op == "dense" || operation.op == "embedding")
      return row_major(shape.size());
    if (operation.op == "reshape") {
      const ValueId x = operation.inputs.at("x");
      return reshaped(orders_[x], graph_.values[x].shape, shape);
    }
    if (operation.op == "transpose") {
      const Order perm = operation.attributes.at("perm");
      Order order = orders_[operation.inputs.at("x")];
      for (size_t& axis : order) axis = std::ranges::find(perm, axis) - perm.begin();
      return order;
    }
    // Not that of a bias, which may be larger.
    if (operation.op == "attention" && shape.size() == 4) return orders_[operation.inputs.at("q")];
    if (operation.op == "attention_grad") {
      // "dk" lies as "k" does. The first result has no name.
      const std::string& name = graph_.values[result].result;
      const ValueId operand = operation.inputs.at(name.empty() ? "q" : name.substr(1));
      if (graph_.values[operand].shape == shape) return orders_[operand];
    }
    // The largest operand decides. Of two, one that a kernel computes, and the later of those.
    std::optional<ValueId> leader;
    const auto rank = [&](ValueId value) {
      return std::tuple(bool{has_order_[value]}, elements_of(graph_.values[value]),
                        graph_.values[value].producer);
    };
    for (const auto& [name, value] : operation.inputs) {
      if (graph_.values[value].shape.size() == shape.size() && (!leader || rank(value) > rank(*leader)))
        leader = value;
    }
    return leader ? orders_[*leader] : row_major(shape.size());
  }

  /// A constant, a broadcast or an outer product could lie in any order, so it has no say in another's.
  bool has_own_order(const Operation& operation, ValueId result) const {
    if (operation.op == "broadcast") return false;
    return kind_of(operation) == Kind::heavy || model_.storage[result].output ||
           std::ranges::any_of(operation.inputs,
                               [this](const auto& input) { return has_order_[input.second]; });
  }

  bool is_matrix(ValueId value) const {
    return std::ranges::count_if(graph_.values[value].shape, [](const Size& size) { return size != 1; }) > 1;
  }

  Model& model_;
  const OperatorGraph& graph_;
  std::vector<Order> orders_;  ///< By value.
  std::vector<bool> has_order_;
};

void assemble(Model& model, const Operation& concatenation, const std::vector<size_t>& uses,
              int64_t alignment) {
  const OperatorGraph& graph = model.graph;
  const ValueId whole = concatenation.results.front();
  const DType dtype = graph.values[whole].dtype;
  Storage& storage = model.storage[whole];
  if (storage.output || storage.constant || product(graph.values[whole].shape).is_ranged()) return;

  const size_t axis = concatenation.attributes.at("axis");
  std::map<ValueId, int64_t> offsets;
  int64_t offset = 0;
  for (const Json& name : concatenation.attributes.at("order")) {
    const ValueId piece = concatenation.inputs.at(name);
    const OperatorGraph::Value& value = graph.values[piece];
    const Storage& own = model.storage[piece];
    if (!value.producer || uses[piece] > 1 || value.dtype != dtype || product(value.shape).is_ranged() ||
        own.recomputed || own.constant || own.is_assembled || offset * size_of(dtype) % alignment != 0 ||
        !offsets.emplace(piece, offset).second) {
      return;
    }
    offset += (value.shape[axis] * storage.strides[axis]).value();
  }
  for (const auto& [piece, start] : offsets)
    model.storage[piece] = {.strides = storage.strides, .whole = whole, .offset = start};
  storage.is_assembled = true;
}

}  // namespace

void choose_layouts(Model& model) { LayoutChoice(model).run(); }

Sizes image_strides(const Operation& convolution, const Sizes& shape) {
  return strides_in(channels_last(convolution, shape.size()), shape);
}

void assemble_concatenations(Model& model, int64_t alignment) {
  const std::vector<size_t> uses = count_uses(model.graph);
  for (const Operation& operation : model.graph.operations) {
    if (operation.op == "concatenate") assemble(model, operation, uses, alignment);
  }
}

}  // namespace kernmill::compiler::graph
