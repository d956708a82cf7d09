#include "compiler/families/contraction/tma_view.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <span>
#include <utility>

#include <fmt/core.h>

#include "compiler/families/contraction/tensor_core_loop.hpp"

namespace kernmill::compiler {
namespace {

using Loop = Contraction::Loop;

// What is used of the driver's CUtensorMapDataType, CUtensorMapSwizzle and CUtensorMapL2promotion. A plan
// holds their numbers.
enum class MapDataType { uint8 = 0, float16 = 6, bfloat16 = 9, tfloat32 = 11 };
enum class MapSwizzle { bytes_32 = 1, bytes_64 = 2, bytes_128 = 3 };
enum class MapL2Promotion { bytes_128 = 2, bytes_256 = 3 };

/// As tfloat32, TMA rounds the floats that it loads.
MapDataType data_type(DType dtype) {
  if (size_of(dtype) == 1) return MapDataType::uint8;
  return dtype == DType::float16    ? MapDataType::float16
         : dtype == DType::bfloat16 ? MapDataType::bfloat16
                                    : MapDataType::tfloat32;
}

MapSwizzle swizzle_of(int64_t row_bytes) {
  return row_bytes == 32   ? MapSwizzle::bytes_32
         : row_bytes == 64 ? MapSwizzle::bytes_64
                           : MapSwizzle::bytes_128;
}

/// The wider promotion fetches a row's next step early, but slows down rows that straddle L2's lines.
MapL2Promotion promotion_of(const Size& line_bytes) {
  return line_bytes.multiple_of(TensorCoreLoop::kRowBytes) ? MapL2Promotion::bytes_256
                                                           : MapL2Promotion::bytes_128;
}

/// The kernel finds the coordinates of an outer and of a K offset apart, and adds them. That takes
/// offsets that never go back, and a pitch that is the tensor's own. A single line has none, so it must be
/// one run.
bool is_matrix(const GemmOperand& operand) {
  const auto goes_back = [](const Axis& axis) { return axis.step.offset.low() < 0; };
  if (operand.is_padded() || operand.k.empty() || std::ranges::any_of(operand.k, goes_back)) return false;
  return operand.outer.size() == 1 || (operand.outer.empty() && operand.k.size() == 1);
}

/// Empty if there is a remainder. A size that only varies is judged by the value that it has.
std::optional<Size> quotient(const Size& a, const Size& b) {
  if (b.low() < 1) return std::nullopt;
  if (a == b) return 1;
  if (a.is_ranged() || b.is_ranged()) return exact_quotient(a, b);
  return a.value() % b.value() == 0 ? std::optional(a / b) : std::nullopt;
}

std::vector<Image::Dim> dense_dims(const Sizes& extents) {
  std::vector<Image::Dim> dims;
  for (const Size& extent : extents)
    dims.push_back({extent, dims.empty() ? 1 : dims.back().stride * dims.back().extent});
  return dims;
}

/// Adds a dim for each of `parts`, and makes each loop's step one along such a dim. False if they are too
/// few.
bool map_loops(Contraction::Loops& loops, Stride Loop::* tensor, std::span<Size Stride::* const> parts,
               std::vector<Image::Dim>& dims) {
  const size_t first = dims.size();
  for (Loop& loop : std::views::reverse(loops)) {
    const Size step = std::exchange(loop.*tensor, {}).offset;
    if (step.is(0)) continue;
    if (dims.size() == first || step != dims.back().stride * dims.back().extent) {
      if (dims.size() == first + parts.size()) return false;
      dims.push_back({1, step});
    }
    loop.*tensor.*parts[dims.size() - first - 1] = dims.back().extent;
    dims.back().extent = dims.back().extent * loop.extent;
  }
  // Any stride would do for what has one element, so it is as in a dense tensor.
  while (dims.size() < first + parts.size()) {
    const Size dense = dims.back().stride * dims.back().extent;
    dims.push_back({1, dims.size() > 1 ? dense : ceil_div(dense, kFullAlignment) * kFullAlignment});
  }
  return true;
}

}  // namespace

std::optional<TmaView> TmaView::of(Kind kind, const Memory& memory, bool outer_major, const Dims& dims) {
  // Nothing transposes bytes.
  if (memory.alignment < kFullAlignment || (outer_major && memory.element_bytes() == 1)) return std::nullopt;
  TmaView view;
  view.kind_ = kind;
  view.outer_major_ = outer_major;
  view.element_bytes_ = memory.element_bytes();
  view.map_ = {.buffer = memory.buffer,
               .data_type = static_cast<int>(data_type(memory.dtype)),
               .element_strides = {1, 1, 1, 1},
               .l2_promotion = static_cast<int>(promotion_of(dims[1].stride * memory.element_bytes()))};
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const auto& [extent, stride] = dims[axis];
    if (extent.low() < 1) return std::nullopt;
    view.dims_.push_back(dims[axis]);
    view.map_.global_dim.push_back(note_size(view.formulas_, fmt::format("/global_dim/{}", axis), extent));
    if (axis == 0) continue;
    const Size bytes = stride * memory.element_bytes();
    if (bytes.low() < 1 || !bytes.multiple_of(kFullAlignment)) return std::nullopt;
    view.map_.global_strides.push_back(
        note_size(view.formulas_, fmt::format("/global_strides/{}", axis - 1), bytes));
  }
  return view;
}

