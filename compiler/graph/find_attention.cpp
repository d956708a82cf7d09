#include "compiler/graph/find_attention.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <unordered_map>

#include "compiler/graph/attention_pattern.hpp"
#include "compiler/graph/simplify.hpp"
#include "compiler/space.hpp"
#include "core/error.hpp"
#include "core/parse/descriptor.hpp"

namespace kernmill::compiler::graph {
namespace {

using Inputs = std::map<std::string, ValueId>;

/// The cost model's time for an operation by itself, on dense tensors of the largest sizes.
class Estimator {
 public:
  Estimator(const DeviceInfo& device, const Constraints& constraints, bool allows_tf32)
      : device_(device), constraints_(constraints), allows_tf32_(allows_tf32) {}

  /// Infinite if it is no valid workload, as with a head that is too large.
  double time_us(const OperatorGraph& graph, const Operation& operation) {
    Json json{{"op", "graph"}, {"nodes", Json::array({operation.attributes})}};
    if (allows_tf32_) json["math"] = "tf32";
    for (const auto& [name, value] : operation.inputs) {
      Shape shape;
      for (const Size& size : graph.values[value].shape) shape.push_back(size.high());
      json["inputs"][name] = {{"shape", shape}, {"dtype", to_string(graph.values[value].dtype)}};
      json["nodes"][0]["inputs"][name] = name;
    }
    json["outputs"]["out"] = {{"value", 0},
                              {"dtype", to_string(graph.values[operation.results.front()].dtype)}};
    const auto [known, is_new] = times_.try_emplace(dump_json(json), HUGE_VAL);
    if (!is_new) return known->second;
    try {
      const Workload workload = Workload::parse(json);
      const std::unique_ptr<Space> space = space_for(workload, device_, constraints_);
      const std::vector<Config> proposals = space->proposals();
      if (!proposals.empty())
        known->second = std::get<Candidate>(space->lower(proposals.front())).estimate_us;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_workload) throw;
    }
    return known->second;
  }

 private:
  const DeviceInfo& device_;
  const Constraints& constraints_;
  bool allows_tf32_;
  std::unordered_map<std::string, double> times_;
};

/// Appends the operations of a pattern's attention. Nothing reads them until replace_products().
class Rewriter {
 public:
  Rewriter(OperatorGraph& graph, const AttentionPattern& pattern)
      : graph_(graph),
        pattern_(pattern),
        pairs_(pattern.pairs),
        mixing_(graph.operations[pattern.operations.back()]) {
    for (const AttentionPattern::Input& input : pattern.inputs) further_[input.name] = add_further(input);
    const ScoreRule& rule = pattern.rule;
    Json attributes{{"scale", rule.scale}};
    if (rule.score) attributes["score"] = rule.score->text();
    if (rule.visible) attributes["visible"] = rule.visible->text();
    Inputs inputs = further_;
    inputs.insert(
        {{"q", add_operand(pattern.q)}, {"k", add_operand(pattern.k)}, {"v", add_operand(pattern.v)}});
    attention_ = add_result("attention", std::move(attributes), std::move(inputs));
  }

  const Operation& attention() const { return graph_.operations[graph_.values[attention_].producer.value()]; }

  /// Where the graph would not fit an operator's fixed sizes.
  bool has_fixed_heads() const {
    return std::ranges::none_of(std::array{"q", "v"}, [&](const char* name) {
      return graph_.values[attention().inputs.at(name)].shape.back().is_ranged();
    });
  }

  void replace_products() {
    const std::optional<Syntax> masks =
        pattern_.guards_empty_rows ? std::nullopt : pattern_.rule.without_product();
    const ValueId result = masks ? add_result("elementwise", {{"expr", "where(maximum == -inf, nan, x)"}},
                                              {{"maximum", add_row_maxima(*masks)}, {"x", attention_}})
                                 : attention_;
    const Json shape = sizes_to_json(graph_.values[mixing_.results.front()].shape);
    graph_.operations[pattern_.operations.back()] = {.op = "reshape",
                                                     .attributes = {{"op", "reshape"}, {"shape", shape}},
                                                     .inputs = {{"x", result}},
                                                     .results = mixing_.results};
  }

 private:
  ValueId add(const std::string& op, Json attributes, Inputs inputs, Sizes shape, DType dtype) {
    const ValueId result = graph_.values.size();
    attributes["op"] = op;
    graph_.values.push_back({std::move(shape), dtype, graph_.operations.size()});
    graph_.operations.push_back({op, std::move(attributes), std::move(inputs), {result}});
    return result;
  }

