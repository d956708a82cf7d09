#include "tests/graph/random_graph.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include <nlohmann/json.hpp>

#include "core/operator_graph.hpp"
#include "core/parse/descriptor.hpp"

namespace kernmill::compiler::graph::test {
namespace {

constexpr int64_t kMostElements = 400;

/// Guesses nodes, and keeps those that the reader takes.
class Generator {
 public:
  explicit Generator(uint64_t seed) : engine_(seed) {}

  Workload run(int operators) {
    const Range range{2, 4};
    const bool has_range = chance(5);
    if (has_range) graph_["ranges"] = ranges_to_json({{"T", range}});
    Sizes shape{has_range ? Size::named("T", range) : 1 + below(3), one_of({2, 4}), 2 + below(3), 4};
    shape.resize(one_of({2, 3, 4, 4}));
    for (int64_t count = 1 + below(2); count > 0; --count)
      values_.push_back(input(shape, /*is_weight=*/false));
    for (int step = 0; step < operators; ++step) add_some_node();

    Json& outputs = graph_["outputs"] = {{"last", values_.back().reference}};
    for (int64_t count = below(4); count > 0; --count) add_output(outputs, any());
    for (const auto& [name, value] : side_outputs_.items()) outputs[name] = value;
    return Workload::parse(graph_);
  }

 private:
  struct Known {
    Json reference;
    Sizes shape;
  };

  int64_t below(int64_t count) {
    return static_cast<int64_t>(engine_() % static_cast<uint64_t>(std::max<int64_t>(count, 1)));
  }
  bool chance(int64_t one_in) { return below(one_in) == 0; }
  template <class T>
  T one_of(std::initializer_list<T> items) {
    return items.begin()[below(std::ssize(items))];
  }

  /// Mostly one of the latest.
  Known any() {
    return values_
        .end()[-1 - below(chance(4) ? std::ssize(values_) : std::min<int64_t>(2, std::ssize(values_)))];
  }

  Known like(const Sizes& shape) {
    std::vector<Known> fitting;
    std::ranges::copy_if(values_, std::back_inserter(fitting),
                         [&](const Known& other) { return broadcast(other.shape, shape) == shape; });
    return fitting.empty() || chance(4) ? input({shape.begin() + below(std::ssize(shape) + 1), shape.end()})
                                        : fitting[below(std::ssize(fitting))];
  }

  static Json column_major(const Sizes& shape) {
    Sizes strides = row_major_strides(Sizes(shape.rbegin(), shape.rend()));
    std::ranges::reverse(strides);
    return sizes_to_json(strides);
  }

  Known input(const Sizes& shape, bool is_weight = true, std::string_view dtype = "") {
    // Users may take the names of a plan's own buffers.
    const std::string name =
        one_of<std::string>({"x", "scratch", "part", "arena"}) + std::to_string(graph_["inputs"].size());
    Json& described = graph_["inputs"][name] = {{"shape", sizes_to_json(shape)}};
    described["dtype"] = dtype.empty() ? (chance(5) ? "float16" : "float32") : dtype;
    if (chance(6)) described["strides"] = column_major(shape);
    if (!chance(is_weight ? 4 : 2))
      described[is_weight ? "constant" : "donated"] = !is_weight || !product(shape).is_ranged();
    return {name, shape};
  }

  /// False if the node is refused, or too large.
  bool add(Json node, const std::map<std::string, Known>& inputs, const std::string& result = "") {
    for (const auto& [name, value] : inputs) node["inputs"][name] = value.reference;
    if (chance(12)) node["dtype"] = "float16";
    const size_t position = graph_["nodes"].size();
    const Json reference = result.empty() ? Json(position) : Json::array({position, result});
    graph_["nodes"].push_back(std::move(node));
    graph_["outputs"] = {{"y", reference}};
    try {
      const Workload workload = Workload::parse(graph_);
      const Sizes& shape = workload.operators()->outputs.front().tensor.shape;
      if (product(shape).high() <= kMostElements) return values_.push_back({reference, shape}), true;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_workload) throw;
    }
    graph_["nodes"].erase(position);
    return false;
  }

  void add_some_node() {
    const Known x = any();
    const int64_t kind = below(10);
    if (chance(16)) {
      add_like_steps(x);
    } else if (chance(16) && !x.shape.empty()) {
      add_cache(x);
    } else if (kind < 3 || x.shape.empty()) {
      add_pointwise(x);
    } else if (kind < 6) {
      add_movement(x);
    } else if (kind < 8) {
      add_reduction(x);
    } else {
      add_heavy(x);
    }
  }

