#pragma once

// The parts of a Config that the CUDA templates share.

#include <cstdint>

#include "compiler/families/config_struct.hpp"
#include "compiler/families/kernel_writer.hpp"
#include "compiler/families/pointwise.hpp"

namespace kernmill::compiler {

/// Gives `operand` its `Element`, a type of kernels/cuda/element.cuh, and `data(args)`.
void add_operand(KernelWriter& writer, ConfigStruct& operand, const Memory& memory, DType dtype);

/// Adds `Config::Result`, whose `epilogue(args, at, values)` and `store(args, at, values)` take the `vector`
/// results from the flat index `at`.
ConfigStruct& add_result(KernelWriter& writer, const Pointwise& epilogue, const Memory& memory,
                         int64_t vector);

/// Specialises the WgmmaInstruction of kernels/cuda/wgmma.cuh. Call it once for each shape in a kernel.
void define_wgmma(KernelWriter& writer, int64_t n, DType dtype);

}  // namespace kernmill::compiler
