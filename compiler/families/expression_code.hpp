#pragma once

#include <functional>
#include <string>

#include "core/expression.hpp"

namespace kernmill::compiler {

/// Code for an expression in float32, valid in CUDA and OpenCL after the prelude. `input` gives the code of
/// each name.
std::string expression_code(const Expression& expression,
                            const std::function<std::string(const std::string&)>& input);

/// About how many instructions one evaluation takes.
double instruction_count(const Expression& expression);

}  // namespace kernmill::compiler
