#include "compiler/graph/recompute.hpp"

#include <algorithm>
#include <array>

namespace kernmill::compiler::graph {
namespace {

/// For one operand, each counted as often as it is read.
constexpr size_t kMostOperations = 24;
/// A value that is so much smaller than the one it leads to is cheap to store, as a row's mean is.
constexpr int64_t kSmallShare = 16;
constexpr std::array kSlowFunctions{"sin(", "cos(", "tan(", "exp(", "log(", "pow(", "erf(", "tanh("};

class Recomputation {
 public:
  Recomputation(Model& model, std::span<const Group> groups)
      : model_(model),
        graph_(model.graph),
        writer_(graph_.values.size()),
        readers_(graph_.values.size()),
        must_be_stored_(graph_.values.size()) {
    for (const Group& group : groups) {
      for (const ValueId value : group.writes) writer_[value] = &group;
      for (const ValueId value : group.reads) readers_[value].push_back(&group);
    }
    for (const Operation& operation : graph_.operations) {
      if (model.storage[operation.results.front()].recomputed || takes_computed_operands(operation)) continue;
      for (const ValueId source : model.sources_of(operation)) must_be_stored_[source] = true;
    }
  }

  bool run() {
    bool changed = false;
    for (const Operation& operation : graph_.operations) {
      const ValueId value = operation.results.front();
      if (writer_[value] == nullptr || !can_be_recomputed(value)) continue;
      Closure closure;
      gather(value, elements_of(graph_.values[value]), closure);
      if (closure.operations > kMostOperations || repeats_slow_function(value, closure) ||
          saving(value, closure) <= 0)
        continue;
      for (const ValueId inner : closure.computed) model_.storage[inner].recomputed = true;
      for (const ValueId leaf : closure.leaves) {
        for (const Group* reader : readers_[value]) {
          if (std::ranges::count(readers_[leaf], reader) == 0) readers_[leaf].push_back(reader);
        }
      }
      changed = true;
    }
    if (changed) bound_chains();
    return changed;
  }

 private:
  struct Closure {
    std::set<ValueId> computed;
    std::set<ValueId> leaves;  ///< What they read from memory.
    size_t operations = 0;
  };

  const Operation& producer_of(ValueId value) const {
    return graph_.operations[graph_.values[value].producer.value()];
  }

  bool takes_computed_operands(const Operation& operation) const {
    const Storage& result = model_.storage[operation.results.front()];
    const bool updates = result.output && model_.input_updated_by(*result.output);
    return kind_of(operation) != Kind::heavy && operation.op != "resize" && !updates && !result.is_assembled;
  }

  bool can_be_recomputed(ValueId value) const {
    const Storage& storage = model_.storage[value];
    return graph_.values[value].producer && kind_of(producer_of(value)) <= Kind::pointwise &&
           !storage.output && !storage.constant && !must_be_stored_[value];
  }

  void gather(ValueId value, int64_t elements, Closure& closure) const {
    closure.computed.insert(value);
    if (++closure.operations > kMostOperations) return;
    for (const auto& [name, input] : producer_of(value).inputs) {
      const bool is_inner = writer_[input] == nullptr && can_be_recomputed(input) &&
                            elements_of(graph_.values[input]) > elements / kSmallShare;
      if (model_.storage[input].recomputed || is_inner) {
        gather(input, elements, closure);
      } else {
        closure.leaves.insert(input);
      }
    }
  }

  /// As a table of sines would be computed again for each head that it turns.
  bool repeats_slow_function(ValueId value, const Closure& closure) const {
    const auto repeats = [&](const Group* reader) {
      return reader->points > 2 * elements_of(graph_.values[value]);
    };
    return std::ranges::any_of(readers_[value], repeats) &&
           std::ranges::any_of(closure.computed, [&](ValueId inner) {
             const std::string expr = producer_of(inner).attributes.value("expr", "");
             return std::ranges::any_of(
                 kSlowFunctions, [&](const char* name) { return expr.find(name) != std::string::npos; });
           });
  }

  /// In bytes of traffic.
  double saving(ValueId value, const Closure& closure) const {
    const auto bytes = [&](ValueId of) { return static_cast<double>(bytes_of(graph_.values[of])); };
    const std::vector<const Group*>& readers = readers_[value];
    const bool writer_goes = writer_[value]->writes.size() == 1 && writer_[value]->kind == Kind::pointwise;
    double saved = bytes(value) * static_cast<double>(1 + readers.size());
    for (const ValueId leaf : closure.leaves) {
      const bool is_stored =
          writer_[leaf] != nullptr || !graph_.values[leaf].producer || model_.storage[leaf].is_assembled;
      saved += is_stored ? (writer_goes ? bytes(leaf) : 0) : -bytes(leaf);
      for (const Group* reader : readers)
        saved -= std::ranges::count(reader->reads, leaf) == 0 ? bytes(leaf) : 0;
    }
    return saved;
  }

  /// What was recomputed before may now read longer chains. Any value can be stored again.
  void bound_chains() {
    std::vector<size_t> lengths(graph_.values.size());
    for (const Operation& operation : graph_.operations) {
      const ValueId value = operation.results.front();
      size_t length = 1;
      for (const auto& [name, input] : operation.inputs) length += lengths[input];
      bool& recomputed = model_.storage[value].recomputed;
      recomputed = recomputed && length <= kMostOperations;
      lengths[value] = recomputed ? length : 0;
    }
  }

  Model& model_;
  const OperatorGraph& graph_;
  std::vector<const Group*> writer_;  ///< By value, as are the next two.
  std::vector<std::vector<const Group*>> readers_;
  std::vector<bool> must_be_stored_;
};

}  // namespace

bool recompute_cheap_values(Model& model, std::span<const Group> groups) {
  return Recomputation(model, groups).run();
}

}  // namespace kernmill::compiler::graph
