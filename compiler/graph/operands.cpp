#include "compiler/graph/operands.hpp"

#include <algorithm>
#include <map>

namespace kernmill::compiler::graph {
namespace {

/// With more rows the weights may be written out, and then several products had better share that.
constexpr int64_t kFewRows = 64;
/// The most that a product computes itself. This only spares the attempt.
constexpr int64_t kFewActivations = 16384;

class Absorption {
 public:
  Absorption(const Model& model, std::vector<Group> groups, RegionWorkloads& workloads)
      : model_(model),
        graph_(model.graph),
        groups_(std::move(groups)),
        workloads_(workloads),
        readers_(graph_.values.size()) {
    for (size_t group = 0; group < groups_.size(); ++group) {
      for (const ValueId value : groups_[group].reads) readers_[value].insert(group);
    }
  }

  /// From the last to the first, so that what a group reads can follow it.
  std::vector<Group> run() && {
    for (size_t group = groups_.size(); group-- > 0;) {
      if (may_move(groups_[group])) try_to_move(group);
    }
    std::erase_if(groups_, [](const Group& group) { return group.members.empty(); });
    return std::move(groups_);
  }

 private:
  bool may_move(const Group& group) const {
    const auto is_plain = [&](ValueId value) {
      return !model_.storage[value].output && !model_.storage[value].whole;
    };
    // A later reader of an input that is updated in place might have to both follow and precede the update.
    const auto is_updated = [&](ValueId value) {
      return value < graph_.inputs.size() &&
             std::ranges::any_of(
                 graph_.outputs,
                 [&](const auto& output) { return output.tensor.name == graph_.inputs[value].tensor.name; });
    };
    return group.kind != Kind::heavy && std::ranges::all_of(group.writes, is_plain) &&
           (unpacks(group) || computes_few_activations(group)) &&
           std::ranges::none_of(group.reads, is_updated);
  }

  /// Whether it mostly reads integers, each of which gives a few values.
  bool unpacks(const Group& group) const {
    const auto largest = std::ranges::max_element(
        group.reads, {}, [&](ValueId value) { return elements_of(graph_.values[value]); });
    if (largest == group.reads.end() || group.kind == Kind::reduction) return false;
    const OperatorGraph::Value& source = graph_.values[*largest];
    constexpr int64_t kMostInWord = 16;
    return info_of(source.dtype).type == ValueType::integer &&
           group.points <= kMostInWord * elements_of(source);
  }

  bool computes_few_activations(const Group& group) const {
    return model_.has_tensor_cores && !group.once && group.points <= kFewActivations;
  }

  /// The rows of the group's matrix product, if it has one.
  std::optional<int64_t> rows_of(const Group& group) const {
    for (const size_t member : group.members) {
      const Operation& operation = graph_.operations[member];
      if (operation.op != "matmul" && operation.op != "dense") continue;
      const Sizes& shape = graph_.values[operation.results.front()].shape;
      return product({shape.begin(), shape.end() - 1}).high();
    }
    return std::nullopt;
  }

  /// Whether the product's operands, and not its epilogue, take all that the reader gets from the group.
  bool feeds_operands(const Group& group, const Group& reader) const {
    const auto is_written = [&](ValueId value) { return std::ranges::count(group.writes, value) > 0; };
    bool follows_product = false;
    for (const size_t member : reader.members) {
      const Operation& operation = graph_.operations[member];
      if (follows_product && std::ranges::any_of(model_.sources_of(operation), is_written)) return false;
      follows_product = follows_product || kind_of(operation) == Kind::heavy;
    }
    return true;
  }

  void try_to_move(size_t position) {
    const Group& group = groups_[position];
    std::set<size_t> readers;
    for (const ValueId value : group.writes) readers.insert(readers_[value].begin(), readers_[value].end());

    std::map<size_t, Group> joined;
    for (const size_t index : readers) {
      const Group& reader = groups_[index];
      const std::optional<int64_t> rows = rows_of(reader);
      if (!rows || reader.once || (readers.size() > 1 && *rows > kFewRows) || !feeds_operands(group, reader))
        return;
      Group larger = group_of(merged(reader, group), reader.writes, workloads_);
      if (!larger.region.workload) return;
      joined.emplace(index, std::move(larger));
    }
    if (joined.empty()) return;
    for (const ValueId value : group.reads) {
      readers_[value].erase(position);
      readers_[value].insert(readers.begin(), readers.end());
    }
    for (auto& [index, larger] : joined) groups_[index] = std::move(larger);
    groups_[position].members.clear();
  }

  const Model& model_;
  const OperatorGraph& graph_;
  std::vector<Group> groups_;
  RegionWorkloads& workloads_;
  std::vector<std::set<size_t>> readers_;  ///< The groups, by value.
};

}  // namespace

std::vector<Group> absorb_operands(const Model& model, std::vector<Group> groups,
                                   RegionWorkloads& workloads) {
  return Absorption(model, std::move(groups), workloads).run();
}

}  // namespace kernmill::compiler::graph
