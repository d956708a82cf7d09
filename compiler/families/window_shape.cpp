#include "compiler/families/window_shape.hpp"

#include <algorithm>

namespace kernmill::compiler {

WindowShape::WindowShape(const Problem& problem, std::string_view input, std::string_view output,
                         Layout layout, const Window& geometry, bool is_transposed)
    : in(problem, input, layout),
      out(problem, output, layout),
      window(geometry),
      transposed(is_transposed),
      inner(layout == Layout::nhwc ? in.c.extent.value() : 1) {}

int64_t WindowShape::footprint(Pair patch) const {
  int64_t pixels = 1;
  for (size_t axis = 0; axis < 2; ++axis) {
    const int64_t step = transposed ? 1 : window.stride[axis];
    pixels *= std::min(patch[axis] * window.kernel[axis],
                       ((patch[axis] - 1) * step) + ((window.kernel[axis] - 1) * window.dilation[axis]) + 1);
  }
  return pixels;
}

Size WindowShape::patches(Pair patch) const {
  return out.n.extent * ceil_div(out.pixels[0].extent, patch[0]) * ceil_div(out.pixels[1].extent, patch[1]);
}

int64_t WindowShape::reach() const {
  constexpr int64_t kLongestPatch = 8;
  int64_t reach = std::max({(in.n.extent * in.n.stride).value(), (out.n.extent * out.n.stride).value(),
                            in.c.extent.value() * taps()});
  for (size_t axis = 0; axis < 2; ++axis) {
    reach = std::max(reach, ((out.pixels[axis].extent.value() + kLongestPatch) * window.stride[axis]) +
                                (window.kernel[axis] * window.dilation[axis]) + window.pad_begin[axis]);
  }
  return reach;
}

void WindowShape::define(KernelWriter& writer, Pair patch) const {
  writer.define("CHANNELS", in.c.extent);
  writer.define("INNER", inner);
  for (size_t axis = 0; axis < 2; ++axis) {
    // As index_t, since the kernels multiply them with each other.
    const auto define = [&](const std::string& name, Size size) {
      writer.define(name + (axis == 0 ? "_H" : "_W"), std::string_view("(index_t)" + writer.code(size)));
    };
    define("IN", in.pixels[axis].extent);
    define("OUT", out.pixels[axis].extent);
    define("PATCH", patch[axis]);
    define("TAPS", window.kernel[axis]);
    define("STRIDE", window.stride[axis]);
    define("DILATION", window.dilation[axis]);
    define("PAD", window.pad_begin[axis]);
    define("PAD_END", window.pad_end[axis]);
  }
}

std::optional<int64_t> small_group(const Problem& problem, const Convolution& convolution) {
  const Image filter(problem, "w", convolution.layout);
  const int64_t group = filter.c.extent.value();
  const bool is_vector = convolution.layout == Layout::nhwc && (group == 2 || group == 4);
  if ((group != 1 && !is_vector) || !filter.n.extent.is(group * convolution.groups)) return std::nullopt;
  return group;
}

}  // namespace kernmill::compiler
