#pragma once

#include "compiler/families/family.hpp"

namespace kernmill::compiler {

/// The family for a problem with independent reductions, which must outlive it.
std::unique_ptr<Family> reduce_family(const Problem& problem);

}  // namespace kernmill::compiler
