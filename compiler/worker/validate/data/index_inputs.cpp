#include "compiler/worker/validate/data/index_inputs.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "compiler/worker/validate/data/test_data.hpp"

namespace kernmill::worker {
namespace {

constexpr size_t kValuesToMatch = 16;

class Finder {
 public:
  explicit Finder(const Structure& structure) : structure_(structure), graph_(structure.graph()) {}

  IndexInputs find() {
    for (const Node* node : structure_.live_nodes()) {
      if (const auto* scatter = std::get_if<primitive::Scatter>(&node->op)) visit_scatter(*scatter, *node);
      if (const auto* op = std::get_if<primitive::Attention>(&node->op)) visit_attention(*op, *node);
      if (const auto* op = std::get_if<primitive::Matmul>(&node->op); op != nullptr && op->grouped) {
        add(structure_.inputs_behind(node->operands[2]),
            {.extent = node->value.shape[0].value() + 1, .ends_groups = true});
      }
      const auto* map = std::get_if<primitive::Map>(&node->op);
      for (const Expression& step : map != nullptr ? nodes_of(map->value) : Expressions{}) {
        if (step.op() == Op::load) visit_load(step);
        if (step.op() != Op::equal && step.op() != Op::not_equal) continue;
        visit_comparison(step.operands()[0], step.operands()[1], *node);
        visit_comparison(step.operands()[1], step.operands()[0], *node);
      }
    }
    for (auto& [name, input] : found_) input.marks = marks_[name];
    return found_;
  }

 private:
  std::vector<const TensorView*> integers_among(const std::vector<size_t>& inputs) const {
    std::vector<const TensorView*> integers;
    for (const size_t id : inputs) {
      if (graph_.node(id).value.type() == ValueType::integer) integers.push_back(&tensor_of(graph_, id));
    }
    return integers;
  }

  /// An input with several uses suits the narrowest.
  void add(const std::vector<size_t>& inputs, IndexInput use) {
    for (const TensorView* tensor : integers_among(inputs)) {
      use.elements = std::max<int64_t>(tensor->span().value(), 1);
      IndexInput& input = found_.try_emplace(tensor->name, use).first->second;
      input.extent = std::min(input.extent, use.extent);
      input.counts_from_end = input.counts_from_end || use.counts_from_end;
      input.most_values = std::min(input.most_values, use.most_values);
      if (input.names_axes.empty()) input.names_axes = use.names_axes;
    }
  }

  void visit_load(const Expression& load) {
    const Sizes& shape = graph_.node(load.source()).value.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      add(structure_.inputs_behind(load.operands()[axis]),
          {.extent = shape[axis].value(), .counts_from_end = true});
  }

  void visit_scatter(const primitive::Scatter& op, const Node& node) {
    const auto updates = static_cast<size_t>(structure_.terms_of(node));
    add(structure_.inputs_behind(node.operands[0]),
        {.extent = node.value.shape[op.axis].value(),
         .counts_from_end = true,
         .most_values = std::clamp<size_t>(std::bit_floor(updates), 4, Pattern::kMaxChoices),
         .names_axes = {op.axis}});
  }

  void visit_attention(const primitive::Attention& op, const Node& node) {
    const int64_t pages = graph_.node(node.operands[primitive::Attention::k]).value.shape[0].value();
    add(structure_.inputs_behind(op.length), {.extent = op.keys.value() + 1, .is_length = true});
    if (op.page) add(structure_.inputs_behind(*op.page), {.extent = pages});
    // Tokens that see only their own document must often have the same.
    for (const Expression& step : nodes_of(op.visible)) {
      if (step.op() == Op::equal && std::ranges::count(step.operands(), Op::load, &Expression::op) == 2)
        add(structure_.inputs_behind(step), {.extent = 4});
    }
  }

  void visit_comparison(const Expression& index, const Expression& other, const Node& map) {
    if (index.type() != ValueType::integer) return;
    const std::vector<size_t> inputs = structure_.inputs_behind(index);
    if (other.is_integer_constant()) {
      for (const TensorView* tensor : integers_among(inputs))
        marks_[tensor->name].push_back(other.size().value());
      return;
    }
    const std::optional<Affine> position = affine_form(other, map.value.rank());
    if (!position || other.bounds().low != 0) return;
    IndexInput use{.extent = other.bounds().high + 1, .most_values = kValuesToMatch};
    for (size_t axis = 0; axis < position->steps.size(); ++axis) {
      if (position->steps[axis] != 0) use.names_axes.push_back(axis);
    }
    add(inputs, use);
  }

  const Structure& structure_;
  const Graph& graph_;
  IndexInputs found_;
  std::map<std::string, std::vector<int64_t>> marks_;
};

}  // namespace

IndexInputs find_index_inputs(const Structure& structure) { return Finder(structure).find(); }

std::vector<int64_t> index_values(const IndexInput& input, DType dtype, Indices which, std::mt19937& random) {
  const Bounds held = Bounds::of(dtype);
  const int64_t last = std::clamp<int64_t>(input.extent - 1, 0, held.high);
  const int64_t extent = input.extent;
  // The last three would be in range, were they cut to 32 bits.
  const std::array<int64_t, 8> outside{extent,
                                       -extent - 1,
                                       held.high,
                                       2 * extent,
                                       held.low,
                                       int64_t{1} << 32,
                                       (int64_t{1} << 32) + last,
                                       -(int64_t{1} << 32)};
  const size_t count = std::min(input.most_values, std::bit_ceil(8 * static_cast<size_t>(last + 1)));
  std::vector<int64_t> values(count);
  for (size_t i = 0; i < count; ++i) {
    // One from each equal part of the axis.
    const double part = (static_cast<double>(i) + uniform(random)) / static_cast<double>(count);
    int64_t value = i + 1 == count ? last
                    : i == 0       ? 0
                                   : static_cast<int64_t>(part * static_cast<double>(last + 1));
    if (which != Indices::from_start) {
      if (input.counts_from_end && i % 4 == 1 && value - extent >= held.low) value -= extent;
      if (!input.marks.empty() && i % 16 == 2) value = input.marks[i / 16 % input.marks.size()];
    }
    if (which == Indices::any && i % 4 == 2) value = outside.at(i / 4 % outside.size());
    values[i] = std::clamp(value, held.low, held.high);
  }
  return values;
}

}  // namespace kernmill::worker
