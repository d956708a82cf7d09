#include "compiler/graph/attention_pattern.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include <fmt/core.h>

namespace kernmill::compiler::graph {
namespace {

using Operand = AttentionPattern::Operand;

/// Of the operations that one expression takes in, each as often as it is read.
constexpr int kMostInlined = 48;

Syntax name_syntax(std::string name) { return {.op = {Op::load}, .name = std::move(name)}; }

Syntax syntax_of(const Json& text) { return Syntax::parse(text.get_ref<const std::string&>(), ""); }

/// Replaces each name and each index().
void substitute(Syntax& node, const std::function<Syntax(const Syntax&)>& replacement) {
  if (node.op.code == Op::load || node.op.code == Op::index) {
    node = replacement(node);
    return;
  }
  for (Syntax& operand : node.operands) substitute(operand, replacement);
}

bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }
bool is_ordinary_float(DType dtype) { return is_half(dtype) || dtype == DType::float32; }

bool have_same_matrices(const Sizes& a, const Sizes& b) {
  return a.size() >= 2 && b.size() >= 2 && std::equal(a.end() - 2, a.end(), b.end() - 2);
}

/// How often a broadcast repeats each matrix, if it does so in a row.
std::optional<Size> repeats_of(const Sizes& from, const Sizes& to) {
  Size repeats = 1;
  bool has_own_axis = false;
  for (size_t back = 3; back <= to.size(); ++back) {
    const Size own = back <= from.size() ? from[from.size() - back] : 1;
    const Size& wanted = to[to.size() - back];
    if (own != wanted && has_own_axis) return std::nullopt;
    if (own != wanted) repeats = repeats * wanted;
    has_own_axis = has_own_axis || own != 1;
  }
  return repeats;
}

class Matcher {
 public:
  Matcher(const OperatorGraph& graph, const std::vector<size_t>& uses, size_t position)
      : graph_(graph), uses_(uses), mixing_(graph.operations[position]) {}

  std::optional<AttentionPattern> match() && {
    if (mixing_.op != "matmul" || mixing_.attributes.contains("epilogue") || flag(mixing_, "transpose_a"))
      return std::nullopt;
    const ValueId weights = mixing_.inputs.at("a");
    const std::vector<ValueId> from_softmax = path_to("softmax", weights);
    if (from_softmax.empty()) return std::nullopt;
    const Operation& softmax = *producer_of(from_softmax.front());
    const ValueId scores = softmax.inputs.at("x");
    const std::vector<ValueId> from_product = path_to("matmul", scores);
    if (from_product.empty() || flag(softmax, "log") ||
        softmax.attributes.at("axis") != shape_of(scores).size() - 1)
      return std::nullopt;
    const Operation& first = *producer_of(from_product.front());
    if (!have_same_matrices(shape_of(scores), shape_of(from_product.front())) ||
        !have_same_matrices(shape_of(scores), shape_of(weights)))
      return std::nullopt;
    inner_ = {&mixing_, &softmax};
    for (const Operation* each : {&first, &softmax, &mixing_})
      pattern_.operations.push_back(static_cast<size_t>(each - graph_.operations.data()));

    if (!read_operands(first, from_product, true) && !read_operands(first, from_product, false))
      return std::nullopt;
    if (!read_weights(from_softmax.front(), weights, scores) || !read_scores(from_product.front(), scores) ||
        has_other_readers() || !may_round_weights(from_softmax))
      return std::nullopt;
    return std::move(pattern_);
  }

 private:
  static bool flag(const Operation& operation, const char* name) {
    return operation.attributes.value(name, false);
  }
  const Sizes& shape_of(ValueId value) const { return graph_.values[value].shape; }
  DType dtype_of(ValueId value) const { return graph_.values[value].dtype; }
  const Operation* producer_of(ValueId value) const {
    const std::optional<size_t> producer = graph_.values[value].producer;
    return producer ? &graph_.operations[*producer] : nullptr;
  }

  /// Whether each element of the operation's result follows from the one of that input which has the same
  /// place in row-major order.
  bool keeps_order(const Operation& operation, ValueId input) const {
    const Sizes& from = shape_of(input);
    if (operation.op == "transpose") {
      Shape perm = operation.attributes.at("perm");
      std::erase_if(perm, [&](int64_t axis) { return from[axis] == 1; });
      return std::ranges::is_sorted(perm);
    }
    const bool is_pointwise = operation.op == "elementwise" || operation.op == "cast";
    return (is_pointwise || operation.op == "reshape" || operation.op == "broadcast") &&
           product(shape_of(operation.results.front())) == product(from);
  }

