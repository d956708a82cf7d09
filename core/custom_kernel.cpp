#include "core/custom_kernel.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace kernmill {

TensorDesc CustomKernel::BufferArgument::evaluate(const Config& values) const {
  TensorDesc tensor{.name = name, .dtype = dtype};
  for (const IntegerExpression& size : shape) tensor.shape.push_back(size.evaluate(values));
  if (!within_size_limit(tensor.shape)) {
    throw Error(ErrorCode::invalid_workload,
                fmt::format("{} would be {}, but no size may be negative, and the limit is {} elements", name,
                            to_string(tensor.shape), kMaxElements));
  }
  return tensor;
}

Scalar CustomKernel::ScalarArgument::evaluate(const Config& values) const {
  if (const auto* real = std::get_if<double>(&value)) return {dtype, *real};
  if (const auto* large = std::get_if<uint64_t>(&value)) return {dtype, static_cast<int64_t>(*large)};
  const int64_t whole = std::get<IntegerExpression>(value).evaluate(values);
  if (is_float(dtype)) return {dtype, static_cast<double>(whole)};
  if (!can_hold(dtype, whole)) {
    throw Error(ErrorCode::invalid_workload, fmt::format("{} would be {}, which does not fit its type, {}",
                                                         name, whole, to_string(dtype)));
  }
  return {dtype, whole};
}

}  // namespace kernmill
