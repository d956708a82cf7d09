#pragma once

// Layers with quantised weights or computed activations, as front ends spell them.

#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "tests/graph/models.hpp"

namespace kernmill::compiler::test {

struct LayerCase {
  enum class Activations { plain, gated, rms_norm, layer_norm };

  Json rows = 1;  ///< Or "T", a range.
  int64_t columns = 256;
  int64_t k = 256;
  std::string dtype = "bfloat16";
  Activations activations = Activations::plain;

  /// The dtype in which the weights lie. Empty for that of the activations.
  std::string stored = "uint8";
  /// An expression of the byte `b` for each field. Two are stacked. One has a whole byte, unless it uses
  /// `index(2)`, the position in the byte.
  std::vector<std::string> fields{"shift_right(b, 4)", "bit_and(b, 15)"};
  /// The nodes that follow, each an expression of the last one's `q`, the scale `s` and the zero point `z`.
  std::vector<std::string> steps{"q - 8", "q * s"};
  int64_t group = 64;
  std::string scale_dtype;  ///< Empty for that of the activations.
  std::string zero_dtype = "uint8";
  bool constant = false;
  bool has_epilogue = false;

  Workload workload() const {
    graph::test::Builder graph;
    if (rows.is_string()) graph.json["ranges"] = {{"T", {1, 4}}};
    graph::test::Builder::Inputs inputs{{"x", computed_activations(graph)}, {"w", weights(graph)}};
    Json attributes{{"dtype", dtype}};
    if (has_epilogue) {
      inputs["bias"] = tensor(graph, "bias", {columns}, dtype);
      inputs["skip"] = tensor(graph, "skip", {rows, columns}, dtype);
      attributes["epilogue"] = "relu(out) + skip";
    }
    return graph.finish({{"y", graph.node("dense", inputs, attributes)}});
  }

 private:
  static Json tensor(graph::test::Builder& graph, const char* name, const Json& shape,
                     const std::string& type, bool is_constant = false) {
    return graph.input(name, {{"shape", shape}, {"dtype", type}, {"constant", is_constant}});
  }

  Json computed_activations(graph::test::Builder& graph) const {
    Json x = tensor(graph, "x", {rows, k}, dtype);
    if (activations == Activations::plain) return x;
    if (activations == Activations::gated) {
      const Json up = tensor(graph, "up", {rows, k}, dtype);
      return graph.node("elementwise", {{"a", x}, {"b", up}}, {{"expr", "silu(a) * b"}, {"dtype", dtype}});
    }
    const Json scale = tensor(graph, "scale", {k}, dtype);
    return graph.node(activations == Activations::rms_norm ? "rms_norm" : "layer_norm",
                      {{"x", x}, {"scale", scale}}, {{"dtype", dtype}});
  }

  Json weights(graph::test::Builder& graph) const {
    if (stored.empty()) return tensor(graph, "w", {columns, k}, dtype, constant);
    const bool is_indexed = fields[0].find("index(2)") != std::string::npos;
    const int64_t bytes = is_indexed || fields.size() == 2 ? k / 2 : k;
    Json byte = graph.reshape(tensor(graph, "w", {columns, bytes}, stored, constant), {columns, bytes, 1});
    if (is_indexed) byte = graph.node("broadcast", {{"x", byte}}, {{"shape", {columns, bytes, 2}}});
    Json q = graph.map(fields[0], {{"b", byte}});
    if (fields.size() == 2)
      q = graph.node("concatenate", {{"a", q}, {"b", graph.map(fields[1], {{"b", byte}})}},
                     {{"axis", 2}, {"order", Json::array({"a", "b"})}});
    q = graph.reshape(q, {columns, k / group, group});

    for (const std::string& step : steps) {
      graph::test::Builder::Inputs inputs{{"q", q}};
      const Json shape{columns, k / group, 1};
      if (step.find('s') != std::string::npos)
        inputs["s"] = tensor(graph, "s", shape, scale_dtype.empty() ? dtype : scale_dtype, constant);
      if (step.find('z') != std::string::npos) inputs["z"] = tensor(graph, "z", shape, zero_dtype, constant);
      q = graph.node("elementwise", inputs, {{"expr", step}, {"dtype", dtype}});
    }
    return graph.reshape(q, {columns, k});
  }
};

}  // namespace kernmill::compiler::test