  /// From the result of the nearest such operator to the value. Empty if there is none.
  std::vector<ValueId> path_to(std::string_view op, ValueId end) const {
    std::vector<std::vector<ValueId>> paths{{end}};
    for (size_t next = 0; next < paths.size() && next < kMostInlined; ++next) {
      const std::vector<ValueId> path = paths[next];
      const Operation* operation = producer_of(path.back());
      if (operation == nullptr) continue;
      if (operation->op == op) return {path.rbegin(), path.rend()};
      for (const auto& [name, input] : operation->inputs) {
        if (keeps_order(*operation, input)) paths.emplace_back(path).push_back(input);
      }
    }
    return {};
  }

  bool follows_from(ValueId source, ValueId value, int& budget) const {
    const Operation* operation = producer_of(value);
    if (value == source || operation == nullptr || --budget < 0) return value == source;
    return std::ranges::any_of(operation->inputs, [&](const auto& input) {
      return keeps_order(*operation, input.second) && follows_from(source, input.second, budget);
    });
  }

  /// What the operation does to its inputs, which keep their names.
  Syntax own_syntax(const Operation& operation) const {
    const Json& attributes = operation.attributes;
    Syntax syntax = operation.op == "elementwise" ? syntax_of(attributes.at("expr")) : name_syntax("x");
    if (operation.op == "matmul") syntax = syntax_of(attributes.value("epilogue", Json("out")));
    if (operation.op == "cast")
      syntax = syntax_of(fmt::format("{}(x)", attributes.at("to").get<std::string>()));
    if (!attributes.contains("dtype")) return syntax;
    return cast_syntax(dtype_of(operation.results.front()), std::move(syntax));
  }

  /// The value as one expression, down to the source or what `leaf` makes of anything else: of an input, or
  /// an index(), of the operation that it is given.
  using Leaf = std::function<Syntax(const Operation&, const Syntax&)>;
  Syntax inlined(ValueId value, ValueId source, const Leaf& leaf) {
    const Operation& operation = *producer_of(value);
    if (value == source && operation.op != "matmul") return name_syntax("p");
    if (value != source) inner_.insert(&operation);
    Syntax syntax = own_syntax(operation);
    substitute(syntax, [&](const Syntax& node) {
      if (value == source && node.name == "out") return ScoreRule::product();
      if (node.op.code != Op::load || value == source) return leaf(operation, node);
      const ValueId input = operation.inputs.at(node.name);
      int budget = kMostInlined;
      if (!keeps_order(operation, input) || !follows_from(source, input, budget))
        return leaf(operation, node);
      is_refused_ = is_refused_ || ++inlined_ > kMostInlined;
      return is_refused_ ? node : inlined(input, source, leaf);
    });
    return syntax;
  }

  /// Drops roundings, unless they lose more than those of tensor cores.
  static void drop_casts(Syntax& node) {
    for (Syntax& operand : node.operands) drop_casts(operand);
    if (node.op.code != Op::cast ||
        !(is_ordinary_float(node.op.dtype) ||
          (node.op.dtype == DType::boolean && node.operands[0].op.code == Op::isnan)))
      return;
    Syntax operand = std::move(node.operands[0]);
    node = std::move(operand);
  }

  /// Between the softmax and the second product there may be only roundings and a guard for empty rows.
  bool read_weights(ValueId probabilities, ValueId weights, ValueId scores) {
    Syntax syntax = inlined(weights, probabilities, [&](const Operation& reader, const Syntax& node) {
      const Operation* input = node.op.code == Op::load ? producer_of(reader.inputs.at(node.name)) : nullptr;
      if (input == nullptr || !is_row_maximum(*input, scores)) return name_syntax("other");
      inner_.insert(input);
      return name_syntax("maximum");
    });
    drop_casts(syntax);
    const std::string text = syntax.text();
    pattern_.guards_empty_rows = text == "where(isnan(p), 0, p)" || text == "where(maximum == -inf, 0, p)";
    return !is_refused_ && (text == "p" || pattern_.guards_empty_rows);
  }

  bool is_row_maximum(const Operation& operation, ValueId scores) const {
    const Json& attributes = operation.attributes;
    return operation.op == "reduce" && operation.inputs.size() == 1 &&
           operation.inputs.begin()->second == scores && attributes.at("reduction") == "max" &&
           flag(operation, "keepdims") &&
           attributes.value("expr", operation.inputs.begin()->first) == operation.inputs.begin()->first &&
           attributes.at("axes") == Json::array({shape_of(scores).size() - 1});
  }

