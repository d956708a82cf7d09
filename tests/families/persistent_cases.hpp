#pragma once

#include "tests/families/kernel_cases.hpp"

namespace kernmill::compiler::test {

inline Config persistent_config(int64_t m, int64_t n, int64_t swapped, int64_t multicast, int64_t store_warps,
                                const char* family = "persistent_gemm") {
  return {{"family", family},          {"tile_m", m}, {"tile_n", n},
          {"swapped", swapped},        {"stages", 3}, {"multicast", multicast},
          {"store_warps", store_warps}};
}

/// With store warps, each has more tiles than a Hopper has units. All have ragged edges.
inline std::vector<KernelCase> persistent_cases() {
  return {
      {"stored_by_tma_with_an_odd_number_of_tile_rows",
       R"({"op": "dense", "dtype": "bfloat16", "inputs": {"x": [4120, 200], "w": [520, 200], "bias": [520]}, "epilogue": "relu(out) * 2"})",
       persistent_config(128, 64, 0, 2, 3)},
      {"two_results_and_a_residual",
       R"({"op": "graph", "dtype": "float16", "inputs": {"x": [2100, 72], "w": [1096, 72], "b": [1096], "skip": {"shape": [2100, 1096], "dtype": "float32"}},
           "nodes": [{"op": "dense", "inputs": {"x": "x", "w": "w", "bias": "b"}, "dtype": "float16"},
                     {"op": "elementwise", "inputs": {"a": 0, "b": "skip"}, "expr": "gelu(a) + b"}],
           "outputs": {"sum": 0, "y": {"value": 1, "dtype": "float32"}}})",
       persistent_config(128, 96, 1, 1, 7)},
      {"transposed_operands_in_three_panels",
       R"({"op": "matmul", "dtype": "float16", "transpose_a": true, "inputs": {"a": [3, 300, 200], "b": [3, 300, 392]}})",
       persistent_config(192, 192, 0, 2, 0)},
      {"odd_rows_and_traded_registers",
       R"({"op": "dense", "dtype": "bfloat16", "inputs": {"x": ["M", 64], "w": [2309, 64]}, "ranges": {"M": [1025, 2048]}})",
       persistent_config(256, 128, 0, 0, 7)},
      {"images_with_their_channels_first",
       R"({"op": "conv2d", "dtype": "float16", "inputs": {"x": [5, 72, 12, 14], "w": [136, 72, 1, 1]}})",
       persistent_config(128, 64, 0, 0, 0)},
      {"short_steps", R"({"op": "matmul", "dtype": "float16", "inputs": {"a": [300, 80], "b": [80, 200]}})",
       persistent_config(128, 128, 0, 2, 0, "short_step_persistent_gemm")},
      {"shared_image",
       R"({"op": "conv2d", "dtype": "float16", "layout": "nhwc", "inputs": {"x": [9, 31, 33, 64], "w": [136, 3, 3, 64], "bias": [136]}, "padding": 1})",
       persistent_config(128, 64, 0, 1, 3)},
  };
}

}  // namespace kernmill::compiler::test
