#pragma once

#include <vector>

#include "tests/families/kernel_cases.hpp"

namespace kernmill::compiler::test {

/// Those that run on any GPU. Each has several tiles along both sides, of which the last are not full.
inline std::vector<KernelCase> portable_attention_cases() {
  return {
      {"paged_attention",
       R"x({"op": "attention", "dtype": "float16", "causal": "bottom_right", "outputs": ["out", "lse"],
            "inputs": {"q": [2, 2, 3, 8], "k": {"shape": [5, 1, 7, 8], "strides": [64, 8, 8, 1]}, "v": [5, 1, 7, 12],
                       "page_table": [2, 3], "key_lengths": [2], "mask": [2, 1, 1, 21]}})x",
       {{"family", "simt_attention"},
        {"held", 4},
        {"streamed", 8},
        {"threads", 16},
        {"lanes", 2},
        {"splits", 2}}},
      {"attention_gradient",
       R"x({"op": "attention_grad", "causal": true, "score": "5 * tanh(score / 5)",
            "inputs": {"q": [1, 2, 5, 4], "k": [1, 1, 10, 4], "v": [1, 1, 10, 6], "key_lengths": [1]}})x",
       {{"family", "simt_attention_gradient"}, {"held", 8}, {"streamed", 8}, {"threads", 16}, {"lanes", 2}}},
  };
}

/// For sm_80 and later. The largest heads must fit the least shared memory.
inline std::vector<KernelCase> mma_attention_cases() {
  const auto forward = [](int row_warps, int key_warps, int warp_keys, int splits) {
    return Config{{"family", "mma_attention"},
                  {"row_warps", row_warps},
                  {"strips", 1},
                  {"key_warps", key_warps},
                  {"warp_keys", warp_keys},
                  {"stages", 2},
                  {"cluster", 1},
                  {"splits", splits}};
  };
  return {
      {"paged_decoding",
       R"x({"op": "attention", "dtype": "bfloat16", "causal": "bottom_right", "outputs": ["out", "lse"],
            "inputs": {"q": [2, 4, 3, 40], "k": [50, 2, 16, 40], "v": [50, 2, 16, 20],
                       "page_table": [2, 21], "key_lengths": [2], "mask": [2, 1, 1, 336]}})x",
       forward(1, 4, 16, 2)},
      {"largest_heads",
       R"x({"op": "attention", "dtype": "float16", "causal": true,
            "inputs": {"q": [1, 1, 70, 256], "k": [1, 1, 70, 256], "v": [1, 1, 70, 256]}})x",
       forward(4, 1, 16, 1)},
      {"mma_attention_gradient",
       R"x({"op": "attention_grad", "dtype": "float16", "causal": true, "score": "5 * tanh(score / 5)",
            "inputs": {"q": [1, 2, 35, 24], "k": [1, 1, 50, 24], "v": [1, 1, 50, 16], "key_lengths": [1]}})x",
       {{"family", "mma_attention_gradient"},
        {"warps", 2},
        {"row_strips", 1},
        {"keys", 16},
        {"key_strips", 1},
        {"rows", 16}}},
  };
}

}  // namespace kernmill::compiler::test
