#pragma once

#include <string>
#include <string_view>

namespace kernmill::runtime {

/// NVIDIA's OpenCL compiler ignores `#line`, and counts the lines of all that it was given as "<kernel>:12:".
/// This gives such places the names and numbers that the source's directives ask for.
std::string with_directed_lines(std::string_view log, std::string_view source);

/// What to say of a kernel that shares its name with another function, where compilers say something obscure.
std::string overloaded_kernel(std::string_view name);

}  // namespace kernmill::runtime
