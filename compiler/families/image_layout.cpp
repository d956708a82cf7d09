#include "compiler/families/image_layout.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

namespace kernmill::compiler {
namespace {

std::optional<Size> row_major_elements(const std::vector<Image::Dim>& dims) {
  Size elements = 1;
  for (const Image::Dim& dim : std::views::reverse(dims)) {
    if (!dim.extent.is(1) && dim.stride != elements) return std::nullopt;
    elements = elements * dim.extent;
  }
  return elements;
}

}  // namespace

std::vector<Image::Dim> dims_of(const Image& image, Layout layout) {
  std::vector<Image::Dim> dims = image.pixels;
  dims.insert(layout == Layout::channels_first ? dims.begin() : dims.end(), image.c);
  dims.insert(dims.begin(), image.n);
  return dims;
}

bool is_dense(const Image& image, Layout layout) {
  return image.offset.is(0) && row_major_elements(dims_of(image, layout));
}

std::optional<Size> dense_elements(std::vector<Image::Dim> dims) {
  std::ranges::sort(dims, std::greater(),
                    [](const Image::Dim& dim) { return std::pair(dim.stride.high(), dim.extent.high()); });
  return row_major_elements(dims);
}

Layout layout_of(const Image& image, Layout named) {
  if (image.c.extent.is(1)) return named;
  for (const Image::Dim& dim : std::views::reverse(image.pixels)) {
    if (!dim.extent.is(1))
      return image.c.stride.high() < dim.stride.high() ? Layout::channels_last : Layout::channels_first;
  }
  return named;
}

}  // namespace kernmill::compiler
