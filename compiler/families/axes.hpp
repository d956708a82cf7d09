#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/families/kernel_writer.hpp"

namespace kernmill::compiler {

using Pair = std::array<int64_t, 2>;

/// A displacement in a tensor: in elements, and in the pixels that decide whether it lands in the padding.
struct Stride {
  Size offset;
  Size d;
  Size h;
  Size w;

  bool crosses_pixels() const { return !d.is(0) || !h.is(0) || !w.is(0); }
  bool operator==(const Stride&) const = default;
  friend Stride operator*(const Stride& stride, const Size& times) {
    return {stride.offset * times, stride.d * times, stride.h * times, stride.w * times};
  }
  friend Stride operator+(const Stride& a, const Stride& b) {
    return {a.offset + b.offset, a.d + b.d, a.h + b.h, a.w + b.w};
  }
};

inline constexpr size_t kPixelAxes = 3;
inline constexpr std::array kPixelParts{&Stride::d, &Stride::h, &Stride::w};

/// One digit of a flat index, and where it leads in one tensor.
struct Axis {
  Size extent;
  Stride step;
  /// Where the extent is known only to the running kernel: its code. `extent` is then its largest value.
  std::string extent_code;
};

/// The slowest first.
using Axes = std::vector<Axis>;

Axes axes_of(const Sizes& extents, const Sizes& strides);

/// The same walk with as few axes, and so as few divisions, as possible.
Axes merged(const Axes& axes);

Size extent_of(const Axes& axes);

/// Whether every aligned run of `length` indices stays on the last of these merged axes, and in one pixel.
bool runs_evenly(const Axes& axes, int64_t length);

/// Whether every aligned run of `width` indices is an aligned vector in memory.
bool is_vector(const Axes& axes, int64_t width);

/// Whether the offset of every step is a multiple of `width`.
bool steps_are_aligned(const Axes& axes, int64_t width);

/// Code for one part of the Stride that the flat index `index` makes.
std::string offset_code(KernelWriter& writer, const Axes& axes, std::string_view index,
                        Size Stride::* part = &Stride::offset);

/// Defines `index_t name(Args args, index_t index)`.
void define_offset(KernelWriter& writer, std::string_view name, const Axes& axes);

}  // namespace kernmill::compiler
