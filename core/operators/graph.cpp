// The workload "graph": a list of operators, each of which reads the graph's inputs and earlier results.

#include <algorithm>

#include <fmt/format.h>

#include "core/limits.hpp"
#include "core/operators/reader.hpp"

namespace kernmill {

class GraphReader {
 public:
  GraphReader(const Field& workload, Draft& draft) : workload_(workload), draft_(draft) {}

  void read() {
    workload_.allow_only({"op", "version", "dtype", "math", "ranges", "inputs", "nodes", "outputs"});
    if (const auto version = workload_.find("version"); version && version->integer() != kVersion)
      version->must_be(fmt::format("{}, the only form of graph that this release reads", kVersion));
    draft_.canonical.update(
        {{"op", "graph"}, {"version", kVersion}, {"inputs", Json::object()}, {"nodes", Json::array()}});

    for (const Field& field : workload_.at("inputs").members(kMaxInputs)) read_graph_input(field);
    for (const Field& field : workload_.at("nodes").items(0, kMaxGraphNodes)) read_node(field);
    const std::vector<Field> outputs = workload_.at("outputs").members(kMaxGraphOutputs);
    if (outputs.empty()) workload_.at("outputs").fail("there must be at least one output");
    for (const Field& field : outputs) read_output(field);
  }

 private:
  static constexpr int64_t kVersion = 1;

  /// An input of the graph, or one result of a node.
  struct Source {
    Value value;
    std::string input;
    std::optional<size_t> node;
    std::string result;          ///< Empty for a node's first.
    std::optional<DType> dtype;  ///< What it is stored as by default, if something says so.
  };

  struct WireNode {
    Json canonical;  ///< Without its inputs.
    std::map<std::string, Source> inputs;
    std::vector<std::pair<std::string, Source>> results;
    std::optional<size_t> position;  ///< In the canonical list.
  };

  static void check_name(const Field& field, const std::string& name) {
    if (name.empty() || name.size() > kMaxGraphNameBytes)
      field.fail(fmt::format("a name must have 1 to {} bytes, not {}", kMaxGraphNameBytes, name.size()));
  }

  void define(const Field& field, const std::string& name, const Source& source) {
    check_name(field, name);
    if (!named_.emplace(name, source).second) field.fail(quote(name) + " already names an input or a node");
  }

  void read_graph_input(const Field& field) {
    const TensorView tensor = read_input(field, draft_.sizes(), draft_.dtype());
    define(field, field.name(),
           {.value = draft_.add_input(tensor), .input = field.name(), .dtype = tensor.dtype});
    draft_.canonical["inputs"][field.name()] = describe_input(tensor, DType::float32);
  }

  /// A name, a node's position, or either of them in a list with the name of one of the node's results.
  Source resolve(const Field& reference) const {
    if (reference.is_array()) {
      const std::vector<Field> parts = reference.items(2, 2);
      const Source first = parts[0].is_array() ? Source{} : resolve(parts[0]);
      if (!first.node) parts[0].must_be("a node's name or position");
      const auto& results = nodes_[*first.node].results;
      Names names;
      for (const auto& [name, source] : results) names.emplace_back(name);
      return results[parts[1].choice(names)].second;
    }
    if (reference.is_integer()) {
      const auto position = static_cast<size_t>(reference.integer(0));
      if (position >= nodes_.size()) reference.must_be("the position of an earlier node");
      return nodes_[position].results.front().second;
    }
    if (!reference.is_string()) reference.must_be("the name of an input or of an earlier node");
    if (const auto found = named_.find(reference.string()); found != named_.end()) return found->second;
    Names known;
    for (const auto& [name, source] : named_) known.emplace_back(name);
    reference.fail(unknown_name("input or earlier node", reference.string(), known));
  }

  void read_node(const Field& field) {
    const Operator& op = *find_operator(field.at("op"));
    WireNode node;
    OperatorReader reader(field, draft_, [&](const Field& reference) {
      return (node.inputs[reference.name()] = resolve(reference)).value;
    });
    try {
      op.read(reader);
    } catch (const Error& error) {
      throw Error(error.code(), error.what(), error.pointer().empty() ? field.pointer() : error.pointer());
    }
    node.canonical = reader.attributes_;
    node.canonical["op"] = op.name;
    const std::optional<DType> dtype = reader.out_dtype();
    if (dtype) node.canonical["dtype"] = to_string(*dtype);

    for (const auto& [name, value, own] : reader.results_) {
      if (value.rank() > kMaxRank)
        field.fail(fmt::format("{} would have {} axes; the limit is {}", name, value.rank(), kMaxRank));
      const bool is_first = node.results.empty();
      const bool converts = dtype && (is_first || !own);
      node.results.emplace_back(name, Source{.value = converts ? draft_.graph.cast(value, *dtype) : value,
                                             .node = nodes_.size(),
                                             .result = is_first ? "" : name,
                                             .dtype = converts ? dtype : own});
    }
    if (const auto name = field.find("name")) define(*name, name->string(), node.results.front().second);
    nodes_.push_back(std::move(node));
  }

  void read_output(const Field& field) {
    check_name(field, field.name());
    if (workload_.at("inputs").find(field.name()))
      field.fail(quote(field.name()) + " names an input; an output needs a name of its own");
    const Source source = resolve(field.is_object() ? field.at("value") : field);
    const bool takes_workloads = source.value.type() == ValueType::real && is_float(draft_.dtype());
    TensorView tensor = read_result(
        field.is_object() ? std::optional(field) : std::nullopt, draft_.sizes(), source.value.shape,
        source.dtype.value_or(takes_workloads ? draft_.dtype() : widest_dtype(source.value.type())),
        {"value"});
    tensor.name = field.name();
    Json described = describe(tensor, std::nullopt);
    described["value"] = canonical_reference(source);
    draft_.canonical["outputs"][field.name()] = std::move(described);
    draft_.add_output(std::move(tensor), source.value);
  }

  /// Lists a node when it is first needed, after those that it reads. So the canonical list has no dead nodes
  /// and no names, and its order follows from the outputs alone.
  Json canonical_reference(const Source& source) {
    if (!source.node) return source.input;
    WireNode& node = nodes_[*source.node];
    if (!node.position) {
      node.canonical["inputs"] = Json::object();
      for (const auto& [name, input] : node.inputs)
        node.canonical["inputs"][name] = canonical_reference(input);
      node.position = draft_.canonical["nodes"].size();
      draft_.canonical["nodes"].push_back(node.canonical);
    }
    return source.result.empty() ? Json(*node.position) : Json::array({*node.position, source.result});
  }

  const Field& workload_;
  Draft& draft_;
  std::map<std::string, Source, std::less<>> named_;
  std::vector<WireNode> nodes_;
};

void read_graph(const Field& workload, Draft& draft) { GraphReader(workload, draft).read(); }

}  // namespace kernmill
