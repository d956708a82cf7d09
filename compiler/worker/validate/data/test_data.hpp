#pragma once

// The inputs of each pass. They are shaped to the primitives that read them, wherever in a graph those are.

#include <optional>
#include <random>
#include <string>

#include "compiler/worker/validate/data/index_inputs.hpp"
#include "compiler/worker/validate/pattern.hpp"
#include "core/workload.hpp"

namespace kernmill::worker {

/// The kinds of test data.
enum class Data {
  exact,     ///< Small whole numbers whose sums suffer no rounding, so that one lost term shows.
  real,      ///< Normally distributed, for precision and for timing.
  positive,  ///< In place of `real` where that makes most results NaN.
  offset,    ///< With a large mean, for what subtracts a row's mean or maximum.
  special,   ///< From all over the dtype's range, with zeros of both signs, infinities and NaN.
};

/// The built-in workload that the host can compute in place of this one: itself, or a user's kernel's
/// reference. Null if there is none.
const Workload* host_reference_of(const Workload& workload);

/// Makes the test data of one workload, which must outlive it.
class TestData {
 public:
  explicit TestData(const Workload& workload);

  const Workload& workload() const { return workload_; }
  /// These two need a host reference, and are of that one's graph.
  const Structure& structure() const { return structure_.value(); }
  const IndexInputs& index_inputs() const { return index_inputs_; }

  /// Whether that kind can find anything, and is fair. A user's kernel need not be made for such values.
  bool takes(Data data) const;
  /// A pattern for each input, with values that its dtype holds exactly.
  Patterns patterns(Data data) const;

  /// Whether an input may hold any float. A user's kernel says otherwise by a `range` or an `init`.
  bool takes_any_value(const TensorDesc& input) const;
  /// How many choices an input may have. A reduction's terms are looked up by the combination of its inputs'
  /// choices, if those are few.
  size_t most_choices(const std::string& input) const;

 private:
  bool takes_exact_data() const;
  void set_real_values(Pattern& pattern, const TensorDesc& input, Data data, std::mt19937& random) const;

  const Workload& workload_;
  std::optional<Structure> structure_;
  IndexInputs index_inputs_;
};

/// In [0, 1). The standard's distributions differ between libraries.
double uniform(std::mt19937& random);

}  // namespace kernmill::worker