  /// It is rounded as the second product was.
  ValueId add_result(const std::string& op, Json attributes, Inputs inputs) {
    const OperatorGraph::Value result = graph_.values[mixing_.results.front()];
    if (mixing_.attributes.contains("dtype")) attributes["dtype"] = mixing_.attributes.at("dtype");
    return add(op, std::move(attributes), std::move(inputs),
               {pairs_[0], pairs_[1], pairs_[2], result.shape.back()}, result.dtype);
  }

  ValueId add_view(const std::string& op, ValueId x, const Sizes& shape) {
    if (graph_.values[x].shape == shape) return x;
    return add(op, {{"shape", sizes_to_json(shape)}}, {{"x", x}}, shape, graph_.values[x].dtype);
  }

  ValueId add_operand(const AttentionPattern::Operand& operand) {
    const OperatorGraph::Value source = graph_.values[operand.value];
    Sizes shape{pairs_[0], pairs_[1].value() / operand.repeats.value(), source.shape.end()[-2],
                source.shape.back()};
    const ValueId heads = add_view("reshape", operand.value, shape);
    if (!operand.is_transposed) return heads;
    std::swap(shape[2], shape[3]);
    return add("transpose", {{"perm", {0, 1, 3, 2}}}, {{"x", heads}}, shape, source.dtype);
  }

  /// With four axes.
  ValueId add_further(const AttentionPattern::Input& input) {
    Sizes shape = graph_.values[input.value].shape;
    shape.insert(shape.begin(), std::max<size_t>(4, shape.size()) - shape.size(), 1);
    const Sizes matrix(shape.end() - 2, shape.end());
    if (product(stack_of(shape)) == 1) return add_view("reshape", input.value, {1, 1, matrix[0], matrix[1]});
    if (input.stack == stack_of(pairs_)) return add_view("reshape", input.value, shape);
    Sizes whole = input.stack;
    whole.insert(whole.end(), matrix.begin(), matrix.end());
    return add_view("reshape", add_view("broadcast", input.value, whole),
                    {pairs_[0], pairs_[1], matrix[0], matrix[1]});
  }

  /// A softmax of nothing but -inf is NaN, where attention gives zeros. Layers with one mask share these.
  ValueId add_row_maxima(const Syntax& masks) {
    Sizes shape(4, 1);
    const std::function<void(const Syntax&)> note_indices = [&](const Syntax& node) {
      if (node.op.code == Op::index) {
        const auto axis = static_cast<size_t>(node.operands[0].number);
        shape[axis] = pairs_[axis];
      }
      std::ranges::for_each(node.operands, note_indices);
    };
    note_indices(masks);
    Inputs inputs = further_;
    inputs["axes"] = add("fill", {{"shape", sizes_to_json(shape)}, {"value", 0}}, {}, shape, DType::int64);
    for (const auto& [name, value] : further_)
      shape = broadcast(shape, graph_.values[value].shape).value_or(shape);
    const ValueId scores = add("elementwise", {{"expr", masks.text()}, {"dtype", "float32"}},
                               std::move(inputs), shape, DType::float32);
    shape[3] = 1;
    return add("reduce", {{"reduction", "max"}, {"axes", {3}}, {"keepdims", true}}, {{"x", scores}}, shape,
               DType::float32);
  }

  OperatorGraph& graph_;
  const AttentionPattern& pattern_;
  const Sizes& pairs_;
  Operation mixing_;  ///< The second product.
  Inputs further_;
  ValueId attention_ = 0;
};

}  // namespace

void find_attention(OperatorGraph& graph, const DeviceInfo& device, const Constraints& constraints,
                    bool allows_tf32) {
  const std::vector<size_t> uses = count_uses(graph);
  std::vector<AttentionPattern> patterns;
  for (size_t position = 0; position < graph.operations.size(); ++position) {
    if (auto pattern = AttentionPattern::ending_at(graph, uses, position))
      patterns.push_back(*std::move(pattern));
  }
  if (patterns.empty()) return;

  Estimator estimator(device, constraints, allows_tf32);
  std::vector<double> times;
  for (const AttentionPattern& pattern : patterns) {
    double& time = times.emplace_back();
    for (const size_t position : pattern.operations)
      time += estimator.time_us(graph, graph.operations[position]);
  }
  for (size_t each = 0; each < patterns.size(); ++each) {
    Rewriter rewriter(graph, patterns[each]);
    const double time = estimator.time_us(graph, rewriter.attention());
    if (rewriter.has_fixed_heads() && std::isfinite(time) && time <= times[each]) rewriter.replace_products();
  }
  graph.order_by_need();
  simplify(graph);
}

}  // namespace kernmill::compiler::graph
