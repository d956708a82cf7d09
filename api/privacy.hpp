#pragma once

// What belongs to a custom kernel is kept from a caller who may not see those: Scopes::sees_custom_kernels().
// Each function says whether to keep this from the caller of `call`.

#include <string_view>

#include "api/routes.hpp"

namespace kernmill::api::hides {

bool workload(const Call& call, const Workload& workload);
/// Also if it is gone, since nothing then tells whose its jobs were.
bool entry(const Call& call, std::string_view key);

// What the request's path names. False if there is no such thing.
bool named_entry(const Call& call);
bool named_plan(const Call& call);
bool named_binary(const Call& call);
bool named_job(const Call& call);

/// The workload or the key in the request's body.
bool explained(const Call& call);

}  // namespace kernmill::api::hides