  bool read_scores(ValueId first, ValueId scores) {
    const Syntax syntax = inlined(scores, first, [&](const Operation& reader, const Syntax& node) {
      const Sizes& shape = shape_of(reader.results.front());
      is_refused_ = is_refused_ || !have_same_matrices(shape, pattern_.pairs);
      return is_refused_ ? node : further_syntax(reader, node, stack_of(shape));
    });
    const std::optional<ScoreRule> rule = is_refused_ ? std::nullopt : ScoreRule::of(syntax);
    if (!rule) return false;
    pattern_.rule = *rule;
    pattern_.rule.scale *= pattern_.q.factor * pattern_.k.factor;
    return true;
  }

  /// For an input or an index() of an operation whose result broadcasts to scores with these leading axes.
  Syntax further_syntax(const Operation& reader, const Syntax& node, const Sizes& stack) {
    if (node.op.code == Op::index) return index_syntax(node, shape_of(reader.results.front()), stack);
    const ValueId value = reader.inputs.at(node.name);
    const Operation* producer = producer_of(value);
    if (producer != nullptr && producer->op == "fill" && producer->attributes.at("value") == "-inf" &&
        is_ordinary_float(dtype_of(value)))
      return syntax_of("-inf");
    if (producer != nullptr && producer->op == "elementwise" && is_ordinary_float(dtype_of(value))) {
      Syntax mask = syntax_of(producer->attributes.at("expr"));
      if (is_additive_mask(mask) && ++inlined_ <= kMostInlined) {
        substitute(mask, [&](const Syntax& each) { return further_syntax(*producer, each, stack); });
        return mask;
      }
    }
    auto& inputs = pattern_.inputs;
    const auto known = std::ranges::find_if(
        inputs, [&](const auto& each) { return each.value == value && each.stack == stack; });
    if (known != inputs.end()) return name_syntax(known->name);
    inputs.push_back({fmt::format("x{}", inputs.size()), value, stack});
    return name_syntax(inputs.back().name);
  }

  Syntax index_syntax(const Syntax& index, const Sizes& shape, const Sizes& stack) {
    const int64_t axis = std::stoll(index.operands[0].text());
    const int64_t back = axis < 0 ? -axis : std::ssize(shape) - axis;
    if (shape.end()[-back] == 1) return syntax_of("int64(0)");
    is_refused_ = is_refused_ || (back > 2 && stack != stack_of(pattern_.pairs));
    return syntax_of(fmt::format("index({})", 4 - back));
  }

  /// The constant by which an operation multiplies its only input, if it does nothing else.
  std::optional<double> factor_of(const Operation& operation) const {
    Syntax syntax = own_syntax(operation);
    substitute(syntax,
               [](const Syntax& node) { return node.op.code == Op::load ? ScoreRule::product() : node; });
    const std::optional<ScoreRule> rule = ScoreRule::of(std::move(syntax));
    return rule && !rule->score && !rule->visible ? std::optional(rule->scale) : std::nullopt;
  }

  /// The operand before its last operation, if attention can do that itself.
  std::optional<Operand> step_back(Operand operand, bool takes_factors, bool takes_repeats) const {
    const Operation* operation = producer_of(operand.value);
    if (operation == nullptr || operation->inputs.size() != 1) return std::nullopt;
    const ValueId result = std::exchange(operand.value, operation->inputs.begin()->second);
    const DType dtype = dtype_of(operand.value);
    if (!is_ordinary_float(dtype) || (dtype_of(result) != dtype && dtype_of(result) != DType::float32))
      return std::nullopt;

    if (operation->op == "transpose") {
      Shape perm = operation->attributes.at("perm");
      std::swap(perm.end()[-1], perm.end()[-2]);
      operand.is_transposed = !operand.is_transposed;
      return std::ranges::is_sorted(perm) ? std::optional(operand) : std::nullopt;
    }
    if (!have_same_matrices(shape_of(operand.value), shape_of(result))) return std::nullopt;
    if (keeps_order(*operation, operand.value)) {
      const std::optional<double> factor = factor_of(*operation);
      if (!factor || (!takes_factors && factor != 1)) return std::nullopt;
      operand.factor *= *factor;
      return operand;
    }
    if (!takes_repeats || operation->op != "broadcast") return std::nullopt;
    const std::optional<Size> repeats = repeats_of(shape_of(operand.value), shape_of(result));
    if (!repeats) return std::nullopt;
    operand.repeats = operand.repeats * *repeats;
    return operand;
  }

