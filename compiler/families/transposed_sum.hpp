#pragma once

#include <optional>
#include <string>

#include "compiler/families/kernel_writer.hpp"

namespace kernmill::compiler {

/// The host's side of kernels/transposed_sum.cl.
class TransposedSum {
 public:
  /// Empty unless the problem is a transposed convolution or a data gradient in which some taps meet no
  /// pixel.
  static std::optional<TransposedSum> of(const Problem& problem);

  /// Adds the file, and returns the statement that mends the `width` `values` from flat index `at`.
  std::string define(KernelWriter& writer, int64_t width) const;

 private:
  TransposedSum(std::string input, std::string geometry, int64_t reach)
      : input_(std::move(input)), geometry_(std::move(geometry)), reach_(reach) {}

  std::string input_;
  std::string geometry_;
  int64_t reach_;
};

}  // namespace kernmill::compiler
