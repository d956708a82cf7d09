#pragma once

#include <optional>
#include <string>

#include "compiler/families/kernel_writer.hpp"

namespace kernmill::compiler {

/// The host's side of kernels/transposed_sum.cl.
class TransposedSum {
 public:
  /// Empty unless the region, which must outlive it, is a transposed convolution or a data gradient in which
  /// some taps meet no pixel.
  static std::optional<TransposedSum> of(const Region& region);

  /// A kernel that multiplies by zeros between strided pixels, and not only at the edges, must say so.
  static void note_zeros_between_pixels(KernelWriter& writer);

  /// Adds the file, and returns the statement that mends the `width` `values` from flat index `at`.
  std::string define(KernelWriter& writer, int64_t width) const;

 private:
  explicit TransposedSum(const Region& region) : region_(&region) {}

  const Region* region_;
};

}  // namespace kernmill::compiler
