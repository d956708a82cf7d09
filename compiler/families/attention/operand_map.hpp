#pragma once

#include <cstdint>

#include "compiler/families/kernel_writer.hpp"
#include "compiler/region/attention.hpp"

namespace kernmill::compiler {

/// The length of an operand's vectors.
int64_t vector_size(const Attention& attention, Attention::Operand operand);

/// Whether TMA can read q, k, v or dy as it lies.
bool has_tensor_map(const Attention& attention, Attention::Operand operand);

/// Adds such an operand's map, with a box of so many rows, and the Config that the Panels of
/// kernels/attention/hopper/panels.cuh take: Q, K, V or DY.
void add_tensor_map(KernelWriter& writer, const Attention& attention, Attention::Operand operand,
                    int64_t rows);

}  // namespace kernmill::compiler
