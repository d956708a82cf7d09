#pragma once

// The geometry that convolutions and pools share.

#include <algorithm>
#include <cstdint>

#include "core/graph.hpp"

namespace kernmill::worker {

/// Where an image, its filters and its features have their axes.
struct ImageAxes {
  ImageAxes(Layout layout, size_t dimensions)
      : channel(layout == Layout::channels_first ? 1 : dimensions + 1),
        first_pixel(layout == Layout::channels_first ? 2 : 1) {}

  size_t channel;
  size_t first_pixel;
};

inline int64_t pixel_of(const WindowAxis& axis, int64_t position, int64_t tap) {
  return position * axis.stride + tap * axis.dilation - axis.pad_begin;
}

/// The i in [0, count) for which start + i * step lies in [0, size).
struct Overlap {
  Overlap(int64_t start, int64_t step, int64_t count, int64_t size)
      : first(start < 0 ? ceil_div(-start, step) : 0),
        end(std::max(first, std::min(count, size > start ? ceil_div(size - start, step) : 0))) {}

  int64_t count() const { return end - first; }

  int64_t first;
  int64_t end;
};

/// Steps `count` coordinates from `first` on in row-major order. After the last they are zero, and it is
/// false.
inline bool advance(Shape& point, const Shape& shape, size_t first, size_t count) {
  for (size_t axis = first + count; axis-- > first;) {
    if (++point[axis] < shape[axis]) return true;
    point[axis] = 0;
  }
  return false;
}

}  // namespace kernmill::worker
