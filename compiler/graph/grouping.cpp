// Operations are taken in an order in which each follows its operands, and one may join only the latest of
// the groups that it reads. So every group follows those that it reads, and no search for cycles is needed.

#include "compiler/graph/grouping.hpp"

#include <algorithm>
#include <numeric>

namespace kernmill::compiler::graph {
namespace {

/// A value that is broadcast is computed again for each repeat, if it takes no more operations than this.
constexpr size_t kMostRepeatedMembers = 4;
/// A smaller result is still in the cache when it is summed, and a batch norm then takes only one launch.
constexpr int64_t kLeastSummedBytes = int64_t{10} << 20;

/// Those that have more than one element, the slowest first.
std::vector<size_t> axes_in_memory(const TensorView& tensor) {
  std::vector<size_t> axes(tensor.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::erase_if(axes, [&](size_t axis) { return tensor.shape[axis].is(1); });
  std::ranges::stable_sort(axes, std::greater(), [&](size_t axis) { return tensor.strides[axis].high(); });
  return axes;
}

class Grouping {
 public:
  Grouping(const Model& model, RegionWorkloads& workloads)
      : model_(model),
        graph_(model.graph),
        workloads_(workloads),
        sources_(graph_.operations.size()),
        readers_(graph_.values.size()),
        cluster_of_(graph_.operations.size()) {
    for (size_t position = 0; position < graph_.operations.size(); ++position) {
      if (storage_of(position).recomputed) continue;
      sources_[position] = model.sources_of(graph_.operations[position]);
      for (const ValueId source : sources_[position]) readers_[source].push_back(position);
    }
  }

  std::vector<Group> run() {
    for (const size_t position : order()) {
      if (!storage_of(position).recomputed) place(position);
    }
    std::vector<Group> groups;
    for (const Cluster& cluster : clusters_) {
      if (!cluster.members.empty() && !is_assembled(cluster))
        groups.push_back(group_of(cluster, outputs_of(cluster, cluster.members), workloads_));
    }
    return groups;
  }

 private:
  const Storage& storage_of(size_t position) const {
    return model_.storage[graph_.operations[position].results.front()];
  }

  /// Such a cluster has no kernel. It stands between a concatenation's pieces and its readers.
  bool is_assembled(const Cluster& cluster) const { return storage_of(cluster.members.front()).is_assembled; }

  /// Unless it is that input's only reader, and so need wait for no other.
  std::optional<ValueId> input_updated_by(size_t position) const {
    const std::optional<size_t> output = storage_of(position).output;
    return output && !storage_of(position).in_place ? model_.input_updated_by(*output) : std::nullopt;
  }

  /// By how many reductions and heavy operations lie before each. So a product comes after the small values
  /// that its epilogue reads. Updates in place come last.
  std::vector<size_t> order() const {
    std::vector<size_t> depths(graph_.operations.size());
    for (size_t position = 0; position < depths.size(); ++position) {
      const Operation& operation = graph_.operations[position];
      for (const auto& [name, value] : operation.inputs) {
        if (const auto producer = graph_.values[value].producer)
          depths[position] = std::max(depths[position], depths[*producer]);
      }
      if (kind_of(operation) >= Kind::reduction) ++depths[position];
      if (input_updated_by(position)) depths[position] = SIZE_MAX;
    }
    std::vector<size_t> positions(depths.size());
    std::iota(positions.begin(), positions.end(), 0);
    std::ranges::stable_sort(positions, {}, [&](size_t position) { return depths[position]; });
    return positions;
  }

  Cluster alone(size_t position) const {
    const Operation& operation = graph_.operations[position];
    Cluster cluster{.members = {position},
                    .kind = std::max(kind_of(operation), Kind::pointwise),
                    .once = storage_of(position).constant};
    for (const ValueId result : operation.results) {
      if (is_needed(result, {}))
        cluster.points = std::max(cluster.points, elements_of(graph_.values[result]));
    }
    if (cluster.kind != Kind::reduction) return cluster;
    for (const auto& [name, value] : operation.inputs)
      cluster.points = std::max(cluster.points, elements_of(graph_.values[value]));
    return cluster;
  }

  /// Whether anything but these operations needs the value.
  bool is_needed(ValueId value, std::span<const size_t> members) const {
    const std::vector<size_t>& readers = readers_[value];
    return model_.storage[value].output || readers.size() > members.size() ||
           !std::ranges::includes(members, readers);
  }

  std::vector<ValueId> outputs_of(const Cluster& cluster, std::span<const size_t> members) const {
    std::vector<ValueId> outputs;
    for (const size_t member : cluster.members) {
      for (const ValueId result : graph_.operations[member].results) {
        if (is_needed(result, members)) outputs.push_back(result);
      }
    }
    return outputs;
  }

  bool fits(const Cluster& cluster) {
    return cluster.members.size() <= kMostMembers &&
           workloads_.of(cluster.members, outputs_of(cluster, cluster.members)).workload != nullptr;
  }

  /// The clusters that compute an operation's operands, ascending.
  std::vector<size_t> producers_of(size_t position) const {
    std::set<size_t> producers;
    for (const ValueId source : sources_[position]) {
      if (const auto producer = graph_.values[source].producer) producers.insert(cluster_of_[*producer]);
    }
    return {producers.begin(), producers.end()};
  }

  /// Its operands are stored anyway, and only reductions read it, as with the square in a norm.
  bool belongs_with_its_readers(size_t position) const {
    const ValueId result = graph_.operations[position].results.front();
    const auto reduces = [&](size_t reader) { return kind_of(graph_.operations[reader]) == Kind::reduction; };
    return !model_.storage[result].output && std::ranges::all_of(readers_[result], reduces) &&
           std::ranges::all_of(sources_[position], [&](ValueId source) {
             return !graph_.values[source].producer || is_needed(source, {&position, 1});
           });
  }

  bool has_attention(const Cluster& cluster) const {
    return graph_.operations[cluster.members.front()].op.starts_with("attention");
  }

  /// Attention's fast kernels have no registers to spare for a second form of a result.
  bool replaces_result(size_t target, const Cluster& own) const {
    const size_t position = own.members.front();
    return own.kind == Kind::pointwise && std::ranges::all_of(sources_[position], [&](ValueId source) {
             const OperatorGraph::Value& value = graph_.values[source];
             return !value.producer || cluster_of_[*value.producer] != target ||
                    (elements_of(value) == own.points && !is_needed(source, {&position, 1}));
           });
  }

  /// Whether it would make a grouped convolution write in another layout than it reads.
  bool changes_layout(const Cluster& cluster, size_t position) const {
    const auto convolution = std::ranges::find_if(
        cluster.members, [&](size_t member) { return is_grouped_convolution(graph_.operations[member]); });
    if (convolution == cluster.members.end()) return false;
    const TensorView before = model_.view_of(graph_.operations[*convolution].results.front());
    const TensorView after = model_.view_of(graph_.operations[position].results.front());
    return before.shape == after.shape && axes_in_memory(before) != axes_in_memory(after);
  }

  /// Of the reductions that read the value, directly or through so many operations of its size.
  void find_reductions(ValueId value, int depth, std::set<size_t>& found) const {
    for (const size_t reader : readers_[value]) {
      const Operation& operation = graph_.operations[reader];
      const ValueId result = operation.results.front();
      if (kind_of(operation) == Kind::reduction) found.insert(reader);
      if (kind_of(operation) <= Kind::pointwise && depth > 0 &&
          elements_of(graph_.values[result]) == elements_of(graph_.values[value]))
        find_reductions(result, depth - 1, found);
    }
  }

  /// Whether a product's epilogue should begin this reduction. If another goes through the same value, as in
  /// a norm's gradient, the two had better share that pass.
  bool pays_in_epilogue(size_t position) const {
    if (!model_.has_tensor_cores || sources_[position].size() != 1) return false;
    const ValueId summed = sources_[position].front();
    std::set<size_t> reductions;
    find_reductions(summed, 2, reductions);
    return reductions.size() == 1 && bytes_of(graph_.values[summed]) >= kLeastSummedBytes;
  }

  bool may_join(size_t target, const Cluster& own) const {
    const Cluster& cluster = clusters_[target];
    const size_t position = own.members.front();
    if (is_assembled(cluster) || cluster.once != own.once || own.kind == Kind::gathering) return false;
    // An input is overwritten only by a kernel that runs after all that read it.
    if (const auto input = input_updated_by(position)) {
      if (std::ranges::any_of(readers_[*input], [&](size_t reader) { return cluster_of_[reader] >= target; }))
        return false;
    }
    if (has_attention(cluster)) return replaces_result(target, own);
    if (own.points == cluster.points) {
      if (cluster.kind != Kind::heavy) return true;
      if (own.kind == Kind::reduction) return pays_in_epilogue(position);
      return own.kind == Kind::pointwise && !belongs_with_its_readers(position) &&
             !changes_layout(cluster, position);
    }
    // Then it must have an element for each result of a reduction.
    return cluster.kind >= Kind::reduction && own.kind == Kind::pointwise &&
           std::ranges::any_of(sources_[position], [&](ValueId source) {
             const OperatorGraph::Value& value = graph_.values[source];
             return value.producer && cluster_of_[*value.producer] == target &&
                    elements_of(value) == own.points;
           });
  }

  /// A cluster may move down to its only reader.
  bool may_absorb(const Cluster& into, const Cluster& other, size_t position) const {
    if (is_assembled(other) || other.kind == Kind::heavy || other.once != into.once) return false;
    if (!outputs_of(other, merged(into, other).members).empty()) return false;
    if (other.kind == Kind::reduction) return into.kind == Kind::reduction && into.points == other.points;
    const bool repeats = into.points > 2 * other.points || graph_.operations[position].op == "resize";
    return !repeats || (other.members.size() <= kMostRepeatedMembers && into.kind != Kind::gathering);
  }

  /// Makes `cluster` the one at `target`, if it fits, with as many of the candidates in it as fit too.
  bool settle(size_t target, Cluster cluster, std::span<const size_t> candidates, size_t position) {
    const bool is_new = target == clusters_.size();
    if (!is_new && !fits(cluster)) return false;
    for (const size_t candidate : candidates) {
      if (!may_absorb(cluster, clusters_[candidate], position)) continue;
      if (Cluster larger = merged(cluster, clusters_[candidate]); fits(larger)) {
        cluster = std::move(larger);
        clusters_[candidate].members.clear();
      }
    }
    for (const size_t member : cluster.members) cluster_of_[member] = target;
    (is_new ? clusters_.emplace_back() : clusters_[target]) = std::move(cluster);
    return true;
  }

  void place(size_t position) {
    const Cluster own = alone(position);
    const std::vector<size_t> producers =
        own.kind == Kind::heavy || is_assembled(own) ? std::vector<size_t>() : producers_of(position);
    // What moved down to an update might read the very input that it overwrites.
    const std::span<const size_t> candidates =
        input_updated_by(position) ? std::span<const size_t>() : producers;
    if (!producers.empty() && may_join(producers.back(), own)) {
      const std::span earlier = candidates.first(candidates.empty() ? 0 : candidates.size() - 1);
      if (settle(producers.back(), merged(clusters_[producers.back()], own), earlier, position)) return;
    }
    settle(clusters_.size(), own, candidates, position);
  }

  const Model& model_;
  const OperatorGraph& graph_;
  RegionWorkloads& workloads_;
  std::vector<std::vector<ValueId>> sources_;  ///< By operation.
  std::vector<std::vector<size_t>> readers_;   ///< By value, ascending.
  std::vector<size_t> cluster_of_;             ///< By operation, once it is placed.
  std::vector<Cluster> clusters_;
};

}  // namespace

Cluster merged(Cluster cluster, const Cluster& other) {
  cluster.members.insert(cluster.members.end(), other.members.begin(), other.members.end());
  std::ranges::sort(cluster.members);
  cluster.kind = std::max(cluster.kind, other.kind);
  cluster.points = std::max(cluster.points, other.points);
  return cluster;
}

Group group_of(Cluster cluster, std::vector<ValueId> writes, RegionWorkloads& workloads) {
  RegionWorkload region = workloads.of(cluster.members, writes);
  std::vector<ValueId> reads;
  for (const auto& [name, value] : region.values) {
    if (std::ranges::count(writes, value) == 0) reads.push_back(value);
  }
  return {std::move(cluster), std::move(region), std::move(reads), std::move(writes)};
}

std::vector<Group> group_operations(const Model& model, RegionWorkloads& workloads) {
  return Grouping(model, workloads).run();
}

}  // namespace kernmill::compiler::graph
