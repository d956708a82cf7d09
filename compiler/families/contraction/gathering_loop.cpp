#include "compiler/families/contraction/gathering_loop.hpp"

#include <algorithm>

#include "compiler/families/fitted_rates.hpp"

namespace kernmill::compiler {
namespace {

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

Route route_of(const GemmOperand& operand, bool splits_floats) {
  const int64_t chunk = operand.chunk();
  const int64_t element = operand.element_bytes();
  const bool linear =
      operand.outer.empty() || (operand.outer.size() == 1 && !operand.outer[0].step.crosses_pixels());
  const double coordinate = linear ? 1 : operand.is_padded() ? 7 : 3;
  const double coordinate_registers = linear ? 0 : static_cast<double>(operand.coordinate_registers());
  const double parts = splits_floats ? 2 : 1;
  const double converting = splits_floats ? 22 : element == 4 ? 4 : 0;

  if (element == 2 && !operand.along_k() && operand.vector(false, chunk) == chunk) {
    return {.along_k = false,
            .outer_major = true,
            .copied = true,
            .linear = linear,
            .vector = chunk,
            .instructions = coordinate + 3,
            .l1_cycles = 8,
            .coordinate_registers = coordinate_registers};
  }
  const int64_t vector = operand.vector(true, chunk);
  const bool copied = vector == chunk && element <= 2;
  const int64_t pieces = chunk / vector;
  const int64_t span = std::min(32 * vector, 8 * chunk);
  const int64_t spans = 32 * vector / span;
  const double scattered = lines_touched(operand.k, span, element) * static_cast<double>(spans);
  const double lines = vector == chunk ? 4 : scattered;
  const auto loads = static_cast<double>(pieces);
  const Route along{
      .copied = copied,
      .linear = linear,
      .vector = vector,
      .instructions = copied ? coordinate + 3 : (loads * (coordinate + 2 + parts)) + converting + 2,
      .l1_cycles = copied ? 8 + (rates::kCopyCyclesPerLine * std::max(0.0, scattered - 8))
                          : (rates::kCyclesPerLine * loads * lines) + (parts * std::max(4.0, loads)),
      .held_registers = copied ? 0 : std::max(4.0, loads),
      .coordinate_registers = loads * coordinate_registers};

  const bool even = runs_evenly(operand.k, chunk);
  const auto elements = static_cast<double>(chunk);
  const Route transposed{
      .along_k = false,
      .linear = linear,
      .even = even,
      .instructions =
          ((even ? 1 : elements) * coordinate) + (2 * elements) + parts + converting + (element == 2 ? 4 : 0),
      .l1_cycles =
          (rates::kCyclesPerLine * elements * lines_touched(operand.outer, 32, element)) + (parts * 4),
      .held_registers = elements,
      .coordinate_registers = coordinate_registers,
      .k_coordinates = even ? 1 : elements};
  // Four schedulers issue in the time of one L1 cycle.
  const auto cost = [](const Route& route) {
    return route.l1_cycles + (route.instructions / 4) + route.held_registers + route.coordinate_registers;
  };
  return element == 1 || cost(along) <= cost(transposed) ? along : transposed;
}

/// Whether an operand is a small filter that meets a whole batch. Unless each unit keeps it in L1, they all
/// queue at a few lines of L2.
bool is_reread(const GemmOperand& operand, const GemmOperand& other) {
  constexpr int64_t kSmallBytes = 32 << 10;
  const Size bytes = extent_of(operand.outer) * extent_of(operand.k) * operand.element_bytes();
  return !bytes.varies() && bytes.value() <= kSmallBytes && extent_of(other.outer).varies();
}

}  // namespace

GatheringLoop::GatheringLoop(const ContractionProblem& posed)
    : TensorCoreLoop(posed),
      routes_{route_of(operands()[0], splits_floats()), route_of(operands()[1], splits_floats())} {}

std::vector<Knob> GatheringLoop::tile_knobs(const CostModel& model) {
  return {{"tile_m", {64, 128, 256}}, {"tile_n", {8, 16, 32, 48, 64, 80, 96, 128, 160, 192, 256}},
          {"swapped", {0, 1}},        {"stages", {2, 3, 4}},
          cluster_knob(model),        split_k_knob()};
}

GatheringLoop::Loading GatheringLoop::loading(const Tiling& tiling, int64_t gatherers) const {
  Loading all;
  for (size_t side = 0; side < 2; ++side) {
    const Route& route = routes_[side];
    const GemmOperand& operand = operands()[side];
    // Where each thread gathers its own chunk, a warp lies along the outer index, and loads all that it
    // covers.
    const int64_t lines = round_up(tiling.side(side), route.along_k || route.outer_major ? 1 : 32);
    const auto chunks = static_cast<double>(ceil_div(lines * 8, gatherers));
    // A thread that goes across K has several coordinates along it, and that many fewer across.
    const double k_loads =
        route.along_k ? 1 : (route.outer_major ? 512 : 256) / static_cast<double>(gatherers);
    const double coordinates = chunks * route.coordinate_registers / k_loads;
    all.setup_instructions +=
        rates::kInstructionsPerOuterCoordinate * coordinates * static_cast<double>(operand.outer.size());
    all.step_instructions +=
        (chunks * route.instructions) + (rates::kInstructionsPerKAxis * k_loads * route.k_coordinates *
                                         static_cast<double>(operand.k.size()));
    all.registers += (chunks * route.held_registers) + coordinates;
    all.step_l1_cycles += route.l1_cycles * static_cast<double>(lines) / 4;
  }
  return all;
}

double GatheringLoop::Loading::build_seconds() const { return 4e-4 * step_instructions; }

KernelWriter GatheringLoop::start_gathering(const Tiling& tiling) const {
  KernelWriter writer = start_tiling(tiling, outer_major());
  for (size_t side = 0; side < 2; ++side) {
    const GemmOperand& operand = operands()[side];
    const Route& route = routes_[side];
    const auto stride = [](const Axes& axes, bool used) {
      return used && !axes.empty() ? axes.back().step.offset : 0;
    };
    ConfigStruct& config = operand_config(writer, side);
    config.add_bool("along_k", route.along_k);
    config.add_int("vector", route.vector);
    config.add_bool("linear", route.linear);
    config.add_bool("even", route.even);
    config.add_bool("reread", route.copied && is_reread(operand, operands()[1 - side]));
    config.add_size("outer_stride", writer.code(stride(operand.outer, route.linear)));
    config.add_size("k_stride", writer.code(stride(operand.k, route.even)));
  }
  return writer;
}

}  // namespace kernmill::compiler
