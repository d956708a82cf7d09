#include "compiler/worker/validate/coordinates.hpp"

#include <algorithm>
#include <functional>
#include <limits>

namespace kernmill::worker {

int64_t ravel(const Shape& coordinates, const Shape& shape) {
  int64_t index = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) index = index * shape[axis] + coordinates[axis];
  return index;
}

Shape unravel(int64_t index, const Shape& shape) {
  Shape coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    coordinates[axis] = index % shape[axis];
    index /= shape[axis];
  }
  return coordinates;
}

std::string element_name(const TensorDesc& tensor, int64_t index) {
  return tensor.shape.empty() ? tensor.name : tensor.name + to_string(unravel(index, tensor.shape));
}

Placement::Placement(const TensorDesc& result) : has_gaps_(result.span() > element_count(result.shape)) {
  const Shape strides = result.effective_strides();
  const Shape index_strides = row_major_strides(result.shape);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (result.shape[axis] > 1) axes_.push_back({result.shape[axis], strides[axis], index_strides[axis]});
  }
  std::ranges::sort(axes_, std::greater<>{}, &Axis::stride);
  for (size_t i = axes_.size(); i-- > 0;) {
    if (axes_[i].stride != dense_) break;
    dense_ *= axes_[i].size;
  }
}

int64_t Placement::offset_of(int64_t index) const {
  int64_t offset = 0;
  for (const Axis& axis : axes_) offset += index / axis.index_stride % axis.size * axis.stride;
  return offset;
}

std::optional<int64_t> Placement::index_at(int64_t offset) const {
  int64_t index = 0;
  for (const Axis& axis : axes_) {
    if (offset / axis.stride >= axis.size) return std::nullopt;
    index += offset / axis.stride * axis.index_stride;
    offset %= axis.stride;
  }
  return offset == 0 ? std::optional(index) : std::nullopt;
}

Placement::Run Placement::run_at(int64_t offset) const {
  // To the next element, should this be a gap.
  int64_t distance = std::numeric_limits<int64_t>::max();
  for (const Axis& axis : axes_) {
    if (axis.stride < dense_) break;
    const int64_t coordinate = offset / axis.stride;
    if (coordinate >= axis.size) return {true, distance};
    offset -= coordinate * axis.stride;
    if (coordinate + 1 < axis.size) distance = axis.stride - offset;
  }
  return offset < dense_ ? Run{false, dense_ - offset} : Run{true, distance};
}

}  // namespace kernmill::worker
