#include "compiler/worker/validate/reference/reference.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "compiler/worker/validate/coordinates.hpp"
#include "compiler/worker/validate/reference/program.hpp"

namespace kernmill::worker {
namespace {

/// How later nodes read a node.
struct Use {
  int sites = 0;
  bool is_walked = false;    ///< Line by line, for which a table is quicker.
  bool is_repeated = false;  ///< One site may ask for an element many times.
};

std::vector<Use> uses_in(const Structure& structure) {
  const Graph& graph = structure.graph();
  std::vector<Use> uses(graph.nodes().size());
  for (const Node* node : structure.live_nodes()) {
    const auto* map = std::get_if<primitive::Map>(&node->op);
    std::vector<size_t> sites = map != nullptr ? std::vector<size_t>() : node->operands;
    if (map != nullptr) {
      for (const Program::Load& load : Program(map->value).loads()) sites.push_back(load.source);
    }
    for (const size_t operand : sites) {
      Use& use = uses[operand];
      ++use.sites;
      use.is_walked = use.is_walked || map == nullptr;
      use.is_repeated =
          use.is_repeated || (map != nullptr ? product(node->value.shape).value() >
                                                   product(graph.node(operand).value.shape).value()
                                             : !std::holds_alternative<primitive::Reduce>(node->op));
    }
  }
  return uses;
}

/// Whether it takes less time to compute an element again than to look it up.
bool is_cheap(const Graph& graph, const Node& node) {
  const auto is_input = [&](size_t id) {
    return std::holds_alternative<primitive::Input>(graph.node(id).op);
  };
  return is_input(node.value.node) ||
         (std::holds_alternative<primitive::Map>(node.op) && std::ranges::all_of(node.operands, is_input));
}

}  // namespace

Reference::Reference(const Structure& structure, const Patterns& patterns, const Leeway& leeway)
    : structure_(structure),
      patterns_(patterns),
      is_for_a_user_(leeway.users_dtype.has_value()),
      nodes_(structure.graph().nodes().size()) {
  const Graph& graph = structure.graph();
  const std::vector<Use> uses = uses_in(structure);
  std::vector<bool> is_repetitive(nodes_.size());
  for (const Node* node : structure.live_nodes()) {
    const size_t id = node->value.node;
    const auto* input = std::get_if<primitive::Input>(&node->op);
    is_repetitive[id] = input != nullptr ? patterns.at(input->tensor.name).is_whole()
                                         : std::ranges::all_of(node->operands, [&](size_t operand) -> bool {
                                             return is_repetitive[operand];
                                           });
    const NodeContext context{structure, *node, patterns, leeway, nodes_, is_repetitive[id]};
    nodes_[id] = std::visit([&](const auto& op) { return make_evaluator(op, context); }, node->op);
    if (const PointwiseForm* form = structure.form_of(id); form != nullptr && uses[id].is_walked)
      nodes_[id]->set_table(Table::of(graph, *form, patterns));
    // Without this, the work could double with each node.
    if ((uses[id].sites > 1 || uses[id].is_repeated) && !is_cheap(graph, *node))
      nodes_[id]->remember_elements();
  }
}

bool Reference::gives_integers(const Graph::Output& output) const {
  // A user's kernel may round a real to an integer in either direction.
  return !is_float(output.tensor.dtype) &&
         (!is_for_a_user_ || nodes_[output.node]->type() != ValueType::real);
}

Interval Reference::element(const Graph::Output& output, int64_t index) const {
  const Evaluator& node = *nodes_[output.node];
  const Interval value = node.at(unravel(index, node.shape()));
  const bool stays_real = node.type() == ValueType::real && !gives_integers(output);
  return stays_real ? value : cast(value, node.type(), output.tensor.dtype);
}

double Reference::work(const Graph::Output& output, double elements, bool rows_are_known) const {
  return work(output, {elements, kAllAxes}, {.rows_are_known = rows_are_known});
}

double Reference::further_work(const Graph::Output& output, const Request& request) const {
  return work(output, request, {.follows_one = true});
}

double Reference::work(const Graph::Output& output, const Request& request, Demand demand) const {
  demand.requests.resize(nodes_.size());
  demand.ask(output.node, request);
  double total = 0;
  for (size_t id = output.node + 1; id-- > 0;) total += nodes_[id] ? nodes_[id]->work(demand) : 0;
  return total;
}

std::string Reference::describe_operands(const Graph::Output& output, int64_t index) const {
  const PointwiseForm* form = structure_.form_of(output.node);
  if (form == nullptr || form->is_move()) return {};
  const Shape point = unravel(index, nodes_[output.node]->shape());
  std::vector<Read> reads = form->reads;
  std::ranges::stable_sort(reads, {}, &Read::input);
  std::string text;
  for (const Read& read : reads) {
    const TensorView& input = tensor_of(structure_.graph(), read.input);
    text +=
        fmt::format("{} {} = {}", text.empty() ? " for" : ",", input.name,
                    patterns_.at(input.name).describe(read.offset + dot(point, read.strides), input.dtype));
  }
  return text;
}

}  // namespace kernmill::worker
