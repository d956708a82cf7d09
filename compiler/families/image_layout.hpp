#pragma once

// What an image's strides say about its order in memory.

#include <optional>
#include <vector>

#include "compiler/region/region.hpp"

namespace kernmill::compiler {

/// The slowest first, in a dense tensor of that layout.
std::vector<Image::Dim> dims_of(const Image& image, Layout layout);

/// Whether it is a dense tensor of that layout, from the start of its buffer.
bool is_dense(const Image& image, Layout layout);

/// How many elements the dims have, if in some order they make a dense tensor.
std::optional<Size> dense_elements(std::vector<Image::Dim> dims);

/// The layout that is closest to its strides, or `named` where they do not tell.
Layout layout_of(const Image& image, Layout named);

}  // namespace kernmill::compiler
