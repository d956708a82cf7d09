#pragma once

// What a built-in workload means: its graph, interpreted as it stands and one element at a time, in float64
// and in exact integers. This shares nothing with the kernels or their lowering, so it checks the fusion too.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "compiler/worker/validate/reference/evaluator.hpp"

namespace kernmill::worker {

/// The results of a graph on one set of inputs. Thread-safe.
class Reference {
 public:
  /// `structure` and `patterns` must outlive it.
  Reference(const Structure& structure, const Patterns& patterns, const Leeway& leeway);
  Reference(const Reference&) = delete;
  Reference& operator=(const Reference&) = delete;

  const Structure& structure() const { return structure_; }
  const Patterns& patterns() const { return patterns_; }

  /// An output's element by its row-major position. A real is not yet rounded to a float dtype.
  Interval element(const Graph::Output& output, int64_t index) const;
  /// Whether those elements are integers or truth values.
  bool gives_integers(const Graph::Output& output) const;

  /// About how long so many elements take, in terms of a plain sum. See Demand for `rows_are_known`.
  double work(const Graph::Output& output, double elements, bool rows_are_known = false) const;
  /// The same for elements that differ from one that is known only along some axes.
  double further_work(const Graph::Output& output, const Request& request) const;

  /// " for x = 1, y = -0": what an elementwise result is made of. Empty for any other.
  std::string describe_operands(const Graph::Output& output, int64_t index) const;

 private:
  double work(const Graph::Output& output, const Request& request, Demand demand) const;

  const Structure& structure_;
  const Patterns& patterns_;
  bool is_for_a_user_;
  std::vector<std::unique_ptr<Evaluator>> nodes_;  ///< Null where no output depends on one.
};

}  // namespace kernmill::worker
