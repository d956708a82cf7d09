#pragma once

// Reading a user's kernel.

#include <memory>
#include <vector>

#include "core/parse/scope.hpp"
#include "core/workload.hpp"

namespace kernmill {

/// A user's kernel, with the buffers that a caller provides.
struct CustomDraft {
  CustomKernel kernel;
  std::vector<TensorDesc> inputs;
  std::vector<TensorDesc> outputs;
};

CustomDraft read_custom(const Field& workload, bool is_reference);

/// Sets the kernel's `args` and `locals`, and adds the buffers that a caller provides to the draft's inputs
/// and outputs.
void read_arguments(const Field& field, DType default_dtype, Scope& scope, CustomKernel& kernel,
                    CustomDraft& draft);
/// Whether an entry of `args` is a `__local` pointer.
bool is_local(const Field& argument);

/// Puts the params into the reference, and checks it against the kernel's inputs and outputs.
std::shared_ptr<const Workload> read_reference(const Field& field, const Scope& scope,
                                               const CustomKernel& kernel, const CustomDraft& draft);

}  // namespace kernmill
