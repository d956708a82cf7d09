#include "compiler/families/contraction/address_code.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include <fmt/format.h>

namespace kernmill::compiler {
namespace {

using Loop = Contraction::Loop;

constexpr const char* kIndex = "Args args, index_t index";
constexpr const char* kPhaseAndIndex = "Args args, index_t phase, index_t index";
constexpr std::array kParts{&Stride::offset, &Stride::d, &Stride::h, &Stride::w};

using Parts = std::array<std::string, kParts.size()>;

std::string coordinate_code(const Parts& parts) {
  return fmt::format("coordinate_at({})", fmt::join(parts, ", "));
}

std::string coordinate_code(KernelWriter& writer, const Axes& axes) {
  Parts parts;
  for (size_t part = 0; part < parts.size(); ++part)
    parts[part] = offset_code(writer, axes, "index", kParts[part]);
  return coordinate_code(parts);
}

/// The entry for the running `phase` in a list by the phases of one image axis, times `scale`.
std::string by_phase(KernelWriter& writer, const Contraction& contraction, size_t axis,
                     std::vector<int64_t> values, const Size& scale = 1) {
  if (scale.is(0) || std::ranges::count(values, values.front()) == std::ssize(values))
    return writer.code(scale * values.front());
  for (int64_t& value : values) value *= scale.varies() ? 1 : scale.value();
  std::string index = "phase";
  if (contraction.phases(axis + 1) > 1) index += fmt::format(" / {}", contraction.phases(axis + 1));
  if (contraction.phases() > contraction.phases(axis)) index += fmt::format(" % {}", values.size());
  const std::string entry = fmt::format("{}[{}]", writer.table(values), index);
  return scale.varies() ? fmt::format("{} * {}", entry, writer.code(scale)) : entry;
}

InlineFunction origin_function(KernelWriter& writer, const Contraction& contraction,
                               const Contraction::Operand& operand, const Axes& batch) {
  Parts origin;
  for (size_t part = 0; part < origin.size(); ++part) {
    origin[part] = writer.code(operand.origin.*kParts[part]);
    for (size_t axis = 0; axis < kPixelAxes; ++axis) {
      const auto& [step, counts] = operand.phase_origins[axis];
      if (!counts.empty())
        origin[part] += " + " + by_phase(writer, contraction, axis, counts, step.*kParts[part]);
    }
  }
  return {"Coordinate", "origin", kPhaseAndIndex,
          fmt::format("plus({}, {})", coordinate_code(origin), coordinate_code(writer, batch))};
}

InlineFunction inside_function(const Contraction::Operand& operand) {
  std::vector<std::string> bounds;
  for (size_t axis = 0; axis < kPixelAxes; ++axis) {
    if (operand.image[axis] != 0)
      bounds.push_back(fmt::format("within(coordinate.{}, {})", "dhw"[axis], operand.image[axis]));
  }
  return {"bool", "inside", "Coordinate coordinate",
          bounds.empty() ? "true" : fmt::to_string(fmt::join(bounds, " & "))};
}

}  // namespace

InlineFunction k_extent_function(KernelWriter& writer, const Contraction& contraction) {
  Size even = 1;
  std::string uneven;
  for (const Loop& loop : contraction.k) {
    if (!loop.phase_axis) {
      even = even * loop.extent;
      continue;
    }
    const size_t axis = *loop.phase_axis;
    writer.add(fmt::format("INLINE index_t taps{}(index_t phase) {{ return {}; }}\n", axis,
                           by_phase(writer, contraction, axis, contraction.phase_taps[axis])));
    uneven += fmt::format(" * taps{}(phase)", axis);
  }
  return {"index_t", "k_extent", "Args args, index_t phase", writer.code(even) + uneven};
}

std::vector<InlineFunction> operand_functions(KernelWriter& writer, const Contraction& contraction,
                                              const GemmOperand& operand) {
  return {origin_function(writer, contraction, *operand.tensor, operand.batch),
          inside_function(*operand.tensor),
          {"Coordinate", "outer", kIndex, coordinate_code(writer, operand.outer)},
          {"Coordinate", "k", kPhaseAndIndex, coordinate_code(writer, operand.k)}};
}

std::vector<InlineFunction> result_functions(KernelWriter& writer, const Contraction& contraction) {
  return {
      origin_function(writer, contraction, contraction.out, axes_of(contraction.batch, &Loop::out)),
      inside_function(contraction.out),
      {"Coordinate", "row", kIndex, coordinate_code(writer, axes_of(contraction.rows, &Loop::out))},
      {"Coordinate", "column", kIndex, coordinate_code(writer, axes_of(contraction.columns, &Loop::out))}};
}

}  // namespace kernmill::compiler
