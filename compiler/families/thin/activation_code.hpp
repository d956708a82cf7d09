#pragma once

#include "compiler/families/thin/layer.hpp"

namespace kernmill::compiler {

/// A layer's activations as passes over a row, for kernels/thin/held_activations.cuh. Each pass but the last
/// is summed, and may use the sums before it.
class ActivationCode {
 public:
  /// The activations in one call.
  static constexpr int64_t kVector = 8;

  /// The layer must outlive it.
  explicit ActivationCode(const Layer& layer);

  int64_t sums() const { return std::ssize(passes_) - 1; }
  /// Of one vector, in all passes that are summed, and in the last.
  double summing_instructions() const;
  double last_instructions() const { return sweep().instructions(std::span(&passes_.back(), 1)); }
  /// For each activation.
  double read_bytes() const;

  /// Defines `void activations(Args args, int pass, index_t row, index_t k, const float* sums, float*
  /// values)`.
  void define(KernelWriter& writer) const;

 private:
  Sweep sweep() const;
  Expression sum_of(const Expression& term);

  const Layer& layer_;
  Expressions passes_;
};

}  // namespace kernmill::compiler
