#pragma once

// Which elements of an output the host computes.

#include <cstdint>
#include <vector>

#include "compiler/worker/validate/data/index_inputs.hpp"
#include "compiler/worker/validate/reference/reference.hpp"

namespace kernmill::worker {

/// Sorted row-major indices: the corners, the edges of likely tiles, and others at random. All of them, if
/// the shape has no more than `count`.
std::vector<int64_t> sample_indices(const Shape& shape, int64_t count, uint32_t seed);

struct Samples {
  /// Row-major. First come the independent ones, and then any that share most of their work with those.
  std::vector<int64_t> indices;
  size_t independent = 0;
  /// The first one is worth all threads, for what the others share with it.
  bool first_goes_alone = false;
};

/// As many as `budget` terms on each thread allow, and a few in any case. None if even one would take
/// minutes. Where index inputs say which few elements of the output get anything, half of the samples are
/// among those.
Samples choose_samples(const Reference& reference, const Graph::Output& output,
                       const IndexInputs& index_inputs, int64_t budget, uint32_t seed);

}  // namespace kernmill::worker
