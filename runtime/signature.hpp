#pragma once

// Drivers tell little of a loaded kernel's parameters, so their types are read from the binary itself.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/device.hpp"

namespace kernmill::runtime {

/// A cubin keeps no types. An empty kernel with the real one's type as its template argument puts them in
/// the symbol table. This text follows the source, and signature_instance() names the instance to compile.
inline constexpr std::string_view kSignatureTemplate =
    "\n\ntemplate <typename> __global__ void kernmill_signature() {}\n";
std::string signature_instance(const std::string& kernel);

/// Empty unless the cubin was compiled with such an instance.
std::optional<std::vector<Parameter>> cubin_parameters(std::string_view cubin);

/// The same for the OpenCL drivers that keep no types in a binary, such as Intel's: the source of an empty
/// kernel whose name spells them out.
std::string signature_kernel(const std::vector<Parameter>& parameters);
/// Empty unless such a kernel is among the names.
std::optional<std::vector<Parameter>> recorded_parameters(std::string_view kernel_names);

/// NVIDIA's OpenCL binaries are PTX, which tells sizes, floats from integers, and pointers from both.
/// Empty if `binary` is not PTX with that kernel.
std::optional<std::vector<Parameter>> ptx_parameters(std::string_view binary, const std::string& kernel);

}  // namespace kernmill::runtime