  /// The same small step for several inputs, as an optimiser takes. Later nodes may read the old values too.
  void add_like_steps(const Known& x) {
    for (int64_t count = 2 + below(2); count > 0; --count) {
      const Known state = input(x.shape, /*is_weight=*/false, "float32");
      values_.push_back(state);
      if (!add({{"op", "elementwise"}, {"expr", "a * 0.5 + b"}}, {{"a", state}, {"b", x}})) return;
      const std::string name = state.reference;
      const bool updates = chance(2) && !graph_["inputs"][name].value("donated", false);
      side_outputs_[updates ? name : "next_" + name] = values_.back().reference;
    }
  }

  /// Scatters into an input that the result replaces, as a decoder does. Later nodes may read either.
  void add_cache(const Known& x) {
    const int64_t axis = below(std::ssize(x.shape));
    Sizes shape = x.shape;
    shape[axis] = 2 + below(4);
    const Known cache = input(shape, /*is_weight=*/false, "float32");
    if (chance(3)) values_.push_back(cache);
    if (!add({{"op", "elementwise"}, {"expr", "int64(a > 0.25) - 1"}}, {{"a", x}})) return;
    if (!add({{"op", one_of({"scatter", "scatter_add"})}, {"axis", axis}},
             {{"x", cache}, {"index", values_.back()}, {"src", x}}))
      return;
    const std::string name = cache.reference;
    if (!graph_["inputs"][name].value("donated", false)) side_outputs_[name] = values_.back().reference;
  }

  void add_pointwise(const Known& x) {
    const int64_t kind = below(10);
    if (kind == 0) {
      add({{"op", "cast"}, {"to", one_of({"float16", "float32", "int8", "bool"})}}, {{"x", x}});
    } else if (kind == 1 && add({{"op", "fill"}, {"shape", sizes_to_json(x.shape)}, {"value", 2}}, {})) {
      add({{"op", "elementwise"}, {"expr", x.shape.empty() ? "a + b" : "a * 0.5 + b + index(0)"}},
          {{"a", x}, {"b", values_.back()}});
    } else if (kind < 5) {
      add({{"op", "elementwise"}, {"expr", one_of({"tanh(a)", "a", "a * 0.5", "relu(a)", "a > 0.25"})}},
          {{"a", chance(5) ? like(x.shape) : x}});
    } else {
      add({{"op", "elementwise"}, {"expr", one_of({"a + b", "sin(a) * b", "where(a > b, a, 0.5)"})}},
          {{"a", x}, {"b", like(x.shape)}});
    }
  }

  void add_movement(const Known& x) {
    const int64_t axis = below(std::ssize(x.shape));
    Sizes shape = x.shape;
    switch (below(10)) {
      case 0:
      case 1: {
        std::vector<size_t> perm(shape.size());
        std::iota(perm.begin(), perm.end(), 0);
        std::swap(perm[axis], perm[below(std::ssize(perm))]);
        add({{"op", "transpose"}, {"perm", perm}}, {{"x", x}});
        break;
      }
      case 2:
        if (axis > 0) shape[axis - 1] = shape[axis - 1] * shape[axis];
        shape.erase(shape.begin() + axis);
        add({{"op", "reshape"}, {"shape", sizes_to_json(shape)}}, {{"x", x}});
        break;
      case 3: {
        const int64_t inner = shape[axis].multiple_of(2) ? 2 : 1;
        shape[axis] = shape[axis] / inner;
        shape.insert(shape.begin() + axis + 1, inner);
        add({{"op", "reshape"}, {"shape", sizes_to_json(shape)}}, {{"x", x}});
        break;
      }
      case 4:
        add({{"op", "slice"}, {"axis", axis}, {"start", below(2)}, {"step", one_of({1, 1, 2, -1})}},
            {{"x", x}});
        break;
      case 5:
        shape.insert(shape.begin(), 2);
        add({{"op", "broadcast"}, {"shape", sizes_to_json(shape)}}, {{"x", x}});
        break;
      case 7:
        if (shape.size() == 4 &&
            add({{"op", "reshape"}, {"shape", sizes_to_json({shape[0] * shape[1], shape[2], shape[3]})}},
                {{"x", x}}) &&
            add({{"op", "transpose"}, {"perm", one_of<Shape>({{0, 2, 1}, {1, 0, 2}})}},
                {{"x", values_.back()}})) {
          std::swap(shape[below(3)], shape[3]);
          add({{"op", "reshape"}, {"shape", sizes_to_json(shape)}}, {{"x", values_.back()}});
        }
        break;
      case 6:
        add({{"op", "embedding"}, {"axis", axis}}, {{"w", x}, {"index", input({2}, chance(2), "int64")}});
        break;
      default: add_concatenation(x, axis);
    }
  }

