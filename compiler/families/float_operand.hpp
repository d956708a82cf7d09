#pragma once

#include <string_view>

#include "compiler/families/kernel_writer.hpp"

namespace kernmill::compiler {

/// For an operand that a portable kernel reads as floats, whatever its dtype. Defines `name` as its address,
/// `name`_TYPE as what that points to, and `name`_LOAD(from, count, floats).
void define_float_operand(KernelWriter& writer, std::string_view name, const Memory& memory);

}  // namespace kernmill::compiler
