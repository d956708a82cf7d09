#pragma once

// The parts of reading a user's kernel that have files of their own.

#include <memory>

#include "core/parse/draft.hpp"
#include "core/parse/scope.hpp"

namespace kernmill {

/// Sets the kernel's `args` and `locals`, and adds the buffers that a caller provides to the draft's inputs
/// and outputs.
void read_arguments(const Field& field, DType default_dtype, Scope& scope, CustomKernel& kernel,
                    Draft& draft);
/// Whether an entry of `args` is a `__local` pointer.
bool is_local(const Field& argument);

/// Puts the params into the reference, and checks it against the kernel's inputs and outputs.
std::shared_ptr<const Workload> read_reference(const Field& field, const Scope& scope,
                                               const CustomKernel& kernel, const Draft& draft);

}  // namespace kernmill