  void add_concatenation(const Known& x, int64_t axis) {
    std::map<std::string, Known> pieces;
    for (const char* name : {"a", "b"}) {
      if (!chance(4)) chance(2) ? add_heavy(x) : add_pointwise(x);
      pieces[name] = values_.back();
    }
    add({{"op", "concatenate"}, {"axis", axis}, {"order", {"b", "a"}}}, pieces);
  }

  void add_reduction(const Known& x) {
    const int64_t axis = chance(2) ? std::ssize(x.shape) - 1 : below(std::ssize(x.shape));
    switch (below(6)) {
      case 0: add({{"op", "softmax"}, {"axis", axis}}, {{"x", x}}); break;
      case 1:
        add({{"op", "layer_norm"}, {"axis", axis}}, {{"x", x}}, one_of({"", "", "mean", "variance"}));
        break;
      case 2: add({{"op", one_of({"argmax", "cumsum"})}, {"axis", axis}}, {{"x", x}}); break;
      default:
        add({{"op", "reduce"},
             {"axes", {axis}},
             {"keepdims", !chance(4)},
             {"reduction", one_of({"sum", "max", "mean"})}},
            {{"x", x}});
    }
  }

  void add_heavy(Known x) {
    if (x.shape.size() < 2) return;
    if (x.shape.size() != 4 || chance(4)) {
      const bool transposes = chance(2);
      const Size k = x.shape.back();
      add({{"op", "matmul"}, {"transpose_b", transposes}},
          {{"a", x}, {"b", transposes ? like(x.shape) : input({k, chance(2) ? k : 3})}});
      return;
    }
    if (chance(5)) {
      add({{"op", "pool2d"}, {"kernel", 2}, {"stride", 1}, {"mode", one_of({"max", "avg"})}}, {{"x", x}});
      return;
    }
    if (chance(4) &&
        add({{"op", "pad"}, {"pads", {{0, 0}, {0, 0}, {1, 0}, {0, below(2)}}}, {"value", below(2)}},
            {{"x", x}}))
      x = values_.back();
    const int64_t taps = one_of({1, 3});
    const int64_t channels = x.shape[1].high();
    const int64_t groups = x.shape[1].varies() || chance(2)
                               ? 1
                               : std::max<int64_t>(1, channels / (channels % 2 == 0 ? one_of({1, 2}) : 1));
    const Known w = input({x.shape[1], groups == 1 ? x.shape[1] : Size(channels / groups), taps, taps});
    if (!chance(4)) {
      add({{"op", "conv2d"}, {"padding", "same"}, {"groups", groups}}, {{"x", x}, {"w", w}});
    } else if (add({{"op", "conv2d_grad"}, {"padding", "same"}, {"groups", groups}},
                   {{"x", x}, {"w", w}, {"dy", like(x.shape)}})) {
      values_.insert(values_.end() - 1, {Json::array({values_.back().reference, "dw"}), w.shape});
    }
  }

  void add_output(Json& outputs, const Known& value) {
    for (const auto& [name, described] : graph_["inputs"].items()) {
      if (described["shape"] != sizes_to_json(value.shape) || described.value("constant", false) || chance(2))
        continue;
      outputs[name] = value.reference;
      return;
    }
    Json& described = outputs["y" + std::to_string(outputs.size())] = {{"value", value.reference}};
    if (chance(4)) described["strides"] = column_major(value.shape);
    if (chance(4)) described["dtype"] = "bfloat16";
  }

  std::mt19937_64 engine_;
  Json graph_{{"op", "graph"}, {"inputs", Json::object()}, {"nodes", Json::array()}};
  std::vector<Known> values_;
  Json side_outputs_ = Json::object();
};

}  // namespace

Workload random_graph(uint64_t seed, int operators) { return Generator(seed).run(operators); }

}  // namespace kernmill::compiler::graph::test
