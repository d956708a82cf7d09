#include "compiler/families/contraction/gathering_loop.hpp"

#include <algorithm>

namespace kernmill::compiler {
namespace {

// Fitted like those of machine.cpp.
constexpr double kCyclesPerLine = 1;
constexpr double kInstructionsPerDepthAxis = 5.7;
constexpr double kInstructionsPerOuterPlace = 3.1;

/// The cache lines that a warp touches when its lanes take `count` neighbouring indices of these axes.
double lines_touched(Axes axes, int64_t count, int64_t element_bytes) {
  // What lies together in memory counts, whatever pixels it crosses.
  for (Axis& axis : axes) axis = {axis.extent, {axis.step.offset}};
  axes = merged(axes);
  if (axes.empty()) return 1;
  const auto run =
      static_cast<double>(std::min(count, axes.back().extent.varies() ? count : axes.back().extent.value()));
  const double stride =
      std::min(128.0, static_cast<double>(std::abs(axes.back().step.offset.value()) * element_bytes));
  // A window's next row, or a filter's, is often in the same line.
  const bool close =
      axes.size() > 1 && std::abs(axes[axes.size() - 2].step.offset.value()) * element_bytes < 128;
  const double runs = static_cast<double>(count) / run;
  return std::min(static_cast<double>(count),
                  (close ? (1 + runs) / 2 : runs) * (1 + ((run - 1) * stride / 128)));
}

Route route_of(const Factor& factor, const Problem& problem, bool splits_floats) {
  const int64_t chunk = problem.widest_vector();
  const int64_t element = problem.element_bytes();
  const bool linear =
      factor.outer.empty() || (factor.outer.size() == 1 && !factor.outer[0].step.crosses_pixels());
  const double place = linear ? 1 : factor.is_padded() ? 7 : 3;
  const double place_registers = linear ? 0 : factor.is_padded() ? 3 : 1;
  const double parts = splits_floats ? 2 : 1;
  const double converting = splits_floats ? 22 : element == 4 ? 4 : 0;

  if (element == 2 && !factor.along_depth() && factor.vector(false, chunk) == chunk) {
    return {.along_depth = false,
            .outer_major = true,
            .copied = true,
            .linear = linear,
            .vector = chunk,
            .instructions = place + 3,
            .l1_cycles = 8,
            .place_registers = place_registers};
  }
  const int64_t vector = factor.vector(true, chunk);
  const bool copied = vector == chunk && element == 2;
  const int64_t pieces = chunk / vector;
  const int64_t span = std::min(32 * vector, 8 * chunk);
  const int64_t spans = 32 * vector / span;
  const double lines =
      vector == chunk ? 4 : lines_touched(factor.depth, span, element) * static_cast<double>(spans);
  const auto loads = static_cast<double>(pieces);
  const Route along{
      .copied = copied,
      .linear = linear,
      .vector = vector,
      .instructions = copied ? place + 3 : (loads * (place + 2 + parts)) + converting + 2,
      .l1_cycles = copied ? 8 : (kCyclesPerLine * loads * lines) + (parts * std::max(4.0, loads)),
      .held_registers = copied ? 0 : std::max(4.0, loads),
      .place_registers = loads * place_registers};

  const bool even = runs_evenly(factor.depth, chunk);
  const auto elements = static_cast<double>(chunk);
  const Route turned{
      .along_depth = false,
      .linear = linear,
      .even = even,
      .instructions =
          ((even ? 1 : elements) * place) + (2 * elements) + parts + converting + (element == 2 ? 4 : 0),
      .l1_cycles = (kCyclesPerLine * elements * lines_touched(factor.outer, 32, element)) + (parts * 4),
      .held_registers = elements,
      .place_registers = place_registers,
      .depth_places = even ? 1 : elements};
  // Four schedulers issue in the time of one L1 cycle.
  const auto cost = [](const Route& route) {
    return route.l1_cycles + (route.instructions / 4) + route.held_registers + route.place_registers;
  };
  return cost(along) <= cost(turned) ? along : turned;
}

/// Whether a factor is a small filter that meets a whole batch. Unless each unit keeps it in L1, they all
/// queue at a few lines of L2.
bool is_reread(const Factor& factor, const Factor& other, int64_t element_bytes) {
  constexpr int64_t kSmallBytes = 32 << 10;
  const Size bytes = extent_of(factor.outer) * extent_of(factor.depth) * element_bytes;
  return !bytes.varies() && bytes.value() <= kSmallBytes && extent_of(other.outer).varies();
}

}  // namespace

GatheringLoop::GatheringLoop(const Problem& problem, const Contraction& contraction)
    : TensorCoreLoop(problem, contraction),
      routes_{route_of(factors()[0], problem, splits_floats()),
              route_of(factors()[1], problem, splits_floats())} {}

std::vector<Knob> GatheringLoop::tile_knobs(const Machine& machine) {
  return {{"tile_m", {64, 128, 256}}, {"tile_n", {8, 16, 32, 48, 64, 80, 96, 128, 160, 192, 256}},
          {"swapped", {0, 1}},        {"stages", {2, 3, 4}},
          cluster_knob(machine),      splits_knob()};
}

GatheringLoop::Loading GatheringLoop::loading(const Tiling& tiling, int64_t gatherers) const {
  Loading all;
  for (size_t side = 0; side < 2; ++side) {
    const Route& route = routes_[side];
    const Factor& factor = factors()[side];
    const auto chunks = static_cast<double>(ceil_div(tiling.side(side) * 8, gatherers));
    // A thread that goes across the depth has several places along it, and that many fewer across.
    const double depths =
        route.along_depth ? 1 : (route.outer_major ? 512 : 256) / static_cast<double>(gatherers);
    const double places = chunks * route.place_registers / depths;
    all.setup_instructions += kInstructionsPerOuterPlace * places * static_cast<double>(factor.outer.size());
    all.step_instructions +=
        (chunks * route.instructions) +
        (kInstructionsPerDepthAxis * depths * route.depth_places * static_cast<double>(factor.depth.size()));
    all.registers += (chunks * route.held_registers) + places;
    all.step_l1_cycles += route.l1_cycles * static_cast<double>(tiling.side(side)) / 4;
  }
  return all;
}

double GatheringLoop::Loading::build_seconds() const { return 4e-4 * step_instructions; }

KernelWriter GatheringLoop::start_gathering(const Tiling& tiling) const {
  KernelWriter writer = start_tiling(tiling, outer_major());
  for (size_t side = 0; side < 2; ++side) {
    const Factor& factor = factors()[side];
    const Route& route = routes_[side];
    const auto stride = [](const Axes& axes, bool used) {
      return used && !axes.empty() ? axes.back().step.offset : 0;
    };
    define_tile(writer, factor, tiling.side(side), route.along_depth, route.vector);
    writer.define(macro_of(factor, "LINEAR"), route.linear ? 1 : 0);
    writer.define(macro_of(factor, "EVEN"), route.even ? 1 : 0);
    const bool reread = route.copied && is_reread(factor, factors()[1 - side], problem().element_bytes());
    writer.define(macro_of(factor, "REREAD"), reread ? 1 : 0);
    writer.define(macro_of(factor, "OUTER_STRIDE"), stride(factor.outer, route.linear));
    writer.define(macro_of(factor, "DEPTH_STRIDE"), stride(factor.depth, route.even));
  }
  return writer;
}

}  // namespace kernmill::compiler
