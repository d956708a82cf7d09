#pragma once

// Products of 8-bit operands, with scales by block, and with groups of rows.

#include <cstdint>
#include <vector>

#include "tests/families/kernel_cases.hpp"

namespace kernmill::compiler::test {

/// For any GPU.
inline std::vector<KernelCase> portable_quantised_cases() {
  const Config simt{{"family", "simt_gemm"}, {"tile_rows", 16},      {"tile_columns", 32},
                    {"tile_k", 8},           {"thread_results", 16}, {"split_k", 2}};
  const Config gemv{{"family", "gemv"},  {"threads", 128}, {"lanes", 4},  {"team_rows", 2},
                    {"team_columns", 2}, {"unroll", 1},    {"split_k", 1}};
  return {
      {"integers",
       R"({"op": "matmul", "out": {"dtype": "int32"}, "inputs": {"a": {"shape": [5, 40], "dtype": "uint8"}, "b": {"shape": [40, 9], "dtype": "int8"}}})",
       simt},
      {"groups_of_transposed_rows",
       R"({"op": "grouped_matmul", "transpose_a": true, "inputs": {"a": [12, 20], "b": [3, 12, 8], "offsets": [3]}})",
       simt},
      {"groups_with_scales",
       R"({"op": "grouped_matmul", "transpose_b": true,
           "inputs": {"a": {"shape": [7, 136], "dtype": "float8_e4m3"}, "b": {"shape": [4, 3, 136], "dtype": "float8_e5m2"},
                      "offsets": [4], "a_scale": [7, 2], "b_scale": [4, 1, 2]}})",
       gemv},
  };
}

/// For sm_80 and later.
inline std::vector<KernelCase> mma_quantised_cases() {
  const auto multistage = [](const char* family, int64_t splits) {
    return Config{{"family", family}, {"tile_m", 64}, {"tile_n", 32}, {"swapped", 0},
                  {"stages", 3},      {"cluster", 1}, {"wgmma", 0},   {"split_k", splits}};
  };
  return {
      {"integers_of_both_signs",
       R"({"op": "matmul", "out": {"dtype": "int32"}, "inputs": {"a": {"shape": [70, 400], "dtype": "uint8"}, "b": {"shape": [400, 40], "dtype": "int8"}}})",
       multistage("repacked_multistage_gemm", 1)},
      {"groups_of_halves",
       R"({"op": "grouped_matmul", "dtype": "float16", "transpose_b": true, "inputs": {"a": [300, 200], "b": [9, 40, 200], "offsets": [9]}})",
       multistage("multistage_gemm", 2)},
  };
}

inline std::vector<KernelCase> hopper_quantised_cases() {
  const auto tile = [](int64_t m, int64_t n, int64_t swapped = 0, int64_t cluster = 1, int64_t splits = 1,
                       const char* family = "cooperative_gemm") {
    return Config{{"family", family},   {"tile_m", m},        {"tile_n", n},
                  {"swapped", swapped}, {"cluster", cluster}, {"copies", m == 256 ? 1 : 0},
                  {"split_k", splits}};
  };
  return {
      {"scales_by_row",
       R"({"op": "scaled_matmul", "transpose_b": true, "out": {"dtype": "bfloat16"},
           "inputs": {"a": {"shape": [300, 400], "dtype": "float8_e5m2"}, "b": {"shape": [200, 400], "dtype": "float8_e4m3"},
                      "a_scale": [300, 1], "b_scale": [200, 1]}})",
       tile(256, 128, 0, 2)},
      {"scales_by_block",
       R"({"op": "scaled_matmul", "transpose_b": true, "ranges": {"M": [9, 18]},
           "inputs": {"a": {"shape": ["M", 1040], "dtype": "float8_e4m3"}, "b": {"shape": [300, 1040], "dtype": "float8_e4m3"},
                      "a_scale": ["M", 9], "b_scale": [3, 9]}})",
       tile(128, 16, 1, 1, 2)},
      {"integers_across_k",
       R"({"op": "matmul", "out": {"dtype": "int32"}, "inputs": {"a": {"shape": [130, 403], "dtype": "uint8"}, "b": {"shape": [403, 100], "dtype": "int8"}}})",
       tile(64, 112, 0, 1, 1, "repacked_cooperative_gemm")},
      {"many_groups",
       R"({"op": "grouped_matmul", "dtype": "bfloat16", "inputs": {"a": [3000, 200], "b": [70, 200, 264], "offsets": [70]}})",
       tile(128, 256)},
      {"groups_with_scales_by_row",
       R"({"op": "grouped_matmul", "transpose_b": true, "out": {"dtype": "bfloat16"},
           "inputs": {"a": {"shape": [500, 400], "dtype": "float8_e4m3"}, "b": {"shape": [7, 100, 400], "dtype": "float8_e4m3"},
                      "offsets": [7], "a_scale": [500, 1], "b_scale": [7, 100, 1]}})",
       tile(128, 48)},
  };
}

}  // namespace kernmill::compiler::test
