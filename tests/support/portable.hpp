#pragma once

#include <string>
#include <string_view>

#include "core/source.hpp"

namespace kernmill {

/// A small kernel for CUDA and OpenCL alike, written with KERNEL, GLOBAL, ITEM, I64 and U64.
inline Source portable_source(const std::string& kernel, std::string_view text, int64_t block = 32) {
  constexpr std::string_view kPrelude = R"(
#ifdef __OPENCL_VERSION__
#define KERNEL __kernel
#define GLOBAL __global
#define I64 long
#define U64 ulong
#define ITEM ((int)get_global_id(0))
#else
#define KERNEL extern "C" __global__
#define GLOBAL
#define I64 long long
#define U64 unsigned long long
#define ITEM ((int)(blockIdx.x * blockDim.x + threadIdx.x))
#define atomic_add atomicAdd
#endif
#line 1
)";
  return {.kernel = kernel, .text = std::string(kPrelude) + std::string(text), .block = {block, 1, 1}};
}

}  // namespace kernmill
