#include "compiler/families/transposed_sum.hpp"

#include <vector>

#include <fmt/format.h>

#include "compiler/families/axes.hpp"
#include "compiler/families/float_operand.hpp"

namespace kernmill::compiler {
namespace {

/// Only a ranged size is worth an argument.
std::string size_code(KernelWriter& writer, const Size& size) {
  return writer.code(size.is_ranged() ? size : size.value());
}

std::string axes_code(KernelWriter& writer, const Image& image, const Size& batch) {
  std::vector<Image::Dim> dims{{batch, image.n.stride}, image.c};
  dims.resize(dims.size() + kPixelAxes - image.pixels.size(), {1, 1});
  dims.insert(dims.end(), image.pixels.begin(), image.pixels.end());
  std::vector<std::string> codes;
  for (const Image::Dim& dim : dims) {
    const std::string extent = size_code(writer, dim.extent);
    codes.push_back(fmt::format("{{{}, {}}}", extent, size_code(writer, dim.stride)));
  }
  return fmt::format("{{{}}}", fmt::join(codes, ", "));
}

}  // namespace

std::optional<TransposedSum> TransposedSum::of(const Region& region) {
  if (!region.sliding || region.sliding->kind != SlidingWindow::Kind::data_gradient) return std::nullopt;
  const SlidingWindow& sliding = *region.sliding;
  for (size_t axis = 0; axis < sliding.window.size(); ++axis) {
    const WindowAxis& window = sliding.window[axis];
    const Size beyond = sliding.x.pixels[axis].extent + window.pad_begin - sliding.y.pixels[axis].extent;
    if (window.kernel > 1 || window.stride > 1 || window.pad_begin < 0 || beyond.high() > 0)
      return TransposedSum(region);
  }
  return std::nullopt;
}

void TransposedSum::note_zeros_between_pixels(KernelWriter& writer) {
  writer.define("ZEROS_BETWEEN_PIXELS", 1);
}

std::string TransposedSum::define(KernelWriter& writer, int64_t width) const {
  const SlidingWindow& sliding = region_->sliding.value();
  // The batch is left out where it is the result's slowest axis, so that one binary serves every batch.
  const Image::Dim& batch = sliding.x.n;
  const Size inner_batch = batch.extent * batch.stride == region_->rows() ? 0 : batch.extent;
  std::vector parts{axes_code(writer, sliding.y, 0), axes_code(writer, sliding.w, 0),
                    axes_code(writer, sliding.x, inner_batch)};
  parts.resize(parts.size() + kPixelAxes - sliding.window.size(), "{1, 1, 0}");
  for (size_t axis = 0; axis < sliding.window.size(); ++axis) {
    const WindowAxis& window = sliding.window[axis];
    parts.push_back(fmt::format("{{{}, {}, {}}}", window.stride, window.dilation, window.pad_begin));
    writer.extend_reach(sliding.x.pixels[axis].extent + sliding.y.pixels[axis].extent * window.stride +
                        (window.kernel * window.dilation) + window.pad_begin);
  }
  writer.define("TRANSPOSED_GEOMETRY", fmt::format("{{{}, {}}}", fmt::join(parts, ", "), sliding.groups));
  define_float_operand(writer, "TRANSPOSED_IN", sliding.y.memory);
  define_float_operand(writer, "TRANSPOSED_FILTER", sliding.w.memory);
  writer.require("transposed_sum.cl");
  const std::string in_offset = writer.code(sliding.y.offset);
  return fmt::format("recompute_nans(args, TRANSPOSED_IN + {}, TRANSPOSED_FILTER + {}, at, {}, values);",
                     in_offset, writer.code(sliding.w.offset), width);
}

}  // namespace kernmill::compiler
