// Random graphs, views and ranges.

#include <numeric>

#include <nlohmann/json.hpp>

#include "tests/families/random_workloads.hpp"

namespace kernmill::compiler::test {
namespace {

Json node(std::string_view op, Json inputs, Json attributes = Json::object()) {
  attributes.update({{"op", op}, {"inputs", std::move(inputs)}});
  return attributes;
}

Json pointwise(std::string_view expr, Json inputs) {
  return node("elementwise", std::move(inputs), {{"expr", expr}});
}

Json only_x(Json value) { return Json::object({{"x", std::move(value)}}); }

Shape laid_out(int64_t count, int64_t channels, Shape pixels, bool channels_last) {
  pixels.insert(channels_last ? pixels.end() : pixels.begin(), channels);
  pixels.insert(pixels.begin(), count);
  return pixels;
}

std::string layout_name(const std::string& pixels, bool channels_last) {
  return channels_last ? "n" + pixels + "c" : "nc" + pixels;
}

/// Makes a scatter a graph that updates its `x`. Other workloads stay as they are.
void put_in_place(Json& json, bool wanted) {
  const std::string op = json["op"];
  if (!wanted || !op.starts_with("scatter")) return;
  const Json operands{{"x", "x"}, {"index", "index"}, {"src", "src"}};
  json["nodes"] = {node(op, operands, {{"axis", json["axis"]}, {"dtype", json.value("dtype", "float32")}})};
  json.update({{"op", "graph"}, {"outputs", only_x(0)}});
  json["inputs"]["index"] = {{"shape", json["inputs"]["index"]}, {"dtype", "int64"}};
  json.erase("axis");
}

}  // namespace

Workload RandomWorkloads::fused() {
  return valid([&](Json& json) {
    const int64_t rank = between(2, 3);
    const Shape whole = shape(rank, rank < 3 ? 128 : 16);
    const int64_t axis = between(0, rank - 1);
    const Json along{
        {"axes", axis}, {"keepdims", true}, {"reduction", one_of({"sum", "mean", "max", "min"})}};
    json["op"] = "graph";
    json["inputs"] = {
        {"a", whole}, {"b", broadcast_from(whole)}, {"keep", {{"shape", whole}, {"dtype", "bool"}}}};
    const Json masked = pointwise("where(keep, a * b, -2)", {{"a", "a"}, {"b", "b"}, {"keep", "keep"}});
    switch (between(0, 5)) {
      case 0:  // Independent reductions beside a pointwise result.
        json["nodes"] = {masked, node("reduce", only_x(0), along),
                         node("reduce", only_x("keep"), {{"axes", axis}}),
                         node("argmax", only_x("a"), {{"axis", axis}})};
        json["outputs"] = {{"y", 0}, {"total", 1}, {"count", 2}, {"best", 3}};
        break;
      case 1:  // One reduction needs another.
        json["nodes"] = {masked, node("reduce", only_x(0), along),
                         pointwise("abs(x - r)", {{"x", 0}, {"r", 1}}), node("reduce", only_x(2), along),
                         pointwise("x / (1 + r)", {{"x", 2}, {"r", 3}})};
        json["outputs"] = {{"y", 4}, {"spread", 3}};
        break;
      case 2:
        json["nodes"] = {masked, node("softmax", only_x(0), {{"axis", axis}, {"log", coin()}}),
                         pointwise("p * b", {{"p", 1}, {"b", "b"}})};
        json["outputs"] = {{"y", 2}, {"p", 1}};
        break;
      case 3:
        json["nodes"] = {pointwise("a + b", {{"a", "a"}, {"b", "b"}}),
                         node("layer_norm", only_x(0), {{"axis", axis}})};
        json["outputs"] = {{"sum", 0}, {"y", 1}, {"mean", {1, "mean"}}, {"variance", {1, "variance"}}};
        break;
      case 4:
        json["nodes"] = {masked, node("slice", only_x(0), {{"axis", axis}, {"step", one_of({-2, -1, 2, 3})}}),
                         node("reshape", only_x(1), {{"shape", {-1}}}), pointwise("x > 0", only_x(1))};
        json["outputs"] = {{"y", 2}, {"positive", 3}};
        break;
      default:  // A product with two results.
        json["inputs"]["w"] = Shape{extent(96), whole.back()};
        json["nodes"] = {node("dense", {{"x", "a"}, {"w", "w"}}), pointwise("relu(x)", only_x(0))};
        json["outputs"] = {{"before", 0},
                           {"after", {{"value", 1}, {"dtype", one_of({"float32", "bfloat16"})}}}};
    }
  });
}

Workload RandomWorkloads::pieces() {
  return valid([&](Json& json) {
    const int64_t rank = between(2, 3);
    Shape piece = shape(rank, rank < 3 ? 48 : 12);
    const int64_t axis = between(0, rank - 1);
    const int64_t unit = one_of({1, 3, 4, 8, 16});
    json["op"] = "graph";
    for (const char* name : {"a", "b"}) {
      piece[axis] = unit * between(1, 2);
      json["inputs"][name] = piece;
    }
    Json pads(rank, Shape{0, 0});
    pads[axis] = {unit * between(0, 1), unit * between(0, 1)};
    const Json order = coin() ? Json{"p", "q"} : Json{"q", "p", "q"};
    Json& nodes =
        json["nodes"] = {pointwise("-x * 2", only_x("a")),
                         node("concatenate", {{"p", 0}, {"q", "b"}}, {{"axis", axis}, {"order", order}}),
                         node("pad", only_x(1), {{"pads", pads}, {"value", between(0, 1)}}),
                         node("slice", only_x(2), {{"axis", axis}, {"start", unit * between(0, 1)}}),
                         pointwise("x + index(" + std::to_string(axis) + ")", only_x(3))};
    nodes.push_back(coin() ? node("reshape", only_x(4), {{"shape", {-1, unit}}})
                           : node("reduce", only_x(4),
                                  {{"axes", between(0, rank - 1)}, {"reduction", one_of({"sum", "max"})}}));
    json["outputs"] = {{"y", 5}};
    if (coin()) json["outputs"]["whole"] = 3;
  });
}

Workload RandomWorkloads::reshaped_rows() {
  return valid([&](Json& json) {
    const Shape leading = shape(between(2, 3), 5);
    const int64_t length = one_of({16, 17, 67, 259, 262});
    Shape whole = leading;
    whole.push_back(length);
    const int64_t rows = element_count(leading);
    json["op"] = "graph";
    json["inputs"] = {{"x", whole}, {"scale", {rows, 1}}};
    const Json flat = node("reshape", only_x("x"), {{"shape", {rows, length}}});
    const Json along{{"axes", 1}, {"keepdims", true}};
    const Json largest{{"axes", 1}, {"keepdims", true}, {"reduction", "max"}};
    switch (between(0, 3)) {
      case 0:  // A weight's gradient.
        json["inputs"]["b"] = Shape{rows, extent(40)};
        json["nodes"] = {flat, node("matmul", {{"a", 0}, {"b", "b"}}, {{"transpose_a", true}})};
        json["outputs"] = {{"y", 1}};
        break;
      case 1:  // Results of two shapes.
        json["nodes"] = {flat, pointwise("x * s + index(1)", {{"x", 0}, {"s", "scale"}}),
                         node("reshape", only_x(1), {{"shape", whole}})};
        json["outputs"] = {{"flat", 1}, {"y", 2}};
        break;
      case 2:
        json["nodes"] = {flat, node("reduce", only_x(0), largest),
                         pointwise("exp(x - m)", {{"x", 0}, {"m", 1}}), node("reduce", only_x(2), along),
                         pointwise("x / s", {{"x", 2}, {"s", 3}})};
        json["outputs"] = {{"largest", 1}, {"y", between(3, 4)}};
        break;
      default:
        json["inputs"]["target"] = {{"shape", {rows, 1}}, {"dtype", "int32"}};
        json["nodes"] = {flat,
                         pointwise("where(index(1) == mod(t, 300) - 9, s, 0.5) + 0 * x",
                                   {{"t", "target"}, {"s", "scale"}, {"x", 0}}),
                         node("reduce", only_x(1), along),
                         pointwise("h - x * s", {{"h", 1}, {"x", 0}, {"s", 2}})};
        if (coin()) json["nodes"][1]["expr"] = "where(mod(t, 300) - 9 == index(1), s, 0.5)";
        json["outputs"] = {{"y", 3}};
    }
  });
}

Workload RandomWorkloads::indexing() {
  return valid([&](Json& json) {
    const int64_t rank = between(1, 3);
    const Shape whole = shape(rank, rank < 3 ? 48 : 12);
    const int64_t axis = between(0, rank - 1);
    Shape other = whole;
    other[axis] = extent(200);
    const std::string op =
        one_of({"gather", "scatter", "scatter_add", "embedding", "embedding_grad", "cumsum", "cumsum",
                "argmin", "concatenate", "pad", "resize", "group_norm", "batch_norm"});
    json.update({{"op", op}, {"inputs", only_x(whole)}});
    Json& inputs = json["inputs"];
    if (op == "gather" || op.starts_with("scatter")) inputs["index"] = other;
    if (op.starts_with("scatter")) inputs["src"] = other;
    if (op.starts_with("embedding")) inputs = {{"w", whole}, {"index", shape(between(0, 2), 8)}};
    if (op == "cumsum") json.update({{"inputs", only_x(other)}, {"reverse", coin()}, {"exclusive", coin()}});
    if (op == "concatenate")
      json.update({{"inputs", {{"x", whole}, {"y", other}}}, {"order", {"y", "x", "y"}}});
    if (op == "group_norm") json["groups"] = one_of({1, 2, 4});
    if (op == "resize") json.update({{"size", other}, {"mode", one_of({"nearest", "linear"})}});
    if (op == "pad") {
      json["mode"] = one_of({"constant", "constant", "reflect", "replicate", "circular"});
      for (int64_t each = 0; each < rank; ++each)
        json["pads"].push_back(Shape{one_of({-1, 0, 1, 8}), one_of({0, 0, 3, 8})});
    }
    if (op != "resize" && op != "pad") json["axis"] = axis;
    put_in_place(json, coin());
  });
}

Workload RandomWorkloads::other_dimensions() {
  return valid([&](Json& json) {
    const bool is_line = between(0, 2) == 0;
    const bool last = coin();
    Shape kernel(is_line ? 1 : 3);
    Shape pixels(kernel.size());
    for (int64_t& taps : kernel) taps = one_of({1, 2, 3, 3});
    for (int64_t& size : pixels) size = between(1, is_line ? 60 : 7);
    const int64_t groups = one_of({1, 1, 2});
    const int64_t in = extent(32);
    const int64_t out = extent(32);
    json["layout"] = layout_name(is_line ? "w" : "dhw", last);
    json["inputs"]["x"] = laid_out(between(1, 3), groups * in, pixels, last);
    add_window(json, kernel);
    const std::string dimensions = is_line ? "1d" : "3d";
    const std::string gradient = coin() ? "_grad" : "";
    if (between(0, 2) == 0) {
      json.update(
          {{"op", "pool" + dimensions + gradient}, {"kernel", kernel}, {"mode", one_of({"max", "avg"})}});
      if (gradient.empty() && json["mode"] == "max") json["outputs"] = {"out", "indices"};
      return;
    }
    const bool transposed = coin();
    const auto [filters, depth] = transposed ? std::pair(in, out) : std::pair(out, in);
    json.update(
        {{"op", "conv" + dimensions + (transposed ? "_transpose" : "") + gradient}, {"groups", groups}});
    json["inputs"]["w"] = laid_out(groups * filters, depth, kernel, last);
  });
}

Workload RandomWorkloads::any() {
  using Self = RandomWorkloads;
  return (this->*one_of({&Self::convolution, &Self::product, &Self::product, &Self::map, &Self::reduction,
                         &Self::normalization, &Self::pooling, &Self::fused, &Self::indexing,
                         &Self::other_dimensions, &Self::pieces, &Self::reshaped_rows}))();
}

Json RandomWorkloads::described(const TensorDesc& tensor, bool is_result) {
  DType dtype = tensor.dtype;
  if (is_float(dtype) && between(0, 3) == 0) {
    dtype = one_of({DType::float32, DType::float16, DType::bfloat16, DType::float8_e4m3, DType::float8_e5m2,
                    DType::int8, DType::int32});
  }
  std::vector<size_t> order(tensor.shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (order.size() > 1 && coin())
    std::iter_swap(order.begin() + between(0, 1), order.begin() + between(0, std::ssize(order) - 1));
  Shape strides(order.size());
  int64_t stride = one_of({1, 1, 1, 1, 2});
  for (const size_t axis : order) {
    strides[axis] = !is_result && between(0, 9) == 0 ? between(0, 1) : stride;
    stride = (stride * tensor.shape[axis]) + one_of({0, 0, 0, 1, 8, 16});
  }
  return {{"shape", tensor.shape},
          {"dtype", to_string(dtype)},
          {"strides", strides},
          {"alignment", between(0, 5) == 0 ? size_of(dtype) : kFullAlignment}};
}

Workload RandomWorkloads::view() {
  return valid([&](Json& json) {
    const Workload dense = any();
    json = Json::parse(dense.text());
    for (const TensorDesc& input : dense.inputs()) json["inputs"][input.name] = described(input, false);
    for (const TensorDesc& output : dense.outputs())
      (dense.op_name() == "graph" ? json["outputs"] : json)[output.name].update(described(output, true));
  });
}

Workload RandomWorkloads::ranged() {
  return valid([&](Json& json) {
    const Workload fixed = any();
    json = Json::parse(fixed.text());
    const Shape& first = fixed.inputs().front().shape;
    const int64_t size = first.empty() ? 1 : first[between(0, std::ssize(first) - 1)];
    // A size of 1 may broadcast, so it makes a range that is refused.
    json["ranges"]["T"] = {{"min", size > 1 ? (size / 2) + 1 : 0},
                           {"max", 2 * size},
                           {"multiple_of", size % 8 == 0 && coin() ? 8 : 1}};
    for (Json& input : json["inputs"]) {
      for (Json& each : input.is_object() ? input["shape"] : input) {
        if (each == size) each = "T";
      }
    }
  });
}

}  // namespace kernmill::compiler::test
