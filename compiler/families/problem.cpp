#include "compiler/families/problem.hpp"

#include <algorithm>

namespace kernmill::compiler {

bool Problem::is_empty() const {
  return output().bytes() == 0 ||
         std::ranges::any_of(workload.inputs(), [](const Tensor& input) { return input.bytes() == 0; });
}

int64_t Problem::scratch_allowance() const {
  // More would only crowd out the caller's tensors.
  constexpr int64_t kMostBytes = int64_t{1} << 30;
  return std::min(kMostBytes, constraints.max_scratch_bytes.value_or(kMostBytes));
}

Sizes Problem::shape_of(std::string_view tensor) const {
  const Shape& shape = (tensor == output().name ? output() : *workload.input(tensor)).shape;
  const std::optional<int> batch_axis = workload.batch_axis(tensor);

  Sizes sizes;
  for (const int64_t size : shape) {
    if (batch_axis == static_cast<int>(sizes.size())) {
      sizes.push_back(Size::varying(size, variation == Variation::aligned_batch ? kAligned : 1));
    } else if (variation == Variation::all_sizes && size > 1) {
      // Generic code comes in two kinds only, for sizes that suit every vector and for the rest.
      sizes.push_back(Size::varying(size, size % kAligned == 0 ? kAligned : 1));
    } else {
      sizes.emplace_back(size);
    }
  }
  return sizes;
}

}  // namespace kernmill::compiler
