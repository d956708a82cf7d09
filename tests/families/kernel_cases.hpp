#pragma once

#include <algorithm>
#include <ostream>
#include <vector>

#include "compiler/space.hpp"

namespace kernmill::compiler::test {

/// A small workload, with a configuration that takes one kernel file through most of its code.
struct KernelCase {
  const char* name;
  const char* workload;
  Config config;

  friend void PrintTo(const KernelCase& kernel, std::ostream* out) { *out << kernel.name; }
};

/// Those that run on any GPU, through CUDA or OpenCL.
inline std::vector<KernelCase> portable_cases() {
  return {
      {"map",
       R"({"op": "elementwise", "dtype": "bfloat16", "inputs": {"a": [7, 43], "b": [43]}, "expr": "min(b, 1) + gelu(a) * 2"})",
       {{"family", "map"}, {"threads", 64}, {"vector", 4}, {"unroll", 2}}},
      {"transpose",
       R"({"op": "transpose", "dtype": "float16", "inputs": {"x": [2, 21, 40]}, "perm": [0, 2, 1]})",
       {{"family", "transpose"}, {"threads", 64}, {"in_tile", 16}, {"out_tile", 16}}},
      {"reduce_rows",
       R"({"op": "reduce", "inputs": {"x": [3, 700]}, "axes": [1], "reduction": "mean"})",
       {{"family", "reduce"}, {"threads", 128}, {"lanes", 64}, {"unroll", 2}, {"splits", 2}}},
      {"reduce_columns",
       R"({"op": "reduce", "inputs": {"x": [37, 36]}, "axes": [0], "reduction": "max"})",
       {{"family", "reduce"}, {"threads", 64}, {"lanes", 8}, {"unroll", 2}, {"splits", 1}}},
      {"softmax",
       R"({"op": "softmax", "inputs": {"x": [3, 150]}})",
       {{"family", "rows"}, {"threads", 128}, {"lanes", 64}, {"held", 1}, {"trimmed", 1}, {"cluster", 1}}},
      {"layer_norm",
       R"({"op": "layer_norm", "inputs": {"x": [5, 77], "scale": [77], "bias": [77]}})",
       {{"family", "rows"}, {"threads", 64}, {"lanes", 8}, {"held", 0}, {"trimmed", 0}, {"cluster", 1}}},
      {"long_softmax",
       R"({"op": "softmax", "inputs": {"x": [3, 701]}, "log": true})",
       {{"family", "rows"}, {"threads", 64}, {"lanes", 8}, {"held", 0}, {"trimmed", 1}, {"cluster", 1}}},
      {"softmax_down_the_batch",
       R"({"op": "softmax", "inputs": {"x": [21, 10]}, "axis": 0})",
       {{"family", "rows"}, {"threads", 64}, {"lanes", 8}, {"held", 1}, {"trimmed", 0}, {"cluster", 1}}},
      {"pool",
       R"({"op": "pool2d", "inputs": {"x": [1, 2, 9, 10]}, "mode": "avg", "kernel": 3, "stride": 2, "padding": 1, "ceil_mode": true})",
       {{"family", "window"}, {"threads", 64}, {"vector", 1}, {"patch_h", 2}, {"patch_w", 2}}},
      {"depthwise",
       R"({"op": "conv2d_transpose", "layout": "nhwc", "inputs": {"x": [1, 4, 5, 4], "w": [4, 3, 3, 1]}, "groups": 4, "stride": 2})",
       {{"family", "window"}, {"threads", 64}, {"vector", 4}, {"patch_h", 2}, {"patch_w", 1}}},
      {"small_groups",
       R"({"op": "conv2d_grad", "dtype": "float16", "layout": "nhwc", "inputs": {"x": [1, 5, 5, 12], "w": [12, 3, 2, 4]}, "groups": 3, "padding": 1, "outputs": ["dx"]})",
       {{"family", "window"}, {"threads", 64}, {"vector", 4}, {"patch_h", 2}, {"patch_w", 1}}},
      {"small_groups_gradient",
       R"({"op": "conv2d_grad", "layout": "nhwc", "inputs": {"x": [2, 5, 5, 6], "w": [6, 2, 2, 2]}, "groups": 3, "outputs": ["dw"]})",
       {{"family", "window_gradient"},
        {"threads", 128},
        {"lanes", 8},
        {"vector", 2},
        {"patch_h", 1},
        {"patch_w", 2},
        {"splits", 1}}},
      {"depthwise_gradient",
       R"({"op": "conv2d_grad", "layout": "nhwc", "inputs": {"x": [3, 9, 7, 6], "w": [6, 3, 2, 1]}, "groups": 6, "stride": 2, "padding": 1, "outputs": ["dw"]})",
       {{"family", "window_gradient"},
        {"threads", 128},
        {"lanes", 8},
        {"vector", 2},
        {"patch_h", 2},
        {"patch_w", 1},
        {"splits", 2}}},
      {"gemv",
       R"({"op": "dense", "inputs": {"x": [3, 132], "w": [5, 132], "bias": [5]}})",
       {{"family", "gemv"},
        {"threads", 128},
        {"lanes", 16},
        {"team_rows", 2},
        {"team_columns", 2},
        {"unroll", 2},
        {"split_k", 2}}},
      {"simt_gemm",
       R"({"op": "conv2d_transpose", "inputs": {"x": [1, 6, 4, 5], "w": [6, 9, 3, 3]}, "stride": 2, "padding": 1})",
       {{"family", "simt_gemm"},
        {"tile_rows", 16},
        {"tile_columns", 32},
        {"tile_k", 8},
        {"thread_results", 16},
        {"split_k", 1}}},
  };
}

/// The three ways in which threads fill a stage, for a family that has them.
inline std::vector<KernelCase> gathering_cases(Config config) {
  config.merge(Config{{"tile_m", 64}, {"tile_n", 64}, {"swapped", 1}, {"stages", 2}, {"split_k", 1}});
  return {
      {"split_floats",
       R"({"op": "conv2d", "inputs": {"x": [2, 130, 9, 9], "w": [70, 130, 3, 3]}, "padding": 1})", config},
      {"copied", R"({"op": "matmul", "dtype": "bfloat16", "inputs": {"a": [70, 200], "b": [200, 72]}})",
       config},
      {"odd_halves", R"({"op": "matmul", "dtype": "float16", "inputs": {"a": [70, 131], "b": [131, 67]}})",
       config},
  };
}

/// For sm_80 and later.
inline std::vector<KernelCase> mma_cases() {
  Config config{{"family", "multistage_gemm"}, {"cluster", 1}, {"wgmma", 0}};
  std::vector<KernelCase> cases = gathering_cases(config);
  config = cases.front().config;
  config["family"] = "repacked_multistage_gemm";
  cases.push_back(
      {"padded_channels",
       R"({"op": "conv2d", "dtype": "float16", "inputs": {"x": [2, 3, 12, 12], "w": [40, 3, 5, 5]}, "padding": 2})",
       config});
  return cases;
}

/// Also for sm_80 and later. Most have ragged patches and a ragged slab.
inline std::vector<KernelCase> narrow_cases() {
  const Config forward{{"family", "narrow"}, {"warps", 2}, {"patch_h", 6}, {"patch_w", 7}};
  Config several_patches = forward;
  several_patches["patches"] = int64_t{3};
  const auto gradient = [&](int64_t splits) {
    Config config{{"family", "narrow_gradient"}, {"splits", splits}};
    config.insert(forward.begin(), forward.end());
    return config;
  };
  return {
      {"groups_of_8",
       R"({"op": "conv2d", "dtype": "float16", "layout": "nhwc", "inputs": {"x": [2, 11, 13, 24], "w": [24, 3, 3, 8], "bias": [24]}, "groups": 3, "padding": 1})",
       forward},
      {"several_patches_of_groups",
       R"({"op": "conv2d", "dtype": "float16", "layout": "nhwc", "inputs": {"x": [2, 11, 13, 24], "w": [24, 3, 3, 8], "bias": [24]}, "groups": 3, "padding": 1})",
       several_patches},
      {"several_patches_of_four_octets",
       R"({"op": "conv2d", "dtype": "float16", "layout": "nhwc", "inputs": {"x": [2, 11, 13, 32], "w": [64, 3, 3, 32]}, "padding": 1})",
       several_patches},
      {"several_patches_of_a_first_layer",
       R"({"op": "conv2d", "math": "tf32", "inputs": {"x": [2, 3, 22, 25], "w": [24, 3, 3, 3]}, "stride": 2, "padding": 1})",
       several_patches},
      {"transposed_groups_of_24",
       R"({"op": "conv2d_grad", "dtype": "bfloat16", "layout": "nhwc", "inputs": {"x": [2, 11, 13, 72], "w": [72, 3, 3, 24]}, "groups": 3, "stride": 2, "padding": 1, "outputs": ["dx"]})",
       forward},
      {"padded_groups",
       R"({"op": "conv2d_transpose", "dtype": "float16", "inputs": {"x": [2, 36, 9, 11], "w": [36, 12, 3, 2], "bias": [36]}, "groups": 3, "dilation": [1, 2]})",
       forward},
      {"float_groups_of_4",
       R"({"op": "conv2d", "math": "tf32", "layout": "nhwc", "inputs": {"x": [2, 11, 13, 12], "w": [12, 3, 3, 4]}, "groups": 3, "padding": 1})",
       forward},
      {"gradient_of_float_groups",
       R"({"op": "conv2d_grad", "math": "tf32", "inputs": {"x": [2, 36, 11, 13], "w": [36, 12, 3, 3]}, "groups": 3, "padding": 1, "outputs": ["dw"]})",
       gradient(2)},
      {"first_layer",
       R"({"op": "conv2d", "dtype": "float16", "layout": "nhwc", "inputs": {"x": [2, 22, 25, 3], "w": [24, 3, 3, 3]}, "stride": 2, "padding": 1})",
       forward},
      {"gradient_of_a_first_layer",
       R"({"op": "conv2d_grad", "dtype": "float16", "inputs": {"x": [2, 3, 11, 13], "w": [21, 3, 3, 3]}, "padding": 1, "outputs": ["dw"]})",
       gradient(2)},
      {"gradient_of_groups_of_8",
       R"({"op": "conv2d_grad", "dtype": "float16", "layout": "nhwc", "inputs": {"x": [2, 11, 13, 24], "w": [24, 3, 3, 8]}, "groups": 3, "padding": 1, "outputs": ["dw"]})",
       gradient(3)},
      {"gradient_of_groups_of_16",
       R"({"op": "conv2d_grad", "dtype": "bfloat16", "layout": "nhwc", "inputs": {"x": [1, 22, 14, 32], "w": [32, 3, 2, 16]}, "groups": 2, "stride": 2, "padding": [1, 0, 1, 0], "outputs": ["dw"]})",
       gradient(1)},
  };
}

inline Config tma_config(const char* family, int64_t cluster, int64_t epilogue_threads, int64_t tile_n = 64) {
  return Config{{"family", family},
                {"tile_m", 64},
                {"tile_n", tile_n},
                {"swapped", 0},
                {"stages", 3},
                {"cluster", cluster},
                {"epilogue_threads", epilogue_threads},
                {"split_k", 1}};
}

inline std::vector<KernelCase> hopper_cases() {
  std::vector<KernelCase> cases{
      {"tiled", R"({"op": "dense", "math": "tf32", "inputs": {"x": [70, 400], "w": [72, 400]}})",
       tma_config("tma_gemm", 2, 0)},
      {"image",
       R"({"op": "conv2d_grad", "dtype": "float16", "layout": "nhwc", "inputs": {"x": [4, 12, 12, 64], "w": [72, 3, 3, 64]}, "padding": 1, "outputs": ["dw"]})",
       tma_config("tma_gemm", 4, 0)},
      {"panel_of_32", R"({"op": "matmul", "dtype": "float16", "inputs": {"a": [70, 400], "b": [400, 56]}})",
       tma_config("tma_gemm", 2, 0, 32)},
      {"panel_of_16", R"({"op": "matmul", "dtype": "bfloat16", "inputs": {"a": [70, 400], "b": [400, 24]}})",
       tma_config("tma_gemm", 1, 0, 16)},
      {"panel_of_an_image",
       R"({"op": "conv2d_grad", "dtype": "float16", "layout": "nhwc", "inputs": {"x": [4, 12, 12, 64], "w": [72, 3, 3, 64]}, "padding": 1, "outputs": ["dw"]})",
       tma_config("tma_gemm", 1, 0, 32)},
      {"several_tiles_a_block",
       R"({"op": "dense", "dtype": "float16", "inputs": {"x": [4100, 136], "w": [520, 136], "bias": [520]}})",
       tma_config("tma_gemm", 1, 128)},
      {"short_steps_over_an_image",
       R"({"op": "conv2d", "dtype": "float16", "layout": "nhwc", "inputs": {"x": [3, 11, 12, 80], "w": [72, 3, 3, 80]}, "padding": 1})",
       tma_config("short_step_tma_gemm", 2, 0, 48)},
      {"short_steps_over_transposed_groups",
       R"({"op": "conv2d_transpose", "dtype": "bfloat16", "layout": "nhwc", "groups": 2, "inputs": {"x": [2, 9, 10, 64], "w": [64, 3, 3, 64]}, "stride": 2})",
       tma_config("short_step_tma_gemm", 1, 0)},
      {"floats_through_registers",
       R"({"op": "matmul", "math": "tf32", "transpose_a": true, "transpose_b": true, "inputs": {"a": [2, 200, 76], "b": [2, 52, 200]}})",
       tma_config("tma_gemm", 2, 0, 40)},
      {"floats_through_registers_in_short_steps",
       R"({"op": "matmul", "math": "tf32", "transpose_a": true, "transpose_b": true, "inputs": {"a": [4, 40, 500], "b": [4, 280, 40]}})",
       tma_config("short_step_tma_gemm", 1, 128)},
      {"repacked_image",
       R"({"op": "conv2d_transpose", "math": "tf32", "inputs": {"x": [2, 37, 6, 7], "w": [37, 70, 3, 3]}, "stride": 2})",
       tma_config("repacked_tma_gemm", 1, 0)},
      {"image_with_no_padding_in_reach",
       R"({"op": "conv2d_transpose", "dtype": "float16", "inputs": {"x": [1, 16, 6, 2], "w": [16, 64, 1, 2]}, "padding": [0, 1]})",
       tma_config("repacked_tma_gemm", 1, 0)},
      {"shared_row",
       R"({"op": "softmax", "inputs": {"x": [3, 2001]}})",
       {{"family", "rows"}, {"threads", 64}, {"lanes", 64}, {"held", 1}, {"trimmed", 1}, {"cluster", 4}}},
  };
  for (const Config& config :
       {Config{{"family", "multistage_gemm"}, {"cluster", 2}, {"wgmma", 1}},
        Config{{"family", "warp_specialized_gemm"}, {"cluster", 2}, {"producers", 2}}}) {
    std::ranges::move(gathering_cases(config), std::back_inserter(cases));
  }
  return cases;
}

}  // namespace kernmill::compiler::test
