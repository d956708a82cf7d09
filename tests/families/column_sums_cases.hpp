#pragma once

#include "tests/families/persistent_cases.hpp"

namespace kernmill::compiler::test {

/// It has 1,023 rows, so the last run is short, and a ragged last tile of columns.
inline constexpr const char* kStatisticsOfConvolution = R"json({"op": "graph", "dtype": "bfloat16",
    "inputs": {"x": [1, 31, 33, 64], "w": [136, 3, 3, 64]},
    "nodes": [{"op": "conv2d", "layout": "nhwc", "padding": 1, "inputs": {"x": "x", "w": "w"}, "dtype": "bfloat16"},
              {"op": "batch_norm", "axis": 3, "inputs": {"x": 0}},
              {"op": "elementwise", "inputs": {"v": [1, "variance"]}, "expr": "rsqrt(v + 0.001)", "dtype": "float32"}],
    "outputs": {"y": 0, "mean": {"value": [1, "mean"], "dtype": "float32"}, "scale": {"value": 2, "dtype": "float32"}}})json";

/// Its mean is far from zero, so that squares which were not centred would cancel.
inline constexpr const char* kStatisticsOfFloats = R"({"op": "graph",
    "inputs": {"x": [3, 8, 9, 7], "w": [40, 4, 1, 1]},
    "nodes": [{"op": "conv2d", "groups": 2, "inputs": {"x": "x", "w": "w"}, "epilogue": "out + 1000"},
              {"op": "batch_norm", "inputs": {"x": 0}}],
    "outputs": {"y": {"value": 0, "strides": [2520, 1, 280, 40]}, "variance": [1, "variance"]}})";

inline constexpr const char* kGradientOfBias =
    R"json({"op": "graph", "dtype": "float16", "ranges": {"M": [2049, 4096]},
    "inputs": {"dy": ["M", 72], "w": [72, 552], "x": ["M", 552]},
    "nodes": [{"op": "matmul", "inputs": {"a": "dy", "b": "w"}, "dtype": "float16"},
              {"op": "elementwise", "inputs": {"a": 0, "x": "x"}, "expr": "a * sigmoid(x)", "dtype": "float16"},
              {"op": "reduce", "inputs": {"x": 1}, "axes": [0], "dtype": "float32"}],
    "outputs": {"dx": 1, "db": {"value": 2, "dtype": "float32"}}})json";

/// No kernel for OpenCL leaves partial sums.
inline std::vector<KernelCase> portable_column_sums_cases() {
  const Config config{{"family", "simt_gemm"}, {"tile_rows", 16},      {"tile_columns", 32},
                      {"tile_k", 8},           {"thread_results", 16}, {"split_k", 1}};
  return {{"statistics_after_a_product",
           R"({"op": "graph", "inputs": {"x": [70, 24], "w": [40, 24]},
               "nodes": [{"op": "dense", "inputs": {"x": "x", "w": "w"}}, {"op": "batch_norm", "inputs": {"x": 0}}],
               "outputs": {"y": 0, "variance": [1, "variance"], "mean": [1, "mean"]}})",
           config}};
}

/// For sm_80 and later.
inline std::vector<KernelCase> mma_column_sums_cases() {
  const Config config{{"family", "multistage_gemm"},
                      {"tile_m", 64},
                      {"tile_n", 32},
                      {"swapped", 0},
                      {"stages", 2},
                      {"cluster", 1},
                      {"wgmma", 0},
                      {"split_k", 1}};
  return {{"statistics_of_groups", kStatisticsOfFloats, config}};
}

inline std::vector<KernelCase> hopper_column_sums_cases() {
  return {
      {"statistics_in_a_cluster", kStatisticsOfConvolution, tma_config("tma_gemm", 2, 0)},
      {"statistics_of_rounded_tiles", kStatisticsOfConvolution, persistent_config(128, 112, 0, 0, 0)},
      {"sums_by_epilogue_warps", kGradientOfBias, tma_config("tma_gemm", 1, 128)},
      {"sums_by_store_warps", kGradientOfBias, persistent_config(128, 64, 1, 2, 3)},
  };
}

}  // namespace kernmill::compiler::test
