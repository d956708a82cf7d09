#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cache/database.hpp"
#include "core/entry.hpp"
#include "core/workload.hpp"

namespace kernmill::cache {

/// Finds entries by what their workloads look like, in a fixed number of seeks whatever the store holds.
///
///     near/GROUP/TUNED/SIZES/BATCH/KEY   the device's fingerprint
///     like/OP/SHAPES/KEY                 nothing
///
/// GROUP is a digest of the device's model and the sizeless key, and SHAPES one of all the sizes. SIZES
/// are those at a batch of 1. A size is written as a letter that counts its hexadecimal digits, then the
/// digits, so rows sort by size.
class ShapeIndex {
 public:
  static constexpr size_t kMaxNeighbours = 16;

  explicit ShapeIndex(const Database& database) : database_(database) {}

  /// The rows that make an entry findable. Store writes them in the entry's own batch.
  static std::vector<Batch::Change> rows_of(const Entry& entry, const Workload& workload);

  /// The keys of the entries for other sizes, drivers or constraints on this model of device. Those that
  /// differ in their batch alone come first, and the nearest first. Half of the places are kept for tuned
  /// entries, however many untuned ones are nearer.
  std::vector<std::string> neighbours(const Workload& workload, const DeviceInfo& device) const;

  /// The keys of some entries for the same operator on any device, those with the same sizes first.
  std::vector<std::string> similar_shapes(const Workload& workload) const;

 private:
  const Database& database_;
};

}  // namespace kernmill::cache
