#include "compiler/graph/legalize.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "compiler/graph/layouts.hpp"
#include "compiler/region/fusion.hpp"
#include "compiler/region/image_layout.hpp"

namespace kernmill::compiler::graph {
namespace {

/// Beyond this, the views of an operation's inputs may add up to more than a kernel takes.
constexpr size_t kFewInputs = 4;

class Legalizer {
 public:
  Legalizer(Model& model, RegionWorkloads& workloads)
      : model_(model), graph_(model.graph), workloads_(workloads), uses_(count_uses(model.graph)) {}

  void run() {
    const size_t count = graph_.operations.size();
    for (size_t position = 0; position < count; ++position) {
      const Operation& operation = graph_.operations[position];
      const Storage& storage = model_.storage[operation.results.front()];
      std::vector<ValueId> results = operation.results;
      std::erase_if(results, [&](ValueId result) { return uses_[result] == 0; });
      const bool is_simple =
          kind_of(operation) != Kind::heavy && results.size() == 1 && operation.inputs.size() <= kFewInputs;
      if (is_simple || storage.recomputed || storage.is_assembled) continue;

      if (results.size() > 1 && !fits(position, results, views_read_by(position))) {
        for (const ValueId result : std::span(results).subspan(1))
          make_kernel(split_off(position, result), {result});
        results.resize(1);
      }
      make_kernel(position, results);
    }
    graph_.order_by_need();
  }

 private:
  bool fits(size_t position, const std::vector<ValueId>& results, std::span<const ValueId> stored = {}) {
    return workloads_.of({&position, 1}, results, stored).workload != nullptr;
  }

  std::vector<ValueId> views_read_by(size_t position) const {
    std::vector<ValueId> views;
    for (const auto& [name, value] : graph_.operations[position].inputs) {
      if (model_.storage[value].recomputed && std::ranges::count(views, value) == 0) views.push_back(value);
    }
    return views;
  }

  /// Gives the position of a new operation that takes over this result.
  size_t split_off(size_t position, ValueId result) {
    Operation twin = graph_.operations[position];
    twin.results = {result};
    std::erase(graph_.operations[position].results, result);
    graph_.values[result].producer = graph_.operations.size();
    graph_.operations.push_back(std::move(twin));
    return graph_.operations.size() - 1;
  }

  void make_kernel(size_t position, const std::vector<ValueId>& results) {
    store_operands(position, results);
    if (results.size() == 1 && is_grouped_convolution(graph_.operations[position]))
      unify_layouts(position, results.front());
  }

  /// Unless all have their channels first, each tensor that does not have them last is copied.
  void unify_layouts(size_t position, ValueId result) {
    const RegionWorkload alone = workloads_.of({&position, 1}, {result});
    if (!alone.workload) return;
    const auto sliding = fuse(*alone.workload->graph_with(Variation::batch)).front().region.sliding;
    if (!sliding || sliding->window.size() != 2) return;
    const std::array images{&sliding->x, &sliding->w, &sliding->y};
    if (std::ranges::all_of(images,
                            [](const Image* image) { return is_dense(*image, Layout::channels_first); }))
      return;
    for (const Image* image : images) {
      if (is_dense(*image, Layout::channels_last)) continue;
      const auto stored = alone.values.find(image->memory.buffer);
      if (stored == alone.values.end()) {
        write_copy(position, result);
        continue;
      }
      for (const auto& [name, operand] : decltype(Operation::inputs)(graph_.operations[position].inputs)) {
        if (reads(operand, stored->second)) read_copy(position, operand);
      }
    }
  }

  bool reads(ValueId value, ValueId stored) const {
    if (!model_.storage[value].recomputed) return value == stored;
    const Operation& view = graph_.operations[graph_.values[value].producer.value()];
    return std::ranges::count(model_.sources_of(view), stored) > 0;
  }

  /// Only an output can have a layout that its convolution did not choose.
  void write_copy(size_t convolution, ValueId result) {
    const std::optional<size_t> output = model_.storage[result].output;
    if (!output) return;
    const ValueId copy = model_.add_copy(result, graph_.values[result].dtype);
    Storage channels_last{.strides =
                              image_strides(graph_.operations[convolution], graph_.values[result].shape)};
    model_.storage[copy] = std::exchange(model_.storage[result], std::move(channels_last));
    graph_.outputs[*output].value = copy;
  }

  void store_operands(size_t position, const std::vector<ValueId>& results) {
    std::vector<ValueId> views = views_read_by(position);
    if (views.empty() || fits(position, results)) return;
    const auto culprit =
        std::ranges::find_if(views, [&](const ValueId& view) { return fits(position, results, {&view, 1}); });
    if (culprit == views.end()) {
      for (const ValueId view : views) read_copy(position, view);
      return;
    }
    // A copy from before a transpose is faster, and both gradients of a dense layer share it.
    size_t reader = position;
    ValueId view = *culprit;
    while (!is_convolution(graph_.operations[position])) {
      const size_t producer = graph_.values[view].producer.value();
      const Operation& operation = graph_.operations[producer];
      if (operation.op != "transpose") break;
      const ValueId source = operation.inputs.at("x");
      if (!model_.storage[source].recomputed || !fits(position, results, {&source, 1})) break;
      reader = producer;
      view = source;
    }
    read_copy(reader, view);
  }

  void read_copy(size_t reader, ValueId view) {
    const auto [known, is_new] = copies_.try_emplace(view);
    if (is_new) known->second = copy_for(reader, view);
    for (auto& [name, value] : graph_.operations[reader].inputs) {
      if (value == view) value = known->second;
    }
  }

  ValueId copy_for(size_t reader, ValueId view) {
    const ValueId copy = model_.add_copy(view, graph_.values[view].dtype);
    Storage& storage = model_.storage[copy];
    storage.constant = model_.prepares && model_.storage[view].constant;
    if (const Operation& operation = graph_.operations[reader]; is_convolution(operation))
      storage.strides = image_strides(operation, graph_.values[copy].shape);
    return copy;
  }

  Model& model_;
  OperatorGraph& graph_;
  RegionWorkloads& workloads_;
  std::vector<size_t> uses_;
  std::map<ValueId, ValueId> copies_;
};

}  // namespace

void legalize(Model& model, RegionWorkloads& workloads) { Legalizer(model, workloads).run(); }

}  // namespace kernmill::compiler::graph
