#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/config.hpp"

namespace kernmill {

/// The values that a named size may take, both ends included.
struct Range {
  int64_t min = 1;
  int64_t max = 1;
  int64_t multiple_of = 1;

  bool contains(int64_t value) const { return value >= min && value <= max && value % multiple_of == 0; }
  bool operator==(const Range&) const = default;
};

using Ranges = std::map<std::string, Range, std::less<>>;

/// The `ranges` of a workload or a plan.
Ranges read_ranges(const Field& field);
Json ranges_to_json(const Ranges& ranges);
/// "S=1..64 T=8..128/8", where the last is a multiple of 8.
std::string to_string(const Ranges& ranges);

/// Each name with its largest value.
Config largest_sizes(const Ranges& ranges);
/// The other ends: all names at their least, and each alone at its least. Empty if there are no ranges.
std::vector<Config> corners_of(const Ranges& ranges);
/// Throws Error(invalid_request) unless `sizes` gives each name a value within its range.
void check_within(const Ranges& ranges, const Config& sizes);

}  // namespace kernmill
