#pragma once

#include <algorithm>
#include <iterator>

#include "tests/families/kernel_cases.hpp"

namespace kernmill::compiler::test {

inline constexpr const char* kRotaryEmbedding = R"json(
    {"op": "graph", "dtype": "bfloat16", "inputs": {"x": [5, 3, 32], "cos": [5, 1, 32], "sin": [5, 1, 32]}, "outputs": {"y": 4}, "nodes": [
     {"op": "slice", "inputs": {"x": "x"}, "axis": 2, "stop": 16},
     {"op": "slice", "inputs": {"x": "x"}, "axis": 2, "start": 16},
     {"op": "elementwise", "inputs": {"a": 1}, "expr": "-a", "dtype": "bfloat16"},
     {"op": "concatenate", "inputs": {"p": 2, "q": 0}, "order": ["p", "q"], "axis": 2, "dtype": "bfloat16"},
     {"op": "elementwise", "inputs": {"x": "x", "turned": 3, "c": "cos", "s": "sin"}, "expr": "x * c + turned * s", "dtype": "bfloat16"}]})json";

inline constexpr const char* kCrossEntropy = R"json(
    {"op": "graph", "inputs": {"x": [3, 301]}, "outputs": {"largest": 0, "log_sum": 2}, "nodes": [
     {"op": "reduce", "inputs": {"x": "x"}, "reduction": "max", "axes": 1, "keepdims": true},
     {"op": "reduce", "inputs": {"x": "x", "m": 0}, "expr": "exp(x - m)", "axes": 1, "keepdims": true},
     {"op": "elementwise", "inputs": {"s": 1}, "expr": "log(s)"}]})json";

/// Some targets lie outside their rows.
inline constexpr const char* kCrossEntropyGradient = R"json(
    {"op": "graph", "inputs": {"p": [40, 67], "dy": [40, 1]}, "outputs": {"dx": 2}, "nodes": [
     {"op": "elementwise", "inputs": {"p": "p", "dy": "dy"}, "expr": "where(index(1) == 2 * index(0) - 5, dy, 0.25)"},
     {"op": "reduce", "inputs": {"x": 0}, "axes": 1, "keepdims": true},
     {"op": "elementwise", "inputs": {"hot": 0, "sum": 1, "p": "p"}, "expr": "hot - p * sum"}]})json";

inline Config map_config(int64_t vector, const char* family = "map") {
  return {{"family", family}, {"threads", 64}, {"vector", vector}, {"unroll", 2}};
}

inline Config reduce_config(int64_t splits, const char* family = "reduce") {
  return {{"family", family}, {"threads", 64}, {"lanes", 8}, {"unroll", 2}, {"splits", splits}};
}

inline Config rows_config(int64_t held, int64_t trimmed) {
  return {{"family", "rows"}, {"threads", 64},      {"lanes", 16},
          {"held", held},     {"trimmed", trimmed}, {"cluster", 1}};
}

inline Config columns_config(int64_t cluster) {
  return {{"family", "columns"}, {"threads", 128}, {"lanes", 32}, {"unroll", 2}, {"cluster", cluster}};
}

inline constexpr const char* kBatchNormOfChannelsLast =
    R"({"op": "batch_norm", "inputs": {"x": [3, 50, 24], "scale": [24]}, "axis": 2, "outputs": ["out", "mean", "variance"]})";

/// Concatenations, odd rows and losses, which have code of their own.
inline std::vector<KernelCase> language_model_cases() {
  return {
      {"rotary_embedding", kRotaryEmbedding, map_config(8, "piecewise_map")},
      {"padded_rows_of_pieces",
       R"({"op": "graph", "inputs": {"a": [3, 8], "b": [3, 12]}, "outputs": {"y": 1}, "nodes": [
           {"op": "concatenate", "inputs": {"p": "a", "q": "b"}, "order": ["p", "q"], "axis": 1},
           {"op": "pad", "inputs": {"x": 0}, "pads": [[0, 0], [4, 4]], "value": 2}]})",
       map_config(4, "piecewise_map")},
      {"column_sums_of_pieces",
       R"({"op": "graph", "inputs": {"a": [70, 4], "b": [70, 8]}, "outputs": {"y": 0, "sums": 1}, "nodes": [
           {"op": "concatenate", "inputs": {"p": "a", "q": "b"}, "order": ["p", "q"], "axis": 1},
           {"op": "reduce", "inputs": {"x": 0}, "axes": 0}]})",
       reduce_config(2, "piecewise_reduce")},
      {"odd_rows_with_shared_values",
       R"json({"op": "elementwise", "inputs": {"x": [7, 67], "row": [7, 1], "column": [67]}, "expr": "x * row + column + index(1)"})json",
       map_config(4)},
      {"cross_entropy", kCrossEntropy, rows_config(0, 1)},
      {"cross_entropy_gradient", kCrossEntropyGradient, map_config(4)},
  };
}