std::optional<TmaView> TmaView::tiled(const GemmOperand& operand, const Size& k_run) {
  const std::optional<Size>& elements = operand.tensor->dense_elements;
  if (!elements || !is_matrix(operand)) return std::nullopt;
  const bool along_k = operand.along_k();
  const int64_t chunk = kFullAlignment / operand.tensor->memory.element_bytes();
  if (operand.vector(along_k, chunk) != chunk || !quotient(operand.k.back().extent, k_run))
    return std::nullopt;

  const Axis outer = operand.outer.empty() ? Axis{1, {extent_of(operand.k)}} : operand.outer[0];
  const Size length = along_k ? k_run : outer.extent;
  const Size lines = along_k ? outer.extent : k_run;
  const Size pitch = (along_k ? outer : operand.k.back()).step.offset;
  const Size plane = pitch * lines;
  const std::optional<Size> gap = quotient(pitch, length);
  const std::optional<Size> rest = quotient(*elements, plane);
  if (!gap || !rest) return std::nullopt;
  // Whether there is a rest must not hang on the batch's size, so it follows from the loops.
  const auto leaves_plane = [&](const Axis& axis) { return axis.step.offset.high() >= plane.high(); };
  const bool has_rest = std::ranges::any_of(operand.batch, leaves_plane) ||
                        std::any_of(operand.k.begin(), operand.k.end() - 1, leaves_plane);
  if (!has_rest && !rest->is(1)) return std::nullopt;
  return of(Kind::tiled, operand.tensor->memory, !along_k,
            dense_dims({length, *gap, lines, has_rest ? rest->as_argument() : 1}));
}

std::optional<TmaView> TmaView::image(const Contraction& contraction, size_t side, int64_t row_bytes) {
  const Contraction::Operand& operand = side == 0 ? contraction.a : contraction.b;
  if (!operand.pitched) return std::nullopt;
  const Image& image = *operand.pitched;
  if (!(image.offset * image.memory.element_bytes()).multiple_of(kFullAlignment)) return std::nullopt;

  const bool pixels_are_k = contraction.pixels_are_k;
  const auto tensor = side == 0 ? &Loop::a : &Loop::b;
  const Contraction::Loops& outer = side == 0 ? contraction.rows : contraction.columns;
  const Contraction::Loops& pixels = pixels_are_k ? contraction.k : outer;
  const Contraction::Loops& taps = pixels_are_k ? outer : contraction.k;
  // The map takes in the channels that lie before a slice. No box goes there.
  std::optional<TmaView> view =
      of(Kind::image, operand.memory, pixels_are_k,
         {{image.offset + image.c.extent, 1}, image.pixels[1], image.pixels[0], image.n});
  if (!view) return std::nullopt;

  // TMA pads only at the end of all channels, and not where a group or a tap's columns end.
  const bool whole_rows = taps.back().extent.multiple_of(row_bytes / view->element_bytes_);
  if (!whole_rows && (!extent_of(contraction.batch).is(1) || pixels_are_k)) return std::nullopt;
  for (const size_t axis : {size_t{2}, size_t{1}}) {
    const Loop& positions = pixels[axis];
    const int64_t stride = (positions.*tensor.*kPixelParts[axis]).value();
    const auto [lower, highest] = pixel_range(operand, taps, tensor, axis);
    const int64_t upper = lower + ((positions.extent.value() - 1) * stride) - (operand.image[axis] - 1);
    if (stride > 8 || std::min(lower, upper) < -128 || std::max(lower, upper) > 127 || highest - lower > 255)
      return std::nullopt;
    view->map_.element_strides[3 - axis] = stride;
    view->map_.lower_corner.push_back(lower);
    view->map_.upper_corner.push_back(upper);
  }
  return view;
}

