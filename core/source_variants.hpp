#pragma once

#include <vector>

#include "core/workload.hpp"

namespace kernmill {

/// A user's kernel as other editors and checkouts would have saved its files: with LF or CRLF, and with or
/// without a last newline. Each has a key of its own, since a key covers a source's very bytes, and a plan
/// for any of them serves all. The most usual comes first. Empty for a built-in operator.
std::vector<Workload> respellings(const Workload& workload);

}  // namespace kernmill
