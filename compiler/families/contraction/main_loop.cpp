#include "compiler/families/contraction/main_loop.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

namespace kernmill::compiler {
namespace {

using Loop = Contraction::Loop;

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

void define_coordinate(KernelWriter& writer, std::string_view tensor, std::string_view name, const Axes& axes,
                       std::string_view phase = "") {
  writer.add(fmt::format("INLINE Coordinate {}_{}(Args args, {}index_t index) {{ return {}; }}\n", tensor,
                         name, phase, coordinate_code(writer, axes)));
}

void define_operand(KernelWriter& writer, const Contraction& contraction, std::string_view name,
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
  writer.add(
      fmt::format("INLINE Coordinate {}_origin(Args args, index_t phase, index_t index) {{\n"
                  "  return plus(coordinate_at({}, {}, {}), {});\n}}\n",
                  name, origin[0], origin[1], origin[2], coordinate_code(writer, batch)));

  const auto bound = [&](size_t axis) {
    return operand.image[axis] == 0
               ? "true"
               : fmt::format("within(coordinate.{}, {})", "hw"[axis], operand.image[axis]);
  };
  writer.add(fmt::format("INLINE bool {}_inside(Coordinate coordinate) {{ return {} & {}; }}\n", name,
                         bound(0), bound(1)));
}

void define_k_extent(KernelWriter& writer, const Contraction& contraction) {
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
  writer.add(fmt::format("INLINE index_t k_extent(Args args, index_t phase) {{ return {}{}; }}\n",
                         writer.code(even), uneven));
}

}  // namespace

std::string macro_of(const GemmOperand& operand, std::string_view name) {
  return fmt::format("{}{}{}", operand.name == "a" ? 'A' : 'B', name.empty() ? "" : "_", name);
}

MainLoop::MainLoop(const Problem& problem, Contraction contraction)
    : problem_(problem),
      contraction_(std::move(contraction)),
      operands_(operands_of(contraction_)),
      epilogue_(epilogue_of(problem)),
      split_k_(problem),
      planes_(contraction_.phases() * extent_of(contraction_.batch).value()),
      rows_(extent_of(contraction_.rows).value()),
      columns_(extent_of(contraction_.columns).value()),
      k_extent_(extent_of(contraction_.k).value()),
      mean_share_(std::max(contraction_.mean_k(), 1.0) / static_cast<double>(k_extent_)),
      tensor_bytes_(effort_of(problem.workload).bytes),
      epilogue_streams_(epilogue_.bytes(problem) > 64e3) {}

int64_t MainLoop::tiles(int64_t tile_rows, int64_t tile_columns) const {
  return planes_ * ceil_div(rows_, tile_rows) * ceil_div(columns_, tile_columns);
}

bool MainLoop::oversplit(int64_t tiles, int64_t parts, int64_t step) const {
  constexpr int64_t kMostBlocksEachUnit = 6;
  return parts > 1 && (parts > ceil_div(k_extent_, step) ||
                       tiles * (parts - 1) > kMostBlocksEachUnit * model().limits().units);
}

bool MainLoop::overhangs(int64_t extent, int64_t tile, int64_t shortest) {
  return tile > shortest && 3 * round_up(extent, tile) > 4 * round_up(extent, shortest);
}

double MainLoop::mean_steps(int64_t step, int64_t splits) const {
  return static_cast<double>(ceil_div(ceil_div(k_extent_, step), splits)) * mean_share_;
}

double MainLoop::memory_bytes(int64_t splits) const {
  return tensor_bytes_ + (splits > 1 ? 4 * static_cast<double>(splits * split_k_.elements().value()) : 0);
}

double MainLoop::result_instructions(int64_t vector, int64_t splits) const {
  return 1 + ((8 + (splits > 1 ? 0 : epilogue_.instructions(vector))) / static_cast<double>(vector));
}

KernelWriter MainLoop::start(int64_t splits, int64_t out_vector, int64_t reach) const {
  const Size elements = split_k_.elements();
  KernelWriter writer(problem_, std::max({reach, contraction_.reach(), splits * elements.value()}));
  define_k_extent(writer, contraction_);
  for (const GemmOperand& operand : operands_) {
    writer.define(macro_of(operand, ""), writer.read(operand.tensor->memory));
    define_operand(writer, contraction_, operand.name, *operand.tensor, operand.batch);
    define_coordinate(writer, operand.name, "outer", operand.outer);
    define_coordinate(writer, operand.name, "k", operand.k, "index_t phase, ");
  }
  define_operand(writer, contraction_, "out", contraction_.out, axes_of(contraction_.batch, &Loop::out));
  define_coordinate(writer, "out", "row", axes_of(contraction_.rows, &Loop::out));
  define_coordinate(writer, "out", "column", axes_of(contraction_.columns, &Loop::out));
  define_pointwise(writer, "epilogue", splits == 1 ? epilogue_ : unchanged(), out_vector);

  const Memory out = splits == 1 ? contraction_.out.memory : SplitK::memory();
  writer.define("OUT", writer.write(out));
  writer.define("STORE", out.store());
  writer.define("OUT_ELEMENTS", elements);
  writer.define("OUT_VECTOR", out_vector);
  writer.define("PHASES", contraction_.phases());
  writer.define("BATCHES", extent_of(contraction_.batch));
  writer.define("ROWS", extent_of(contraction_.rows));
  writer.define("COLUMNS", extent_of(contraction_.columns));
  writer.define("SPLITS", splits_size(splits));
  return writer;
}

void MainLoop::define_tile(KernelWriter& writer, const GemmOperand& operand, int64_t tile, bool along_k,
                           int64_t vector) const {
  writer.define(macro_of(operand, "TILE"), tile);
  writer.define(macro_of(operand, "EXTENT"), &operand == operands_.data() ? "ROWS" : "COLUMNS");
  writer.define(macro_of(operand, "ALONG_K"), along_k ? 1 : 0);
  writer.define(macro_of(operand, "VECTOR"), vector);
}

void offer_contractions(const Problem& problem, Families& families) {
  const std::optional<Contraction> contraction = contraction_of(problem, Storage(problem));
  if (!contraction) return;
  const Contraction plain = without_idle_bounds(*contraction);
  for (const auto offer :
       {offer_gemv, offer_simt_gemm, offer_cpu_gemm, offer_multistage_gemm, offer_warp_specialized_gemm})
    offer(problem, plain, families);
  offer_tma_gemm(problem, *contraction, families);

  // Floats that must be split go through registers whatever their layout is.
  const Storage repacked = Storage::repacked(problem);
  if (!repacked.has_copies() || problem.needs_exact_floats()) return;
  const Contraction aligned = *contraction_of(problem, repacked);
  Families after_copies;
  offer_multistage_gemm(problem, without_idle_bounds(aligned), after_copies);
  offer_tma_gemm(problem, aligned, after_copies);
  for (auto& family : after_copies) families.push_back(repacked.before(std::move(family)));
}

}  // namespace kernmill::compiler
