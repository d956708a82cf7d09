#pragma once

#include <cstdint>

#include "compiler/worker/validate/reference/evaluator.hpp"

namespace kernmill::worker {

/// The mean and the variance of a row, as a kernel may find them in two passes around its first element.
struct Moments {
  Interval mean;
  Interval variance;
  Interval first;
};

/// Unless `centred`, the mean is taken to be 0.
Moments moments_of(const Row& row, bool centred, const Leeway& leeway);

}  // namespace kernmill::worker
