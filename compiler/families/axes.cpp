#include "compiler/families/axes.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace kernmill::compiler {
namespace {

bool continues(const Axis& outer, const Axis& inner) {
  return outer.extent_code.empty() && inner.extent_code.empty() && inner.step * inner.extent == outer.step;
}

std::string extent_code(KernelWriter& writer, const Axis& axis) {
  // A kernel may form an address before it sees that there is nothing to do.
  return axis.extent_code.empty() ? writer.code(axis.extent)
                                  : fmt::format("index_max({}, 1)", axis.extent_code);
}

}  // namespace

Axes axes_of(const Sizes& extents, const Sizes& strides) {
  Axes axes;
  for (size_t axis = 0; axis < extents.size(); ++axis) axes.push_back({extents[axis], {strides[axis]}});
  return merged(axes);
}

Axes merged(const Axes& axes) {
  Axes fewer;
  for (const Axis& axis : axes) {
    if (axis.extent.is(1)) continue;
    if (!fewer.empty() && continues(fewer.back(), axis)) {
      fewer.back() = {fewer.back().extent * axis.extent, axis.step};
    } else {
      fewer.push_back(axis);
    }
  }
  return fewer;
}

Size extent_of(const Axes& axes) {
  Size extent = 1;
  for (const Axis& axis : axes) extent = extent * axis.extent;
  return extent;
}

bool runs_evenly(const Axes& axes, int64_t length) {
  if (length == 1) return true;
  return !axes.empty() && axes.back().extent.multiple_of(length) && axes.back().extent_code.empty() &&
         !axes.back().step.crosses_pixels();
}

bool steps_are_aligned(const Axes& axes, int64_t width) {
  return std::ranges::all_of(axes, [&](const Axis& axis) { return axis.step.offset.multiple_of(width); });
}

bool is_vector(const Axes& axes, int64_t width) {
  if (width == 1) return true;
  return runs_evenly(axes, width) && axes.back().step.offset.is(1) &&
         steps_are_aligned({axes.begin(), axes.end() - 1}, width);
}

std::string offset_code(KernelWriter& writer, const Axes& axes, std::string_view index, Size Stride::* part) {
  const auto moves = [&](const Axis& axis) { return !(axis.step.*part).is(0); };
  const auto slowest = std::ranges::find_if(axes, moves);
  std::vector<std::string> terms;
  // Unsigned division by a constant is cheaper than signed.
  std::string rest = fmt::format("(uindex_t)({})", index);
  for (auto axis = axes.end(); axis != slowest;) {
    --axis;
    const std::string extent = axis == axes.begin() ? "" : extent_code(writer, *axis);
    if (moves(*axis)) {
      const std::string digit = fmt::format("(index_t)({}{}{})", rest, extent.empty() ? "" : " % ", extent);
      const Size step = axis->step.*part;
      terms.push_back(step.is(1) ? digit : fmt::format("{} * {}", digit, writer.code(step)));
    }
    rest += " / " + extent;
  }
  return terms.empty() ? "0" : fmt::format("{}", fmt::join(terms, " + "));
}

void define_offset(KernelWriter& writer, std::string_view name, const Axes& axes) {
  writer.add(fmt::format("INLINE index_t {}(Args args, index_t index) {{ return {}; }}\n", name,
                         offset_code(writer, axes, "index")));
}

}  // namespace kernmill::compiler
