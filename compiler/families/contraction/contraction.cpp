#include "compiler/families/contraction/contraction.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>

#include <fmt/core.h>

namespace kernmill::compiler {
namespace {

using Loop = Contraction::Loop;

/// Whether every offset where a run may start, apart from the run's own axes, is aligned to `width`.
bool starts_are_aligned(const Contraction::Operand& operand, const Axes& batch, const Axes& other,
                        int64_t width) {
  const auto phases_are_aligned = [&](const Contraction::PhaseOrigins& origins) {
    return std::ranges::all_of(
        origins.counts, [&](int64_t count) { return (origins.step.offset * count).multiple_of(width); });
  };
  return operand.origin.offset.multiple_of(width) && steps_are_aligned(batch, width) &&
         steps_are_aligned(other, width) && std::ranges::all_of(operand.phase_origins, phases_are_aligned);
}

int64_t widest_vector(const Contraction::Operand& operand, const Axes& batch, const Axes& along,
                      const Axes& other, int64_t most) {
  if (operand.memory.alignment < kFullAlignment) most = std::min(most, operand.memory.widest_vector());
  while (!is_vector(along, most) || !starts_are_aligned(operand, batch, other, most)) most /= 2;
  return most;
}

int64_t magnitude(const Stride& stride) {
  int64_t most = 0;
  for (const Size* part : {&stride.offset, &stride.d, &stride.h, &stride.w})
    most = std::max({most, part->high(), -part->low()});
  return most;
}

void drop_idle_bounds(Contraction& contraction, Contraction::Operand& operand, Stride Loop::* tensor) {
  Contraction::Loops all = contraction.rows;
  all.insert(all.end(), contraction.columns.begin(), contraction.columns.end());
  all.insert(all.end(), contraction.k.begin(), contraction.k.end());
  for (size_t axis = 0; axis < kPixelAxes; ++axis) {
    if (operand.image[axis] == 0) continue;
    const auto [lowest, highest] = pixel_range(operand, all, tensor, axis);
    if (lowest < 0 || highest >= operand.image[axis]) continue;
    const auto part = kPixelParts[axis];
    operand.image[axis] = 0;
    operand.origin.*part = 0;
    operand.phase_origins[axis].step.*part = 0;
    for (Contraction::Loops* loops : {&contraction.rows, &contraction.columns, &contraction.k}) {
      for (Loop& loop : *loops) loop.*tensor.*part = 0;
    }
  }
}

}  // namespace

Pair pixel_range(const Contraction::Operand& operand, const Contraction::Loops& loops, Stride Loop::* tensor,
                 size_t axis) {
  const auto part = kPixelParts[axis];
  Pair range{(operand.origin.*part).value(), (operand.origin.*part).value()};
  if (const auto& [step, counts] = operand.phase_origins[axis]; !counts.empty()) {
    const auto [lowest, highest] = std::ranges::minmax(counts);
    range = {range[0] + (lowest * (step.*part).value()), range[1] + (highest * (step.*part).value())};
  }
  for (const Loop& loop : loops) {
    const int64_t travel = (loop.*tensor.*part).value() * (loop.extent.high() - 1);
    range[travel < 0 ? 0 : 1] += travel;
  }
  return range;
}

Contraction without_idle_bounds(Contraction contraction, std::optional<size_t> kept) {
  if (kept != 0U) drop_idle_bounds(contraction, contraction.a, &Loop::a);
  if (kept != 1U) drop_idle_bounds(contraction, contraction.b, &Loop::b);
  drop_idle_bounds(contraction, contraction.out, &Loop::out);
  return contraction;
}

void keep_one_axis(Contraction& contraction, size_t side) {
  Contraction::Loops& loops = side == 0 ? contraction.rows : contraction.columns;
  const auto tensor = side == 0 ? &Loop::a : &Loop::b;
  if (loops.empty()) return;
  auto first = loops.end() - 1;
  while (first != loops.begin() && first[-1].*tensor == (*first).*tensor * first->extent) --first;
  contraction.batch.insert(contraction.batch.end(), loops.begin(), first);
  loops.erase(loops.begin(), first);
  // In the order of the result, where loops are most likely to merge.
  std::ranges::stable_sort(contraction.batch, std::greater(), [](const Loop& loop) {
    return std::pair(loop.out.offset.high(), loop.extent.high());
  });
}

int64_t Contraction::phases(size_t first) const {
  int64_t count = 1;
  for (size_t axis = first; axis < kPixelAxes; ++axis)
    count *= std::max<int64_t>(1, std::ssize(phase_taps[axis]));
  return count;
}

double Contraction::mean_k() const {
  double mean = 1;
  for (const Loop& loop : k) {
    if (!loop.phase_axis) {
      mean *= static_cast<double>(loop.extent.high());
      continue;
    }
    const std::vector<int64_t>& taps = phase_taps[*loop.phase_axis];
    mean *= std::accumulate(taps.begin(), taps.end(), 0.0) / static_cast<double>(taps.size());
  }
  return mean;
}

int64_t Contraction::reach() const {
  int64_t most = std::max({extent_of(rows).high(), extent_of(columns).high(), extent_of(k).high()});
  for (const auto& [operand, tensor] :
       {std::pair{&a, &Loop::a}, std::pair{&b, &Loop::b}, std::pair{&out, &Loop::out}}) {
    int64_t sum = magnitude(operand->origin);
    for (const auto& [step, counts] : operand->phase_origins) {
      int64_t farthest = 0;
      for (const int64_t count : counts) farthest = std::max(farthest, std::abs(count));
      sum += magnitude(step) * farthest;
    }
    for (const Loops* loops : {&batch, &rows, &columns, &k}) {
      for (const Loop& loop : *loops) sum += magnitude(loop.*tensor) * (loop.extent.high() - 1);
    }
    most = std::max(most, sum);
  }
  return most;
}

Size extent_of(const Contraction::Loops& loops) {
  Size extent = 1;
  for (const Loop& loop : loops) extent = extent * loop.extent;
  return extent;
}

Axes axes_of(const Contraction::Loops& loops, Stride Loop::* tensor) {
  Axes axes;
  for (const Loop& loop : loops) {
    axes.push_back(
        {loop.extent, loop.*tensor, loop.phase_axis ? fmt::format("taps{}(phase)", *loop.phase_axis) : ""});
  }
  return merged(axes);
}

std::array<GemmOperand, 2> operands_of(const Contraction& contraction) {
  const auto with_loops = [&](std::string_view name, const Contraction::Operand& operand,
                              const Contraction::Loops& outer, Stride Loop::* tensor) {
    return GemmOperand{name, &operand, axes_of(contraction.batch, tensor), axes_of(outer, tensor),
                       axes_of(contraction.k, tensor)};
  };
  return {with_loops("a", contraction.a, contraction.rows, &Loop::a),
          with_loops("b", contraction.b, contraction.columns, &Loop::b)};
}

int64_t GemmOperand::stride(bool along_k) const {
  const Axes& axes = along_k ? k : outer;
  return axes.empty() ? 0 : std::abs(axes.back().step.offset.value());
}

bool GemmOperand::along_k() const {
  if (outer.empty() || k.empty()) return outer.empty();
  if (stride(true) == 0 || stride(false) == 0) return stride(false) == 0;
  // The batch counts as long, since one binary serves all of its sizes.
  const auto run = [](const Axes& axes) {
    return axes.back().extent.varies() ? std::numeric_limits<int64_t>::max() : axes.back().extent.value();
  };
  // Where both are neighbours in memory, as a window's taps and its positions are, the longer run wins.
  if (stride(true) == stride(false)) return run(k) >= run(outer);
  // A few taps lie side by side, but a run of them ends far sooner than a run of strided pixels.
  constexpr int64_t kShortRun = 8;
  if (run(k) < kShortRun && k.size() > 1 && stride(false) <= 4) return false;
  if (run(outer) < kShortRun && outer.size() > 1 && stride(true) <= 4) return true;
  return stride(true) < stride(false);
}

int64_t GemmOperand::vector(bool along_k, int64_t most) const {
  return widest_vector(*tensor, batch, along_k ? k : outer, along_k ? outer : k, most);
}

int64_t result_vector(const Contraction& contraction, int64_t most) {
  return widest_vector(contraction.out, axes_of(contraction.batch, &Loop::out),
                       axes_of(contraction.columns, &Loop::out), axes_of(contraction.rows, &Loop::out), most);
}

}  // namespace kernmill::compiler
