#pragma once

// The harness knows only consecutive elements, so a result with gaps is scanned on the host.

#include <cstdint>
#include <optional>

#include "compiler/worker/validate/coordinates.hpp"
#include "compiler/worker/validate/harness.hpp"

namespace kernmill::worker {

struct GappedScan {
  ScanResult elements;                 ///< By their offsets.
  std::optional<int64_t> written_gap;  ///< The first offset in a gap that does not hold `gap_bits`.
};

/// What Harness::scan() does, for the elements alone. It holds a few MiB at a time.
GappedScan scan_on_host(runtime::Device& device, const DeviceSpan& span, const Placement& placement,
                        uint64_t poison, uint64_t gap_bits, const std::optional<Baseline>& baseline);

}  // namespace kernmill::worker
