#include "compiler/families/contraction/tma_view.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "compiler/families/contraction/tensor_core_loop.hpp"

namespace kernmill::compiler {
namespace {

using Loop = Contraction::Loop;

// What is used of the driver's CUtensorMapDataType, CUtensorMapSwizzle and CUtensorMapL2promotion. A plan
// holds their numbers.
enum class MapDataType { float16 = 6, bfloat16 = 9, tfloat32 = 11 };
enum class MapSwizzle { bytes_128 = 3 };
enum class MapL2Promotion { bytes_256 = 3 };

/// As tfloat32, TMA rounds the floats that it loads.
MapDataType data_type(DType dtype) {
  return dtype == DType::float16    ? MapDataType::float16
         : dtype == DType::bfloat16 ? MapDataType::bfloat16
                                    : MapDataType::tfloat32;
}

/// The kernel finds the coordinates of an outer and of a K offset apart, and adds them. That takes
/// offsets that never go back, and a pitch that is the tensor's own. A single line has none, so it must be
/// one run.
bool is_matrix(const GemmOperand& operand) {
  const auto goes_back = [](const Axis& axis) { return axis.step.offset.value() < 0; };
  if (operand.is_padded() || operand.k.empty() || std::ranges::any_of(operand.k, goes_back)) return false;
  return operand.outer.size() == 1 || (operand.outer.empty() && operand.k.size() == 1);
}

}  // namespace

TmaView::TmaView(const Problem& problem, const Memory& memory, bool outer_major, const Sizes& dims)
    : map_{.buffer = memory.buffer,
           .data_type = static_cast<int>(data_type(problem.workload.dtype())),
           .element_strides = {1, 1, 1, 1},
           .swizzle = static_cast<int>(MapSwizzle::bytes_128),
           .l2_promotion = static_cast<int>(MapL2Promotion::bytes_256)},
      outer_major_(outer_major),
      row_elements_(TensorCoreLoop::kRowBytes / problem.element_bytes()),
      dims_(dims) {
  int64_t stride = problem.element_bytes();
  for (const Size dim : dims) {
    if (!map_.global_dim.empty()) map_.global_strides.push_back(stride);
    map_.global_dim.push_back(dim.value());
    stride *= dim.value();
  }
}

std::optional<TmaView> TmaView::tiled(const Problem& problem, const GemmOperand& operand, Size k_run) {
  if (!is_matrix(operand)) return std::nullopt;
  const bool along_k = operand.along_k();
  const int64_t chunk = problem.widest_vector();
  if (operand.vector(along_k, chunk) != chunk || (!along_k && problem.element_bytes() != 2))
    return std::nullopt;
  if (operand.k.back().extent.value() % k_run.value() != 0) return std::nullopt;

  const Axis outer = operand.outer.empty() ? Axis{1, {extent_of(operand.k)}} : operand.outer[0];
  const Size length = along_k ? k_run : outer.extent;
  const Size lines = along_k ? outer.extent : k_run;
  const Size pitch = (along_k ? outer : operand.k.back()).step.offset;
  const Size elements = product(operand.tensor->shape);
  const int64_t plane = pitch.value() * lines.value();
  if (!length.multiple_of(chunk) || pitch.value() % length.value() != 0 || elements.value() % plane != 0)
    return std::nullopt;
  // Whether there is a rest must not hang on the batch's size, so it follows from the loops.
  const bool has_rest =
      std::ranges::any_of(operand.batch,
                          [&](const Axis& axis) { return axis.step.offset.value() >= plane; }) ||
      std::ranges::any_of(operand.k, [&](const Axis& axis) {
        return axis.step.offset.value() >= plane && &axis != &operand.k.back();
      });
  if (!has_rest && elements.value() != plane) return std::nullopt;
  const Size gap = pitch.value() == length.value() ? 1 : ceil_div(pitch, length);
  return TmaView(problem, operand.tensor->memory, !along_k,
                 {length, gap, lines, has_rest ? Size::varying(elements.value() / plane) : 1});
}

std::optional<TmaView> TmaView::image(const Problem& problem, const Contraction& contraction, size_t side) {
  const auto* convolution = std::get_if<Convolution>(&problem.workload.op());
  const Contraction::Operand& operand = side == 0 ? contraction.a : contraction.b;
  if (convolution == nullptr || !contraction.channels_last || operand.image[0] == 0) return std::nullopt;

  const bool pixels_are_k = problem.output().name == "dw";
  const auto tensor = side == 0 ? &Loop::a : &Loop::b;
  const Contraction::Loops& outer = side == 0 ? contraction.rows : contraction.columns;
  const Contraction::Loops& pixels = pixels_are_k ? contraction.k : outer;
  const Contraction::Loops& taps = pixels_are_k ? outer : contraction.k;
  const Sizes& shape = operand.shape;
  TmaView view(problem, operand.memory, pixels_are_k, {shape[3], shape[2], shape[1], shape[0]});

  // TMA pads only at the end of all channels, and not where a group or a tap's columns end.
  const bool whole_rows = taps.back().extent.multiple_of(view.row_elements_);
  if (!shape[3].multiple_of(problem.widest_vector()) ||
      (!whole_rows && (convolution->groups > 1 || pixels_are_k)) ||
      (pixels_are_k && problem.element_bytes() != 2)) {
    return std::nullopt;
  }
  for (const size_t axis : {size_t{1}, size_t{0}}) {
    const Loop& positions = pixels[1 + axis];
    const int64_t stride = (axis == 0 ? (positions.*tensor).h : (positions.*tensor).w).value();
    const auto [lower, highest] = pixel_range(operand, taps, tensor, axis);
    const int64_t upper = lower + ((positions.extent.value() - 1) * stride) - (operand.image[axis] - 1);
    if (stride > 8 || std::min(lower, upper) < -128 || std::max(lower, upper) > 127 || highest - lower > 255)
      return std::nullopt;
    view.map_.element_strides[2 - axis] = stride;
    view.map_.lower_corner.push_back(lower);
    view.map_.upper_corner.push_back(upper);
  }
  return view;
}

void TmaView::define(KernelWriter& writer, ConfigStruct& operand, std::string_view name, int64_t tile) const {
  TensorMap map = map_;
  const int64_t lines = outer_major_ ? row_elements_ : tile;
  std::string view;
  if (map.lower_corner.empty()) {
    operand.add_type("View", "TiledView");
    map.box_dim = {row_elements_, 1, lines, 1};
    const std::string length = writer.code(dims_[0]);
    const std::string gap = writer.code(dims_[1]);
    view = fmt::format("{{{}, {}, {}, {}}}", length, gap, writer.code(dims_[2]), !dims_[3].is(1));
  } else {
    operand.add_type("View", "Im2colView");
    map.channels_per_pixel = row_elements_;
    map.pixels_per_column = lines;
    view = fmt::format("{{{}, {}, {}, {}, {}, {}}}", dims_[2].value(), dims_[1].value(), dims_[0].value(),
                       map.lower_corner[1], map.lower_corner[0], outer_major_);
  }
  operand.add_function({"View", "view", "Args args", std::move(view)});
  writer.tensor_map(name, std::move(map));
}

}  // namespace kernmill::compiler
