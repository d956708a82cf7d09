#include "compiler/families/contraction/address_code.hpp"

#include <algorithm>
#include <array>
#include <string>

#include <fmt/core.h>

namespace kernmill::compiler {
namespace {

using Loop = Contraction::Loop;

constexpr const char* kIndex = "Args args, index_t index";
constexpr const char* kPhaseAndIndex = "Args args, index_t phase, index_t index";
constexpr std::array kParts{&Stride::offset, &Stride::h, &Stride::w};

std::string coordinate_code(KernelWriter& writer, const Axes& axes) {
  std::array<std::string, 3> parts;
  for (size_t part = 0; part < 3; ++part) parts[part] = offset_code(writer, axes, "index", kParts[part]);
  return fmt::format("coordinate_at({}, {}, {})", parts[0], parts[1], parts[2]);
}

/// The entry for the running `phase` in a list by the phases of one image axis.
std::string by_phase(KernelWriter& writer, const Contraction& contraction, size_t axis,
                     const std::vector<int64_t>& values) {
  if (std::ranges::count(values, values.front()) == std::ssize(values)) return writer.code(values.front());
  return fmt::format("{}[phase {} {}]", writer.table(values), axis == 0 ? '/' : '%',
                     contraction.phase_taps[1].size());
}

InlineFunction origin_function(KernelWriter& writer, const Contraction& contraction,
                               const Contraction::Operand& operand, const Axes& batch) {
  std::array<std::string, 3> origin;
  for (size_t part = 0; part < 3; ++part) {
    origin[part] = writer.code(operand.origin.*kParts[part]);
    for (size_t axis = 0; axis < 2; ++axis) {
      std::vector<int64_t> values;
      for (const Stride& stride : operand.phase_origins[axis])
        values.push_back((stride.*kParts[part]).value());
      if (!values.empty()) origin[part] += " + " + by_phase(writer, contraction, axis, values);
    }
  }
  return {"Coordinate", "origin", kPhaseAndIndex,
          fmt::format("plus(coordinate_at({}, {}, {}), {})", origin[0], origin[1], origin[2],
                      coordinate_code(writer, batch))};
}

InlineFunction inside_function(const Contraction::Operand& operand) {
  const auto bound = [&](size_t axis) {
    return operand.image[axis] == 0
               ? "true"
               : fmt::format("within(coordinate.{}, {})", "hw"[axis], operand.image[axis]);
  };
  return {"bool", "inside", "Coordinate coordinate", fmt::format("{} & {}", bound(0), bound(1))};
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
