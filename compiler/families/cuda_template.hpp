#pragma once

// The parts of a Config that the CUDA templates share.

#include <cstdint>

#include "compiler/families/config_struct.hpp"
#include "compiler/families/kernel_writer.hpp"

namespace kernmill::compiler {

/// Whether the tensor cores multiply operands of these dtypes as they are.
bool tensor_cores_take(DType a, DType b);
/// The same for the instructions for 8-bit operands, which are both floats or both integers.
bool byte_tensor_cores_take(DType a, DType b);

/// Gives `operand` its `Element`, a type of kernels/cuda/element.cuh, and `data(args)`.
void add_operand(KernelWriter& writer, ConfigStruct& operand, const Memory& memory);

/// Adds `Config::Result`, with `vector` and what Epilogue::define() has defined for that width: Results,
/// epilogue(), store() and finish(). Their `values` are of the type `Sum`: float, or int64.
ConfigStruct& add_result(KernelWriter& writer, int64_t vector, ValueType sums = ValueType::real);

/// Specialises the WgmmaInstruction of kernels/cuda/wgmma.cuh. Call it once for each shape in a kernel.
void define_wgmma(KernelWriter& writer, int64_t n, DType a, DType b);
inline void define_wgmma(KernelWriter& writer, int64_t n, DType dtype) {
  define_wgmma(writer, n, dtype, dtype);
}

}  // namespace kernmill::compiler
