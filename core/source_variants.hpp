#pragma once

#include <vector>

#include "core/workload.hpp"

namespace kernmill {

/// The workload itself, and then a user's kernel as other editors and checkouts would have saved its files:
/// with LF or CRLF, and with or without a last newline. Each has a key of its own, since a key covers a
/// source's very bytes, and a plan for any of them serves all. The others come with the most usual first. A
/// built-in operator has no others.
std::vector<Workload> source_variants(const Workload& workload);

}  // namespace kernmill
