#include "compiler/families/transposed_sum.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "compiler/families/window_shape.hpp"

namespace kernmill::compiler {
namespace {

/// The extent of `n` is left out, since one binary serves every batch.
std::string axes_code(const Image& image) {
  const auto code = [](const Image::Dim& dim) {
    return fmt::format("{{{}, {}}}", dim.extent.value(), dim.stride.value());
  };
  return fmt::format("{{{}, {}, {}, {}}}", code({0, image.n.stride}), code(image.c), code(image.pixels[0]),
                     code(image.pixels[1]));
}

std::string window_code(const Window& window, size_t axis) {
  return fmt::format("{{{}, {}, {}}}", window.stride[axis], window.dilation[axis], window.pad_begin[axis]);
}

}  // namespace

std::optional<TransposedSum> TransposedSum::of(const Problem& problem) {
  const auto* op = std::get_if<Convolution>(&problem.workload.op());
  const std::string& output = problem.output().name;
  if (op == nullptr || op->kind == Convolution::Kind::forward || output == "dw" || problem.is_empty())
    return std::nullopt;
  const Window& window = op->window;
  if (window.kernel == Pair{1, 1} && window.stride == Pair{1, 1} && op->output_padding == Pair{0, 0})
    return std::nullopt;

  const std::string input = output == "dx" ? "dy" : "x";
  const auto axes = [&](std::string_view tensor) { return axes_code(Image(problem, tensor, op->layout)); };
  std::string geometry = fmt::format("{{{}, {}, {}, {}, {}, {}}}", axes(input), axes("w"), axes(output),
                                     window_code(window, 0), window_code(window, 1), op->groups);
  // As the forward convolution, which goes from the output to the input.
  const int64_t reach = WindowShape(problem, output, input, op->layout, window).reach();
  return TransposedSum(input, std::move(geometry),
                       std::max(reach, element_count(problem.workload.input("w")->shape)));
}

std::string TransposedSum::define(KernelWriter& writer, int64_t width) const {
  writer.define("TRANSPOSED_GEOMETRY", std::string_view(geometry_));
  writer.extend_reach(reach_);
  writer.add_file("transposed_sum.cl");
  const std::string in = writer.read({input_});
  return fmt::format("recompute_nans({}, {}, at, {}, values);", in, writer.read({"w"}), width);
}

}  // namespace kernmill::compiler
