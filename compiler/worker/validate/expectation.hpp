#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/worker/validate/reference.hpp"

namespace kernmill::worker {

/// Sorted flat indices: the corners, the edges of likely tiles, and others at random. All of them, if the
/// shape has no more than `count`.
std::vector<int64_t> sample_indices(const Shape& shape, int64_t count, uint32_t seed);

/// "out[2, 31]"
std::string element_name(const Tensor& tensor, int64_t index);

/// What one output should hold, given one set of inputs.
class Expectation {
 public:
  /// Computes as many samples as `budget` terms on each thread allow. `workload` has a host reference with
  /// this output; both it and `patterns` must outlive this.
  Expectation(const Workload& workload, const Tensor& output, const Patterns& patterns, Data data,
              int64_t budget);

  const Tensor& output() const { return output_; }
  const std::vector<int64_t>& samples() const { return samples_; }
  /// Of the samples.
  double root_mean_square() const { return root_mean_square_; }
  double share_not_finite() const { return share_not_finite_; }
  /// Whether any sample could be found wrong, or there are no elements to be wrong.
  bool is_conclusive() const;

  /// Describes the first wrong value, if there is one. `found` is what the output holds at samples().
  std::optional<std::string> check_samples(std::span<const double> found) const;
  /// The same for any other elements, of which it computes as many as it can afford.
  std::optional<std::string> check(std::span<const int64_t> indices, std::span<const double> found) const;

 private:
  std::vector<Interval> compute(std::span<const int64_t> indices) const;
  std::optional<std::string> compare(std::span<const int64_t> indices, std::span<const Interval> expected,
                                     std::span<const double> found) const;

  bool is_right(double found, const Interval& expected) const;
  /// Whether the reference says nothing that this kernel can be held to.
  bool leaves_open(const Interval& expected) const;

  const Workload& workload_;
  const Patterns& patterns_;
  Tensor output_;
  Formula formula_;
  Data data_;
  double tolerance_ = 0;
  std::vector<int64_t> samples_;
  std::vector<Interval> expected_;
  double root_mean_square_ = 0;
  double share_not_finite_ = 0;
};

/// Compares every element of an output with an oracle's. Both are given as their bytes.
std::optional<std::string> compare_with_oracle(const Tensor& output, std::span<const std::byte> found,
                                               std::span<const std::byte> expected, double tolerance);

/// The user's own, or else that of the dtype or of the host reference.
double tolerance_for(const Workload& workload, const Tensor& output);

}  // namespace kernmill::worker
