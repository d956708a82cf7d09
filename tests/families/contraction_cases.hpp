#pragma once

// Products and convolutions of views, of mixed dtypes, in three dimensions and with ranged sizes.

#include <cstdint>
#include <vector>

#include "tests/families/kernel_cases.hpp"

namespace kernmill::compiler::test {

/// For any GPU.
inline std::vector<KernelCase> portable_contraction_cases() {
  const auto simt = [](int64_t splits) {
    return Config{{"family", "simt_gemm"}, {"tile_rows", 16},      {"tile_columns", 32},
                  {"tile_k", 8},           {"thread_results", 16}, {"split_k", splits}};
  };
  const Config gemv{{"family", "gemv"},  {"threads", 128}, {"lanes", 4},  {"team_rows", 2},
                    {"team_columns", 2}, {"unroll", 1},    {"split_k", 2}};
  return {
      {"quantised_weights",
       R"({"op": "dense", "inputs": {"x": {"shape": [5, 48], "dtype": "float8_e4m3"}, "w": {"shape": [9, 48], "dtype": "int8"}}})",
       simt(1)},
      {"packed_weights",
       R"({"op": "dense", "inputs": {"x": {"shape": [3, 176], "dtype": "float8_e4m3"}, "w": {"shape": [9, 176], "dtype": "int8"}}})",
       {{"family", "packed_gemv"},
        {"threads", 128},
        {"lanes", 8},
        {"team_rows", 2},
        {"team_columns", 2},
        {"bytes", 16},
        {"unroll", 1}}},
      {"overlapping_rows_and_a_mask",
       R"({"op": "matmul", "out": {"strides": [1, 8]},
           "inputs": {"a": {"shape": [7, 20], "strides": [4, 1], "alignment": 8}, "b": {"shape": [20, 6], "dtype": "bool"}}})",
       gemv},
      {"transposed_volume",
       R"({"op": "conv3d_transpose", "inputs": {"x": [1, 2, 2, 2, 2], "w": [2, 3, 3, 2, 3]}, "stride": [2, 1, 2], "padding": [1, 0, 1]})",
       simt(1)},
      {"ranged_product",
       R"({"op": "matmul", "inputs": {"a": ["M", "K"], "b": ["K", 8]}, "ranges": {"M": [9, 18], "K": [1, 20]}})",
       simt(2)},
      {"depthwise_of_bytes",
       R"({"op": "conv2d", "layout": "nhwc", "groups": 4, "padding": 1, "ranges": {"N": [1, 3]},
           "inputs": {"x": {"shape": ["N", 4, 5, 4], "dtype": "uint8"}, "w": [4, 3, 3, 1]}})",
       {{"family", "window"}, {"threads", 64}, {"vector", 4}, {"patch_h", 2}, {"patch_w", 1}}},
  };
}

