#pragma once

#include "core/custom_kernel.hpp"
#include "core/json.hpp"

namespace kernmill {

/// The one spelling of a user's kernel. Keys are digests of it, so a change here empties every cache: a new
/// member must be left out while it has its default.
Json canonical_json(const CustomKernel& op);

/// Takes the sizes out of a workload's canonical JSON.
Json without_sizes(Json canonical);

}  // namespace kernmill
