#pragma once

// A plan is stored under a key that covers its workload alone. A file that a user's kernel took from the
// machine could change, or differ on the next machine, and the old binary would still be served. So a compile
// gets only the workload's `headers` and the compiler's own. This keeps the cache right; confinement is what
// keeps secrets.

#include "core/custom_kernel.hpp"

namespace kernmill::compiler {

/// The kernel, with each `#include` that may reach past its `headers` turned into an `#error` on the same
/// line, so that one in a branch that is left out does no harm. Throws Error(invalid_workload) for an option
/// that names such a path, and for headers that the back end could not tell apart.
CustomKernel self_contained(CustomKernel kernel, Backend backend);

}  // namespace kernmill::compiler
