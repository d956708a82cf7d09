#pragma once

#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "core/workload.hpp"

namespace kernmill::worker {

/// Test data as a function of the index, so that the host knows any element without holding the tensor.
/// harness.cl computes the same function on the device.
struct Pattern {
  static constexpr uint64_t kKeepAll = uint64_t{1} << 32;
  static constexpr size_t kMaxChoices = 4096;

  /// An element's hash picks one of these; their number is a power of two.
  std::vector<double> choices{0};
  uint32_t seed = 0;
  /// An element is `rest` instead unless its hash is below `keep`, or it is within `edge` of either end of
  /// a `period`. That thins a long sum out, and keeps its first and last terms.
  uint64_t keep = kKeepAll;
  int64_t period = 0;
  int64_t edge = 0;
  double rest = 0;
  /// A result is also right if it is that of elements that are off by this much of their size, which is what
  /// another order of operations comes to.
  double uncertainty = 0;

  /// The position in `choices`, or their number for `rest`.
  size_t choice(int64_t index) const {
    const auto bits = static_cast<uint64_t>(index);
    uint32_t hash = static_cast<uint32_t>(bits) * 0x9E3779B1U;
    hash = ((hash ^ (hash >> 16)) + seed + static_cast<uint32_t>(bits >> 32)) * 0x85EBCA6BU;
    hash = (hash ^ (hash >> 15)) * 0xC2B2AE35U;
    hash ^= hash >> 16;
    if (hash < keep || on_edge(index)) return hash & (choices.size() - 1);
    return choices.size();
  }
  double value_of(size_t choice) const { return choice < choices.size() ? choices[choice] : rest; }
  double at(int64_t index) const { return value_of(choice(index)); }
  bool on_edge(int64_t index) const {
    if (period == 0) return false;
    const int64_t phase = index < period ? index : index % period;
    return phase < edge || phase >= period - edge;
  }
  /// Whether all finite choices are whole numbers.
  bool is_whole() const;
};

using Patterns = std::map<std::string, Pattern, std::less<>>;

/// The kinds of test data.
enum class Data {
  exact,     ///< Small whole numbers whose sums suffer no rounding, so that one lost term shows.
  real,      ///< Normally distributed, for precision and for timing.
  positive,  ///< In place of `real` where that makes most results NaN.
  offset,    ///< With a large mean, for what subtracts a row's mean or maximum.
  special,   ///< From all over the dtype's range, with zeros of both signs, infinities and NaN.
};

/// A pattern for each input, with values that its dtype holds exactly.
Patterns patterns_for(const Workload& workload, Data data);

/// The built-in operator that the host can compute in place of this workload: itself, or a user's kernel's
/// reference. Null if there is none.
const Workload* host_reference_of(const Workload& workload);

/// Whether an input may hold any float. A user's kernel says otherwise by a `range` or an `init`.
bool takes_any_value(const Workload& workload, const Tensor& input);

/// Whether Data::exact suits. A user's kernel need not be made for such values.
bool takes_exact_data(const Workload& workload);

/// In [0, 1). The standard's distributions differ between libraries.
double uniform(std::mt19937& random);

}  // namespace kernmill::worker