/// For sm_80 and later.
inline std::vector<KernelCase> mma_contraction_cases() {
  const auto multistage = [](const char* family, int64_t splits) {
    return Config{{"family", family}, {"tile_m", 64}, {"tile_n", 64}, {"swapped", 0},
                  {"stages", 2},      {"cluster", 1}, {"wgmma", 0},   {"split_k", splits}};
  };
  const Config in_place = multistage("multistage_gemm", 1);
  const Config repacked = multistage("repacked_multistage_gemm", 1);
  return {
      {"misaligned_and_repeated",
       R"({"op": "matmul", "dtype": "float16", "out": {"dtype": "float32", "strides": [6000, 80, 1]},
           "inputs": {"a": {"shape": [2, 70, 136], "alignment": 4}, "b": {"shape": [2, 136, 72], "strides": [0, 88, 1]}}})",
       in_place},
      {"two_results",
       R"json({"op": "graph", "dtype": "bfloat16", "inputs": {"x": [70, 136], "w": [72, 136]},
           "nodes": [{"op": "dense", "inputs": {"x": "x", "w": "w"}}, {"op": "elementwise", "inputs": {"x": 0}, "expr": "gelu(x)"}],
           "outputs": {"before": 0, "after": {"value": 1, "dtype": "float8_e4m3"}}})json",
       in_place},
      {"widened_weights",
       R"({"op": "dense", "dtype": "bfloat16", "inputs": {"x": [70, 136], "w": {"shape": [72, 136], "dtype": "int8"}}})",
       repacked},
      {"two_float8_views",
       R"({"op": "matmul", "inputs": {"a": {"shape": [70, 131], "strides": [300, 2], "dtype": "float8_e4m3"},
           "b": {"shape": [131, 67], "dtype": "float8_e5m2"}}})",
       repacked},
      {"halves_beside_floats",
       R"({"op": "dense", "inputs": {"x": {"shape": [70, 132], "dtype": "float16"}, "w": [72, 132]}})",
       repacked},
      {"volume",
       R"({"op": "conv3d", "dtype": "float16", "layout": "ndhwc", "inputs": {"x": [2, 5, 6, 7, 16], "w": [40, 3, 3, 3, 16]}, "padding": 1})",
       in_place},
      {"data_gradient_of_a_volume",
       R"({"op": "conv3d_grad", "dtype": "float16", "inputs": {"x": [2, 24, 7, 6, 5], "w": [20, 24, 3, 2, 3]}, "stride": 2, "padding": 1, "outputs": ["dx"]})",
       repacked},
      {"filter_gradient_of_a_volume",
       R"({"op": "conv3d_grad", "dtype": "bfloat16", "layout": "ndhwc", "inputs": {"x": [2, 5, 6, 7, 16], "w": [40, 3, 3, 3, 16]}, "padding": 1, "outputs": ["dw"]})",
       multistage("multistage_gemm", 2)},
      {"ranged_copies",
       R"({"op": "matmul", "dtype": "float16", "inputs": {"a": [2, 70, "T"], "b": [2, "T", 67]}, "ranges": {"T": [65, 128]}})",
       multistage("repacked_multistage_gemm", 2)},
      {"ranged_narrow_gradient",
       R"({"op": "conv2d_grad", "dtype": "float16", "layout": "nhwc", "inputs": {"x": ["N", 11, 13, 24], "w": [24, 3, 3, 8]},
           "groups": 3, "padding": 1, "outputs": ["dw"], "ranges": {"N": [1, 4]}})",
       {{"family", "narrow_gradient"}, {"warps", 2}, {"patch_h", 6}, {"patch_w", 7}, {"splits", 3}}},
  };
}

