#pragma once

// Entries on their way out of a daemon and into one, as bundles. These throw Error.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/catalog.hpp"
#include "daemon/workshop.hpp"

namespace kernmill {

class Daemon;

/// The entries of these workloads for every device, or else all entries, with the validator's kernels. Throws
/// Error(not_cached) if a workload has none.
std::string export_bundle(Catalog& catalog, const Workshop& workshop,
                          const std::optional<std::vector<Workload>>& workloads);

struct Imported {
  size_t entries = 0;  ///< In the bundle.
  size_t taken = 0;    ///< The others' keys have the same here, or a better or pinned plan, or a deletion.
};

/// Changes nothing if it throws.
Imported import_bundle(Catalog& catalog, Workshop& workshop, std::string_view bytes);
/// The same, but the bundle's plans win: see Catalog::restore(). Their tunes are cancelled.
Imported restore_bundle(Daemon& daemon, std::string_view bytes);

}  // namespace kernmill