std::optional<TmaView> TmaView::strided(Contraction& contraction, size_t side) {
  const GemmOperand loops = operands_of(contraction)[side];
  const bool along_k = loops.along_k();
  const Axes& run = along_k ? loops.k : loops.outer;
  const Axes& lines = along_k ? loops.outer : loops.k;
  const Memory& memory = loops.tensor->memory;
  const Size& offset = loops.tensor->origin.offset;
  const bool has_lines = !lines.empty();
  if (run.size() != 1 || lines.size() > 1 || !run[0].step.offset.is(1) ||
      (has_lines && lines[0].step.offset.low() < 1) ||
      !(offset * memory.element_bytes()).multiple_of(kFullAlignment)) {
    return std::nullopt;
  }

  Contraction mapped = contraction;
  const auto tensor = side == 0 ? &Loop::a : &Loop::b;
  Contraction::Loops& outer = side == 0 ? mapped.rows : mapped.columns;
  Dims dims{{run[0].extent, 1}};
  if (!map_loops(along_k ? outer : mapped.k, tensor, std::array{&Stride::w}, dims) ||
      !map_loops(mapped.batch, tensor, std::array{&Stride::h, &Stride::d}, dims)) {
    return std::nullopt;
  }
  // A map begins where its buffer does, and so takes in what lies before the operand. No box goes there.
  Stride& origin = (side == 0 ? mapped.a : mapped.b).origin;
  origin.w = offset.is(0) || !has_lines ? 0 : offset / dims[1].stride;
  origin.offset = offset - origin.w * dims[1].stride;
  dims[0].extent = dims[0].extent + max(origin.offset, 0);
  dims[1].extent = dims[1].extent + origin.w;

  std::optional<TmaView> view = of(Kind::strided, memory, !along_k, dims);
  if (view) contraction = std::move(mapped);
  return view;
}

void TmaView::define(KernelWriter& writer, ConfigStruct& operand, std::string_view name, int64_t tile,
                     int64_t blocks, int64_t row_bytes) const {
  TensorMap map = map_;
  const int64_t step = row_bytes / element_bytes_;
  const int64_t lines = outer_major_ ? step : tile / blocks;
  const int64_t width = outer_major_ ? std::min(tile, TensorCoreLoop::kRowBytes / element_bytes_) : step;
  map.swizzle = static_cast<int>(swizzle_of(width * element_bytes_));
  std::string view = "{}";
  if (kind_ == Kind::tiled) {
    operand.add_type("View", "TiledView");
    map.box_dim = {width, 1, lines, 1};
    const std::string length = writer.code(dims_[0].extent);
    const std::string gap = writer.code(dims_[1].extent);
    view =
        fmt::format("{{{}, {}, {}, {}}}", length, gap, writer.code(dims_[2].extent), !dims_[3].extent.is(1));
  } else if (kind_ == Kind::strided) {
    operand.add_type("View", "StridedView");
    map.box_dim = {width, lines, 1, 1};
  } else {
    operand.add_type("View", "Im2colView");
    map.channels_per_pixel = width;
    map.pixels_per_column = lines;
    view = fmt::format("{{{}, {}, {}, {}, {}, {}}}", dims_[3].stride.value(), dims_[2].stride.value(),
                       dims_[1].stride.value(), map.lower_corner[1], map.lower_corner[0], outer_major_);
  }
  operand.add_function({"View", "view", "Args args", std::move(view)});
  writer.tensor_map(name, std::move(map), formulas_);
}

}  // namespace kernmill::compiler