  Operand origin_of(Operand operand, bool takes_factors, bool takes_repeats) const {
    while (const auto earlier = step_back(operand, takes_factors, takes_repeats)) operand = *earlier;
    return operand;
  }

  bool read_operands(const Operation& first, const std::vector<ValueId>& scores, bool takes_repeats) {
    const Sizes& shape = shape_of(scores.front());
    const Sizes& result = shape_of(mixing_.results.front());
    const auto q_repeats = repeats_of(shape_of(first.inputs.at("a")), shape);
    const auto k_repeats = repeats_of(shape_of(first.inputs.at("b")), shape);
    const auto v_repeats = repeats_of(shape_of(mixing_.inputs.at("b")), result);
    const Size matrices = product(stack_of(shape));
    if (q_repeats != Size(1) || !k_repeats || !v_repeats || product(stack_of(result)) != matrices)
      return false;

    pattern_.q = origin_of({first.inputs.at("a"), flag(first, "transpose_a")}, true, false);
    pattern_.k =
        origin_of({first.inputs.at("b"), !flag(first, "transpose_b"), *k_repeats}, true, takes_repeats);
    pattern_.v =
        origin_of({mixing_.inputs.at("b"), flag(mixing_, "transpose_b"), *v_repeats}, false, takes_repeats);
    const Size repeats = pattern_.k.repeats;
    if (repeats != pattern_.v.repeats || repeats.is_ranged()) return false;

    // The model's own split into a batch and heads spares copies of its views.
    std::vector<ValueId> guides(scores.rbegin(), scores.rend());
    guides.push_back(pattern_.q.value);
    Size heads = repeats;
    for (const ValueId guide : guides) {
      const Sizes stack = stack_of(shape_of(guide));
      if (stack.size() < 2 || product(stack) != matrices) continue;
      const Size own = product({stack.begin() + 1, stack.end()});
      if (own.is_ranged() || own.value() % repeats.value() != 0) continue;
      heads = own;
      break;
    }
    const std::optional<Size> batch = exact_quotient(matrices, heads);
    if (batch) pattern_.pairs = {*batch, heads, shape.end()[-2], shape.back()};
    return batch.has_value();
  }

  bool has_other_readers() const {
    std::map<ValueId, size_t> reads;
    for (const Operation* operation : inner_) {
      for (const auto& [name, value] : operation->inputs) ++reads[value];
    }
    const auto is_read_elsewhere = [&](const Operation* operation) {
      const ValueId result = operation->results.front();
      return operation != &mixing_ && reads[result] != uses_[result];
    };
    return is_read_elsewhere(&graph_.operations[pattern_.operations.front()]) ||
           std::ranges::any_of(inner_, is_read_elsewhere);
  }

  /// Tensor cores round the probabilities to v's dtype, which the graph must do too, or lose as much in the
  /// end.
  bool may_round_weights(const std::vector<ValueId>& weights) const {
    return !is_half(dtype_of(pattern_.v.value)) ||
           std::ranges::any_of(weights, [&](ValueId value) { return is_half(dtype_of(value)); }) ||
           ends_as_half(mixing_.results.front(), kMostInlined);
  }

  bool ends_as_half(ValueId value, int depth) const {
    if (is_half(dtype_of(value))) return true;
    if (uses_[value] != 1 || depth == 0) return false;
    for (const Operation& reader : graph_.operations) {
      if ((kind_of(reader) == Kind::view || reader.op == "cast") && reader.inputs.at("x") == value)
        return ends_as_half(reader.results.front(), depth - 1);
    }
    const auto output = std::ranges::find(graph_.outputs, value, &OperatorGraph::Output::value);
    return output != graph_.outputs.end() && is_half(output->tensor.dtype);
  }

  const OperatorGraph& graph_;
  const std::vector<size_t>& uses_;
  const Operation& mixing_;  ///< The second product.
  AttentionPattern pattern_;
  std::set<const Operation*> inner_;  ///< Those after the first product that attention replaces.
  int inlined_ = 0;
  bool is_refused_ = false;
};

}  // namespace

std::optional<AttentionPattern> AttentionPattern::ending_at(const OperatorGraph& graph,
                                                            const std::vector<size_t>& uses,
                                                            size_t position) {
  return Matcher(graph, uses, position).match();
}

}  // namespace kernmill::compiler::graph
