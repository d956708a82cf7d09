#include "core/tensor.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include <fmt/format.h>

#include "core/limits.hpp"

namespace kernmill {

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

bool within_size_limit(const Shape& shape) {
  int64_t room = kMaxElements;
  for (const int64_t size : shape) {
    if (size < 0) return false;
    room /= std::max<int64_t>(size, 1);
  }
  return room > 0;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::optional<int64_t> span_of(const Shape& shape, const Shape& strides) {
  if (std::ranges::count(shape, 0) > 0) return 0;
  int64_t span = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] > (kMaxElements - span) / (shape[axis] - 1)) return std::nullopt;
    span += strides[axis] * (shape[axis] - 1);
  }
  return span;
}

}  // namespace kernmill
