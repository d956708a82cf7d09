#pragma once

// What the built-in operators mean, in float64 and one element at a time. This is written from their
// definitions and shares nothing with the kernels or their lowering.

#include <cstdint>
#include <functional>
#include <string>

#include "compiler/worker/validate/interval.hpp"
#include "compiler/worker/validate/pattern.hpp"
#include "core/workload.hpp"

namespace kernmill::worker {

/// Gives an output's element by its flat index. Thread-safe.
using Formula = std::function<Interval(int64_t)>;

/// `workload` is a built-in operator. It and `patterns` must outlive the result.
Formula formula_for(const Workload& workload, const Tensor& output, const Patterns& patterns);

/// How many terms go into one element of the output, at most.
int64_t terms_of(const Workload& workload, const Tensor& output);

/// Whether its results are sums of products or of terms, which exact data leaves with no rounding.
bool is_sum(const Workload& workload);

/// An element may be off by this much of (its own size + its tensor's root mean square).
double tolerance_of(const Workload& workload);
double tolerance_of(DType dtype);

/// " for x = 1, y = -0": what an elementwise result is made of. Empty for other operators.
std::string describe_operands(const Workload& workload, const Patterns& patterns, int64_t index);

/// The shape that all inputs broadcast to.
Shape broadcast_shape(const Workload& workload);

/// The coordinates of a flat index.
Shape unravel(int64_t index, const Shape& shape);

}  // namespace kernmill::worker