inline std::vector<KernelCase> hopper_contraction_cases() {
  const Config in_place = tma_config("tma_gemm", 1, 0);
  return {
      {"parts_of_wider_matrices",
       R"({"op": "matmul", "dtype": "float16", "inputs": {"a": {"shape": [70, 131], "strides": [200, 1]}, "b": {"shape": [131, 67], "strides": [104, 1]}}})",
       tma_config("tma_gemm", 2, 0)},
      {"heads",
       R"({"op": "matmul", "dtype": "bfloat16", "transpose_b": true,
           "inputs": {"a": {"shape": [2, 3, 70, 40], "strides": [8400, 40, 120, 1]}, "b": {"shape": [2, 3, 90, 40], "strides": [32400, 40, 360, 1]}}})",
       in_place},
      {"slices",
       R"({"op": "graph", "math": "tf32", "inputs": {"x": [3, 90, 200], "w": [100, 132]}, "outputs": {"y": 3}, "nodes": [
           {"op": "slice", "inputs": {"x": "x"}, "axis": 1, "start": 7, "stop": 77},
           {"op": "slice", "inputs": {"x": 0}, "axis": 2, "start": 36, "stop": 168},
           {"op": "slice", "inputs": {"x": "w"}, "start": 5, "stop": 77},
           {"op": "dense", "inputs": {"x": 1, "w": 2}}]})",
       in_place},
      {"one_row_of_a_view",
       R"({"op": "matmul", "dtype": "float16", "inputs": {"a": {"shape": [3, 1, 131], "strides": [136, 136, 1]}, "b": [3, 131, 72]}})",
       in_place},
      {"ranged_cache",
       R"({"op": "matmul", "dtype": "float16", "ranges": {"T": [65, 128]},
           "inputs": {"a": {"shape": [3, 70, "T"], "strides": [8960, 128, 1]}, "b": {"shape": [3, "T", 64], "strides": [16384, 64, 1]}}})",
       in_place},
      {"ranged_rows_and_strides",
       R"({"op": "dense", "dtype": "float16", "inputs": {"x": ["M", "K"], "w": [520, "K"]},
           "ranges": {"M": [2049, 4096], "K": {"min": 72, "max": 128, "multiple_of": 8}}})",
       tma_config("tma_gemm", 1, 128)},
      {"ranged_images",
       R"({"op": "conv2d_grad", "dtype": "float16", "layout": "nhwc", "inputs": {"x": ["N", 12, 12, 64], "w": [72, 3, 3, 64]},
           "padding": 1, "outputs": ["dw"], "ranges": {"N": [1, 4]}})",
       tma_config("tma_gemm", 2, 0)},
      {"channels_last_by_their_strides",
       R"({"op": "conv2d", "dtype": "float16", "padding": 1, "out": {"strides": [6480, 1, 720, 72]},
           "inputs": {"x": {"shape": [2, 64, 9, 10], "strides": [5760, 1, 640, 64]}, "w": {"shape": [72, 64, 3, 3], "strides": [576, 1, 192, 64]}}})",
       in_place},
      {"slice_of_channels",
       R"({"op": "graph", "dtype": "float16", "inputs": {"x": [2, 9, 10, 136], "w": [72, 3, 3, 88]}, "outputs": {"y": 1}, "nodes": [
           {"op": "slice", "inputs": {"x": "x"}, "axis": 3, "start": 24, "stop": 112},
           {"op": "conv2d", "layout": "nhwc", "inputs": {"x": 0, "w": "w"}, "padding": 1}]})",
       in_place},
      {"groups_of_a_cropped_image",
       R"({"op": "conv2d", "math": "tf32", "layout": "nhwc", "groups": 2, "stride": 2, "padding": 1,
           "inputs": {"x": {"shape": [3, 9, 10, 64], "strides": [10000, 900, 72, 1]}, "w": [48, 3, 3, 32]}})",
       in_place},
      {"filter_gradient_of_a_cropped_image",
       R"({"op": "conv2d_grad", "dtype": "float16", "layout": "nhwc", "padding": 1, "outputs": ["dw"],
           "inputs": {"x": {"shape": [3, 9, 10, 64], "strides": [10000, 904, 72, 1]}, "w": [72, 3, 3, 64]}})",
       in_place},
      {"transposed_convolution_of_a_cropped_image",
       R"({"op": "conv2d_transpose", "dtype": "float16", "layout": "nhwc", "stride": 2, "padding": 1,
           "inputs": {"x": {"shape": [3, 9, 10, 64], "strides": [10000, 904, 72, 1]}, "w": [64, 3, 3, 64]}})",
       in_place},
      {"line_of_pixels",
       R"({"op": "conv1d", "dtype": "float16", "inputs": {"x": [2, 40, 150], "w": {"shape": [72, 40, 3], "dtype": "float8_e4m3"}}, "stride": 2, "padding": 1})",
       tma_config("repacked_tma_gemm", 1, 0)},
      {"volume_of_floats",
       R"({"op": "conv3d", "inputs": {"x": [2, 10, 5, 6, 7], "w": [40, 10, 3, 3, 3]}, "padding": 1})",
       {{"family", "warp_specialized_gemm"},
        {"tile_m", 64},
        {"tile_n", 64},
        {"swapped", 1},
        {"stages", 2},
        {"cluster", 1},
        {"producers", 2},
        {"split_k", 1}}},
  };
}

}  // namespace kernmill::compiler::test