inline std::vector<KernelCase> scatter_cases() {
  const Config in_place{{"family", "scatter_in_place"}, {"threads", 64}};
  const auto scatter = [](int64_t ways, int64_t starts, int64_t lanes = 1) {
    return Config{
        {"family", "scatter"}, {"threads", 64}, {"lanes", lanes}, {"merge_ways", ways}, {"starts", starts}};
  };
  return {
      {"embedding_gradient", R"({"op": "embedding_grad", "inputs": {"w": [9, 8], "index": [5, 9]}})",
       scatter(4, 1)},
      {"scatter", R"({"op": "scatter", "inputs": {"x": [3, 7], "index": [3, 9], "src": [3, 9]}, "axis": 1})",
       scatter(1, 0)},
      {"scatter_add", R"({"op": "scatter_add", "inputs": {"x": [7, 3], "index": [21, 3], "src": [21, 3]}})",
       scatter(8, 0)},
      {"gradient_of_few_rows", R"({"op": "embedding_grad", "inputs": {"w": [2, 24], "index": [150]}})",
       scatter(8, 1, 4)},
      {"scatter_in_place",
       R"({"op": "graph", "dtype": "float16", "inputs": {"cache": [3, 40, 16], "at": {"shape": [1, 1], "dtype": "int64"}, "key": [3, 1, 16]},
           "nodes": [{"op": "broadcast", "inputs": {"x": "at"}, "shape": [3, 1, 16]},
                     {"op": "scatter", "inputs": {"x": "cache", "index": 0, "src": "key"}, "axis": 1, "dtype": "float16"}],
           "outputs": {"cache": 1}})",
       in_place},
      {"repeats_in_place",
       R"({"op": "graph", "inputs": {"x": {"shape": [5, 7, 3], "strides": [1, 15, 5]}, "index": {"shape": [5, 9, 3], "dtype": "int32"}, "src": [5, 9, 3]},
           "nodes": [{"op": "scatter", "inputs": {"x": "x", "index": "index", "src": "src"}, "axis": 1}], "outputs": {"x": 0}})",
       in_place},
      {"scatter_add_in_place",
       R"({"op": "graph", "inputs": {"x": [3, 7], "index": {"shape": [3, 9], "dtype": "int64"}, "src": [3, 9]},
           "nodes": [{"op": "scatter_add", "inputs": {"x": "x", "index": "index", "src": "src"}, "axis": 1}], "outputs": {"x": 0}})",
       in_place},
      {"sorted_in_place",
       R"({"op": "graph", "inputs": {"x": [7, 3], "index": {"shape": [21, 3], "dtype": "int64"}, "src": [21, 3]},
           "nodes": [{"op": "scatter_add", "inputs": {"x": "x", "index": "index", "src": "src"}}], "outputs": {"x": 0}})",
       scatter(8, 0)},
      {"unsorted_teams", R"({"op": "scatter", "inputs": {"x": [3, 5], "index": [70, 5], "src": [70, 5]}})",
       scatter(1, 0, 16)},
  };
}

