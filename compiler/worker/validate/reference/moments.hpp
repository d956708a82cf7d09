#pragma once

#include <cstdint>

#include "compiler/worker/validate/reference/folds.hpp"

namespace kernmill::worker {

/// The mean and the variance of a row, as a kernel may find them in two passes around its first element.
struct Moments {
  Interval mean;
  Interval variance;
  Interval first;
  Sum sum;  ///< From the same walk, since a term may be a whole convolution's result.
};

/// Unless `centred`, the mean is taken to be 0.
Moments moments_of(const Row& row, bool centred, const Leeway& leeway);

}  // namespace kernmill::worker
