#pragma once

#include <span>
#include <string>
#include <string_view>

#include "compiler/families/kernel_writer.hpp"
#include "core/expression.hpp"

namespace kernmill::compiler {

/// The C type that holds a value. An integer has 32 bits where its bounds allow.
std::string_view type_code(const Expression& value);
/// That in which loader() and storer() pass the elements of a dtype.
std::string_view value_type_code(DType dtype);

/// Code for a constant, a cast or an operation, given the names of its operands. It is valid in CUDA and
/// OpenCL; the writer gets the files that it needs.
std::string operation_code(KernelWriter& writer, const Expression& node,
                           std::span<const std::string> operands);

/// About how many instructions this node takes, without its operands.
double instruction_count(const Expression& node);

}  // namespace kernmill::compiler
