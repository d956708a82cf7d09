#pragma once

// An element has coordinates, a row-major index among its tensor's elements, and an offset in its buffer.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/tensor.hpp"

namespace kernmill::worker {

inline int64_t dot(const Shape& coordinates, const Shape& strides) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < coordinates.size(); ++axis) offset += coordinates[axis] * strides[axis];
  return offset;
}

int64_t ravel(const Shape& coordinates, const Shape& shape);
Shape unravel(int64_t index, const Shape& shape);

/// "out[2, 31]"
std::string element_name(const TensorDesc& tensor, int64_t index);

/// Where the elements of a result lie in its buffer. Its axes nest, so no two elements share an offset.
class Placement {
 public:
  explicit Placement(const TensorDesc& result);

  bool has_gaps() const { return has_gaps_; }
  int64_t offset_of(int64_t index) const;
  /// Empty in a gap.
  std::optional<int64_t> index_at(int64_t offset) const;

  /// Consecutive offsets that all hold elements, or all lie in a gap.
  struct Run {
    bool is_gap = false;
    int64_t length = 0;
  };
  /// Starts at `offset`, and is not empty.
  Run run_at(int64_t offset) const;

 private:
  struct Axis {
    int64_t size;
    int64_t stride;
    int64_t index_stride;
  };

  std::vector<Axis> axes_;  ///< Those that are longer than 1, the largest stride first.
  bool has_gaps_;
  int64_t dense_ = 1;  ///< The length of each run of elements.
};

}  // namespace kernmill::worker
