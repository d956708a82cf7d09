#pragma once

// The parts of the host reference, for reference.cpp to choose from.

#include <cmath>

#include "compiler/worker/validate/reference.hpp"

namespace kernmill::worker {

/// An input's element, with all that right code may take it for.
Interval element_of(const Pattern& pattern, int64_t index);

/// What a formula is made from. It refers to things that outlive the formula.
struct Operands {
  const Workload& workload;
  const Tensor& output;
  const Patterns& patterns;

  const Shape& shape(const std::string& input) const { return workload.input(input)->shape; }
  const Pattern& pattern(const std::string& input) const { return patterns.at(input); }
  bool has(const std::string& input) const { return workload.input(input) != nullptr; }
  /// The element of an input that broadcasts to these coordinates.
  Interval broadcast_at(const std::string& input, const Shape& coordinates) const;
};

/// A sum, with what is needed to bound the rounding of the same sum in float32.
struct Sum {
  double total = 0;
  double magnitudes = 0;
  double squares = 0;

  void add(double term) {
    total += term;
    magnitudes += std::abs(term);
    squares += term * term;
  }
  /// `whole` says that every term is a whole number. Then the sum is exact in any order, while it is small.
  Interval bounded(double tolerance, bool whole) const;
};

/// How far apart neighbours along each axis of `rank` axes lie; zero where `shape` is broadcast.
Shape broadcast_strides(const Shape& shape, size_t rank);
int64_t dot(const Shape& coordinates, const Shape& strides);

Formula formula(const Convolution& op, const Operands& operands);
Formula formula(const Dense& op, const Operands& operands);
Formula formula(const Matmul& op, const Operands& operands);
Formula formula(const Pool& op, const Operands& operands);
Formula formula(const Reduce& op, const Operands& operands);
Formula formula(const Softmax& op, const Operands& operands);
Formula formula(const Norm& op, const Operands& operands);

}  // namespace kernmill::worker