/// Typed tensors, views and fused regions, for any GPU.
inline std::vector<KernelCase> region_cases() {
  const auto scan = [](int64_t splits) {
    return Config{{"family", "scan"}, {"threads", 64}, {"lanes", 8}, {"splits", splits}};
  };
  std::vector<KernelCase> cases{
      {"masked_view",
       R"json({"op": "elementwise", "expr": "where(keep, x * scale, 0)", "out": {"dtype": "bfloat16", "strides": [40, 1]},
           "inputs": {"x": {"shape": [9, 32], "dtype": "float16", "strides": [1, 9]}, "keep": {"shape": [32], "dtype": "bool"}, "scale": []}})json",
       map_config(8)},
      {"integers",
       R"json({"op": "elementwise", "dtype": "int64", "inputs": {"a": [50], "b": {"shape": [50], "dtype": "int8"}, "c": {"shape": [50], "dtype": "int16"}},
           "expr": "bit_xor(floor_div(a, b), mod(a, c)) + shift_left(b, c) * a - pow(b, 3) + philox(a, index(0))"})json",
       map_config(2)},
      {"large_terms_that_cancel",
       R"json({"op": "elementwise", "dtype": "int64", "inputs": {"n": [16]},
           "expr": "mod((min(max(n, 1125899906842624), 1125899906842627) - 1125899906842624) * 1048576, 7)"})json",
       map_config(2)},
      {"long_values",
       R"json({"op": "graph", "inputs": {"x": [30]}, "outputs": {"y": 0, "positive": 1}, "nodes": [
           {"op": "elementwise", "inputs": {"x": "x"}, "expr": "erfc(x) + asinh(x) * atan2(x, 2) - log1p(abs(x))"},
           {"op": "elementwise", "inputs": {"y": 0}, "expr": "y > 0"}]})json",
       map_config(4)},
      {"float8",
       R"json({"op": "elementwise", "inputs": {"a": {"shape": [64], "dtype": "float8_e5m2"}, "b": [64]}, "expr": "a * b", "out": {"dtype": "float8_e4m3"}})json",
       map_config(16)},
      {"embedding", R"({"op": "embedding", "inputs": {"w": [11, 16], "index": [3, 5]}})", map_config(4)},
      {"padded_concatenation",
       R"({"op": "graph", "inputs": {"a": [3, 8], "b": [3, 12]}, "outputs": {"y": 1}, "nodes": [
           {"op": "concatenate", "inputs": {"p": "a", "q": "b"}, "order": ["p", "q"], "axis": 1},
           {"op": "pad", "inputs": {"x": 0}, "pads": [[1, 0], [4, 4]], "value": 2}]})",
       map_config(4)},
      {"transposed_operand",
       R"({"op": "elementwise", "inputs": {"a": {"shape": [20, 24], "strides": [1, 20]}, "b": [20, 24]}, "expr": "a - b"})",
       {{"family", "transpose"}, {"threads", 64}, {"in_tile", 16}, {"out_tile", 16}}},
      {"column_sums_beside_a_result",
       R"json({"op": "graph", "inputs": {"dy": [70, 12], "y": [70, 12]}, "outputs": {"dx": 0, "dbias": 1, "active": 2}, "nodes": [
           {"op": "elementwise", "inputs": {"dy": "dy", "y": "y"}, "expr": "where(y > 0, dy, 0)"},
           {"op": "reduce", "inputs": {"x": 0}, "axes": 0},
           {"op": "reduce", "inputs": {"y": "y"}, "expr": "y > 0", "axes": 0}]})json",
       reduce_config(2)},
      {"argmax", R"({"op": "argmax", "inputs": {"x": [3, 300]}, "axis": 1})", reduce_config(3)},
      {"softmax_gradient",
       R"json({"op": "graph", "inputs": {"dy": [5, 67], "y": [5, 67]}, "outputs": {"dx": 1}, "nodes": [
           {"op": "reduce", "inputs": {"dy": "dy", "y": "y"}, "expr": "dy * y", "axes": 1, "keepdims": true},
           {"op": "elementwise", "inputs": {"dy": "dy", "y": "y", "s": 0}, "expr": "y * (dy - s)"}]})json",
       rows_config(1, 1)},
      {"argmin_of_int64",
       R"({"op": "argmin", "inputs": {"x": {"shape": [3, 70], "dtype": "int64"}}, "axis": 1})",
       rows_config(0, 0)},
      {"batch_norm",
       R"({"op": "batch_norm", "inputs": {"x": [3, 5, 4, 4], "scale": [5], "bias": [5]}, "outputs": ["out", "mean", "variance"]})",
       rows_config(0, 0)},
      {"group_norm", R"({"op": "group_norm", "inputs": {"x": [2, 6, 3, 4], "scale": [6]}, "groups": 3})",
       rows_config(1, 0)},
      {"cumsum", R"({"op": "cumsum", "inputs": {"x": [3, 200]}, "reverse": true})", scan(4)},
      {"cumsum_down_columns",
       R"({"op": "cumsum", "dtype": "int32", "inputs": {"x": [21, 10]}, "axis": 0, "exclusive": true})",
       scan(1)},
      {"batch_norm_in_passes",
       R"({"op": "batch_norm", "inputs": {"x": [3, 50, 8], "scale": [8]}, "axis": 2, "outputs": ["out", "mean", "variance"]})",
       reduce_config(3, "multipass")},
      {"batch_norm_in_one_launch", kBatchNormOfChannelsLast, columns_config(1)},
      {"softmax_down_columns", R"({"op": "softmax", "axis": 0, "inputs": {"x": [70, 6]}})",
       columns_config(1)},
      {"softmax_of_a_product",
       R"json({"op": "graph", "inputs": {"x": [8, "T"]}, "ranges": {"T": [1, 2]}, "outputs": {"y": 1}, "nodes": [
           {"op": "elementwise", "expr": "x * 0.3", "inputs": {"x": "x"}},
           {"op": "softmax", "log": true, "inputs": {"x": 0}}]})json",
       rows_config(1, 0)},
      {"softmax_in_passes", R"({"op": "softmax", "inputs": {"x": [2, 301]}})", reduce_config(1, "multipass")},
      {"ranged_softmax", R"({"op": "softmax", "inputs": {"x": [2, "T"]}, "ranges": {"T": [33, 64]}})",
       rows_config(1, 0)},
  };
  std::ranges::move(scatter_cases(), std::back_inserter(cases));
  std::ranges::move(language_model_cases(), std::back_inserter(cases));
  return cases;
}

}  // namespace kernmill::compiler::test
