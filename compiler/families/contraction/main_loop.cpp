#include "compiler/families/contraction/main_loop.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "compiler/families/contraction/address_code.hpp"
#include "compiler/families/cuda_template.hpp"

namespace kernmill::compiler {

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

KernelWriter MainLoop::empty_writer(int64_t splits, int64_t reach) const {
  return {problem_, std::max({reach, contraction_.reach(), splits * split_k_.elements().value()})};
}

KernelWriter MainLoop::start_template(int64_t splits, int64_t out_vector) const {
  KernelWriter writer = empty_writer(splits, 0);
  ConfigStruct& config = writer.config();
  config.add_function(k_extent_function(writer, contraction_));
  for (size_t side = 0; side < 2; ++side) {
    ConfigStruct& operand = operand_config(writer, side);
    add_operand(writer, operand, operands_[side].tensor->memory, problem_.workload.dtype());
    for (const InlineFunction& function : operand_functions(writer, contraction_, operands_[side]))
      operand.add_function(function);
  }
  for (const InlineFunction& function : result_functions(writer, contraction_))
    config.nested("Result").add_function(function);
  ConfigStruct& result = add_result(writer, first_epilogue(splits), first_output(splits), out_vector);
  result.add_size("elements", writer.code(split_k_.elements()));
  config.add_int("phases", contraction_.phases());
  config.add_size("batches", writer.code(extent_of(contraction_.batch)));
  operand_config(writer, 0).add_size("extent", writer.code(extent_of(contraction_.rows)));
  operand_config(writer, 1).add_size("extent", writer.code(extent_of(contraction_.columns)));
  config.add_size("splits", writer.code(splits_size(splits)));
  return writer;
}

KernelWriter MainLoop::start_portable(int64_t splits, int64_t out_vector, int64_t reach) const {
  KernelWriter writer = empty_writer(splits, reach);
  writer.add(k_extent_function(writer, contraction_).code());
  for (const GemmOperand& operand : operands_) {
    writer.define(macro_of(operand, ""), writer.read(operand.tensor->memory));
    for (const InlineFunction& function : operand_functions(writer, contraction_, operand))
      writer.add(function.code(fmt::format("{}_", operand.name)));
  }
  for (const InlineFunction& function : result_functions(writer, contraction_))
    writer.add(function.code("out_"));
  define_pointwise(writer, "epilogue", first_epilogue(splits), out_vector);

  const Memory out = first_output(splits);
  writer.define("OUT", writer.write(out));
  writer.define("STORE", out.store());
  writer.define("OUT_ELEMENTS", split_k_.elements());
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
