#include "compiler/families/contraction/prepared_panels.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "compiler/families/contraction/address_code.hpp"
#include "compiler/families/contraction/main_loop.hpp"
#include "compiler/families/float_operand.hpp"

namespace kernmill::compiler {
namespace {

bool varies(const GemmOperand& operand) {
  const auto has_varying_size = [](const Axes& axes) {
    return std::ranges::any_of(
        axes, [](const Axis& axis) { return axis.extent.varies() || axis.step.offset.varies(); });
  };
  return operand.tensor->origin.offset.varies() || has_varying_size(operand.batch) ||
         has_varying_size(operand.outer) || has_varying_size(operand.k);
}

}  // namespace

std::optional<PreparedPanels> PreparedPanels::of(const Problem& problem, const Contraction& contraction) {
  for (const size_t side : {size_t{1}, size_t{0}}) {
    const Memory& memory = (side == 0 ? contraction.a : contraction.b).memory;
    // Panels hold floats, and whoever quantises weights to bytes has no room for those.
    if (!problem.may_prepare(memory) || memory.element_bytes() == 1) continue;
    // A group's rows begin anywhere in a strip.
    if (contraction.grouped && side == 0) continue;
    PreparedPanels prepared(problem, contraction, side);
    if (!varies(operands_of(prepared.contraction_)[side])) return prepared;
  }
  return std::nullopt;
}

PreparedPanels::PreparedPanels(const Problem& problem, Contraction contraction, size_t side)
    : problem_(problem),
      side_(side),
      contraction_(std::move(contraction)),
      extent_(extent_of(side == 0 ? contraction_.rows : contraction_.columns)),
      k_extent_(extent_of(contraction_.k)) {
  const auto stays = [side](const Contraction::Loop& loop) {
    return (side == 0 ? loop.a : loop.b) == Stride{};
  };
  for (const Contraction::Loop& loop : std::views::reverse(contraction_.batch)) {
    plane_axes_.insert(plane_axes_.begin(), {loop.extent, {stays(loop) ? 0 : planes_}});
    if (!stays(loop)) planes_ = planes_ * loop.extent;
  }
  std::erase_if(contraction_.batch, stays);
}

int64_t PreparedPanels::blocks(int64_t strip) const {
  return contraction_.phases() * planes_.value() * ceil_div(extent_.value(), strip);
}

Memory PreparedPanels::panels(int64_t strip) const {
  return problem_.scratch("panels", DType::float32, k_extent_ * strip * blocks(strip));
}

bool PreparedPanels::fits(int64_t strip) const {
  const int64_t room = std::min(problem_.scratch_allowance(), problem_.model.limits().max_buffer_bytes);
  return blocks(strip) <= room / size_of(DType::float32) / strip / k_extent_.value();
}

void PreparedPanels::emit(int64_t strip, KernelWriter& writer, Candidate& candidate) const {
  const GemmOperand operand = operands_of(contraction_)[side_];
  const Memory memory = panels(strip);
  const int64_t strips = ceil_div(extent_.value(), strip);

  KernelWriter preparer(problem_, operand.is_padded() ? contraction_.reach() : 0);
  preparer.add(k_extent_function(preparer, contraction_).code());
  define_float_operand(preparer, "IN", operand.tensor->memory);
  for (const InlineFunction& function : operand_functions(preparer, contraction_, operand))
    preparer.add(function.code("in_"));
  preparer.define("PANELS", preparer.write(memory));
  preparer.define("EXTENT", extent_);
  preparer.define("STRIP", strip);
  preparer.define("STRIPS", strips);
  preparer.define("PLANES", planes_);
  preparer.define("K_EXTENT", k_extent_);
  candidate.steps.push_back(std::move(preparer).finish("contraction/panel_preparer.cl", blocks(strip), 1));
  candidate.steps.back().launch.once = true;
  candidate.buffers.push_back(prepared_buffer(memory));

  writer.define(macro_of(operand, "PANELS"), writer.read(memory));
  writer.define(macro_of(operand, "STRIPS"), strips);
  writer.define(macro_of(operand, "PLANES"), planes_);
  writer.define("K_EXTENT", k_extent_);
  define_offset(writer, side_ == 0 ? "a_plane" : "b_plane", merged(plane_axes_));
}

}  // namespace kernmill::compiler
