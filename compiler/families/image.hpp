#pragma once

#include <string_view>

#include "compiler/families/problem.hpp"

namespace kernmill::compiler {

/// A tensor of a convolution or a pooling with its axes named, whichever the layout. A filter's `n` is its
/// first axis.
struct Image {
  struct Dim {
    Size extent;
    Size stride;
  };

  Dim n;
  Dim c;
  std::array<Dim, 2> pixels;

  Image(const Problem& problem, std::string_view tensor, Layout layout)
      : Image(problem.shape_of(tensor), strides_of(problem.shape_of(tensor)), layout) {}

  Image(const Sizes& shape, const Sizes& strides, Layout layout) {
    const auto dim = [&](size_t axis) { return Dim{shape[axis], strides[axis]}; };
    n = dim(0);
    c = dim(layout == Layout::nchw ? 1 : 3);
    pixels = layout == Layout::nchw ? std::array{dim(2), dim(3)} : std::array{dim(1), dim(2)};
  }
};

}  // namespace kernmill::compiler
