#include "compiler/families/contraction/main_loop.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "compiler/families/contraction/address_code.hpp"
#include "compiler/families/contraction/repacking.hpp"
#include "compiler/families/cuda_template.hpp"
#include "compiler/families/float_operand.hpp"

namespace kernmill::compiler {

std::string macro_of(const GemmOperand& operand, std::string_view name) {
  return fmt::format("{}{}{}", operand.name == "a" ? 'A' : 'B', name.empty() ? "" : "_", name);
}

ContractionProblem::Shared::Shared(const Problem& problem)
    : epilogue(problem.region),
      split_k(problem),
      tensor_bytes(problem.region.bytes()),
      epilogue_streams(epilogue.read_bytes() > 64e3) {}

MainLoop::MainLoop(ContractionProblem posed, int64_t most_results)
    : problem_(posed.problem),
      contraction_(std::move(posed.contraction)),
      operands_(operands_of(contraction_)),
      shared_(std::move(posed.shared)),
      out_vector_(result_vector(contraction_, most_results)),
      epilogue_instructions_(epilogue().instructions(out_vector_)),
      planes_(contraction_.phases() * extent_of(contraction_.batch).high()),
      rows_(extent_of(contraction_.rows).high()),
      columns_(extent_of(contraction_.columns).high()),
      k_extent_(extent_of(contraction_.k).high()),
      mean_share_(std::max(contraction_.mean_k(), 1.0) / static_cast<double>(k_extent_)) {}

Size MainLoop::launched_tiles(int64_t tile_rows, int64_t tile_columns) const {
  return contraction_.phases() * extent_of(contraction_.batch) *
         ceil_div(extent_of(contraction_.rows), tile_rows) *
         ceil_div(extent_of(contraction_.columns), tile_columns);
}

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
  return shared_->tensor_bytes + split_k().partial_bytes(splits);
}

double MainLoop::result_instructions(int64_t splits) const {
  return 1 + ((8 + (splits > 1 ? 0 : epilogue_instructions_)) / static_cast<double>(out_vector_));
}

KernelWriter MainLoop::empty_writer(int64_t splits, int64_t reach) const {
  return {problem_, std::max({reach, contraction_.reach(), splits * problem_.region.rows().high()})};
}

KernelWriter MainLoop::start_template(int64_t splits) const {
  KernelWriter writer = empty_writer(splits, 0);
  ConfigStruct& config = writer.config();
  config.add_function(k_extent_function(writer, contraction_));
  for (size_t side = 0; side < 2; ++side) {
    ConfigStruct& operand = operand_config(writer, side);
    add_operand(writer, operand, operands_[side].tensor->memory);
    for (const InlineFunction& function : operand_functions(writer, contraction_, operands_[side]))
      operand.add_function(function);
  }
  for (const InlineFunction& function : result_functions(writer, contraction_))
    config.nested("Result").add_function(function);
  split_k().define_epilogue(writer, splits, out_vector_);
  add_result(writer, out_vector_).add_size("elements", writer.code(problem_.region.rows()));
  config.add_int("phases", contraction_.phases());
  config.add_size("batches", writer.code(extent_of(contraction_.batch)));
  operand_config(writer, 0).add_size("extent", writer.code(extent_of(contraction_.rows)));
  operand_config(writer, 1).add_size("extent", writer.code(extent_of(contraction_.columns)));
  config.add_size("splits", writer.code(splits_size(splits)));
  return writer;
}

KernelWriter MainLoop::start_portable(int64_t splits, int64_t reach, std::array<bool, 2> reads) const {
  KernelWriter writer = empty_writer(splits, reach);
  writer.add(k_extent_function(writer, contraction_).code());
  for (size_t side = 0; side < 2; ++side) {
    const GemmOperand& operand = operands_[side];
    if (reads[side]) define_float_operand(writer, macro_of(operand, ""), operand.tensor->memory);
    for (const InlineFunction& function : operand_functions(writer, contraction_, operand))
      writer.add(function.code(fmt::format("{}_", operand.name)));
  }
  for (const InlineFunction& function : result_functions(writer, contraction_))
    writer.add(function.code("out_"));
  split_k().define_epilogue(writer, splits, out_vector_);

  writer.define("OUT_ELEMENTS", problem_.region.rows());
  writer.define("OUT_VECTOR", out_vector_);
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
  if (!problem.region.gemm && !problem.region.is_convolution()) return;
  const ContractionProblem bounded{problem, contraction_of(problem.region),
                                   std::make_shared<const ContractionProblem::Shared>(problem)};
  const ContractionProblem plain = bounded.with(without_idle_bounds(bounded.contraction));
  for (const auto offer : {offer_gemv, offer_simt_gemm, offer_cpu_gemm}) offer(plain, families);

  if (problem.model.cuda_capability() < 80) return;
  if (tensor_cores_take(plain.contraction.a.memory.dtype, plain.contraction.b.memory.dtype)) {
    offer_multistage_gemm(plain, families);
    offer_warp_specialized_gemm(plain, families);
    offer_tma_gemm(bounded, families);
  }

  const std::optional<Repacking> repacking = Repacking::of(problem);
  if (!repacking) return;
  const ContractionProblem aligned = bounded.with(contraction_of(repacking->region()));
  Families after_copies;
  offer_multistage_gemm(aligned.with(without_idle_bounds(aligned.contraction)), after_copies);
  offer_tma_gemm(aligned, after_copies);
  for (auto& family : after_copies) families.push_back(repacking->before(std::move(family)));
}

}  // namespace kernmill::compiler
