#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/worker/validate/data/test_data.hpp"
#include "compiler/worker/validate/reference/reference.hpp"

namespace kernmill::worker {

/// What one output should hold, given one set of inputs.
class Expectation {
 public:
  /// Computes as many samples as `budget` terms on each thread allow. `reference` must outlive this.
  Expectation(const TestData& test, const Reference& reference, const TensorDesc& output, Data data,
              int64_t budget);

  const TensorDesc& output() const { return output_; }
  const std::vector<int64_t>& samples() const { return samples_; }
  /// Of the samples.
  double root_mean_square() const { return root_mean_square_; }
  double share_not_finite() const { return share_not_finite_; }
  /// Whether any sample could be found wrong, or there are no elements to be wrong.
  bool is_conclusive() const;

  /// Describes the first wrong value, if there is one. `found` is the bits of the output at samples().
  std::optional<std::string> check_samples(std::span<const uint64_t> found) const;
  /// The same for any other elements, of which it computes as many as it can afford.
  std::optional<std::string> check(std::span<const int64_t> indices, std::span<const uint64_t> found) const;

 private:
  std::vector<Interval> compute(std::span<const int64_t> indices) const;
  std::optional<std::string> compare(std::span<const int64_t> indices, std::span<const Interval> expected,
                                     std::span<const uint64_t> found) const;

  bool is_right(uint64_t bits, const Interval& expected) const;
  /// Whether the reference says nothing that this kernel can be held to.
  bool leaves_open(const Interval& expected) const;

  const Reference& reference_;
  const Graph::Output& result_;
  TensorDesc output_;  ///< A user's kernel may give the result in another shape and dtype.
  Data data_;
  bool is_for_a_user_;
  bool compares_integers_;
  double tolerance_ = 0;
  std::vector<int64_t> samples_;
  size_t affordable_ = 0;  ///< How many elements can be computed that share no work.
  std::vector<Interval> expected_;
  double root_mean_square_ = 0;
  double share_not_finite_ = 0;
};

/// Compares every element of a dense output with an oracle's. Both are given as their bytes.
std::optional<std::string> compare_with_oracle(const TensorDesc& output, std::span<const std::byte> found,
                                               std::span<const std::byte> expected, double tolerance);

/// The user's own, or else that of the dtype or of the host reference.
double tolerance_for(const Workload& workload, const TensorDesc& output);
/// Needs a host reference.
Leeway leeway_for(const Workload& workload, Data data);

}  // namespace kernmill::worker
