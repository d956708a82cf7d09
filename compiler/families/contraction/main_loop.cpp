#include "compiler/families/contraction/main_loop.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "compiler/families/contraction/address_code.hpp"
#include "compiler/families/contraction/repacking.hpp"
#include "compiler/families/contraction/segments.hpp"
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

bool MainLoop::has_scales() const { return problem_.region.segmented && problem_.region.segmented->scales; }

bool MainLoop::sums_fit(int64_t parts, int64_t step) const {
  const auto largest = [](const GemmOperand& operand) {
    return operand.tensor->memory.dtype == DType::int8 ? 128 : 255;
  };
  const int64_t terms = ceil_div(ceil_div(k_extent_, step), parts) * step;
  return !sums_integers() || terms <= INT32_MAX / (largest(operands_[0]) * largest(operands_[1]));
}

Size MainLoop::launched_tiles(int64_t tile_rows, int64_t tile_columns) const {
  if (contraction_.grouped) {
    return (ceil_div(extent_of(contraction_.rows), tile_rows) + extent_of(contraction_.batch)) *
           ceil_div(extent_of(contraction_.columns), tile_columns);
  }
  return contraction_.phases() * extent_of(contraction_.batch) *
         ceil_div(extent_of(contraction_.rows), tile_rows) *
         ceil_div(extent_of(contraction_.columns), tile_columns);
}

int64_t MainLoop::tiles(int64_t tile_rows, int64_t tile_columns) const {
  if (!contraction_.grouped) return planes_ * ceil_div(rows_, tile_rows) * ceil_div(columns_, tile_columns);
  // The mean for offsets at random, which make the groups' lengths exponential.
  const auto groups = static_cast<double>(std::min(planes_, rows_));
  const double full = static_cast<double>(rows_) / static_cast<double>(tile_rows);
  const auto row_tiles = static_cast<int64_t>(std::ceil(groups / (1 - std::exp(-groups / full))));
  return row_tiles * ceil_div(columns_, tile_columns);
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
  add_result(writer, out_vector_, problem_.region.reductions.front().type())
      .add_size("elements", writer.code(problem_.region.rows()));
  config.add_bool("grouped", contraction_.grouped);
  if (contraction_.grouped)
    config.add_function(group_end_function(writer, *problem_.region.segmented->groups));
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

  if (problem_.region.segmented) define_segments(writer, *problem_.region.segmented);
  if (sums_integers()) writer.define("INTEGER_SUMS", 1);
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

namespace {

/// On the tensor cores for 8-bit operands, which need K to run along memory in both.
void offer_byte_gemms(const ContractionProblem& posed, Families& families) {
  const auto offer_as_they_are = [](const ContractionProblem& given, Families& to) {
    offer_cooperative_gemm(given, to);
    const auto is_copied = [](const GemmOperand& operand) {
      return !is_float(operand.tensor->memory.dtype) &&
             operand.vector(true, kFullAlignment) == kFullAlignment;
    };
    if (std::ranges::all_of(operands_of(given.contraction), is_copied)) offer_multistage_gemm(given, to);
  };
  offer_as_they_are(posed, families);
  const std::optional<Repacking> repacking = Repacking::of_bytes(posed.problem);
  if (!repacking) return;
  Families after_copies;
  offer_as_they_are(posed.with(contraction_of(repacking->region())), after_copies);
  for (auto& family : after_copies) families.push_back(repacking->before(std::move(family)));
}

}  // namespace

void offer_segmented_gemm(const Problem& problem, Families& families) {
  if (!problem.region.segmented) return;
  const ContractionProblem posed{problem, contraction_of(problem.region),
                                 std::make_shared<const ContractionProblem::Shared>(problem)};
  for (const auto offer : {offer_gemv, offer_simt_gemm, offer_cpu_gemm, offer_cooperative_gemm})
    offer(posed, families);
  if (!problem.region.segmented->scales &&
      tensor_cores_take(posed.contraction.a.memory.dtype, posed.contraction.b.memory.dtype))
    offer_multistage_gemm(posed, families);
}

void offer_contractions(const Problem& problem, Families& families) {
  if (!problem.region.gemm && !problem.region.is_convolution()) return;
  const ContractionProblem bounded{problem, contraction_of(problem.region),
                                   std::make_shared<const ContractionProblem::Shared>(problem)};
  const ContractionProblem plain = bounded.with(without_idle_bounds(bounded.contraction));
  for (const auto offer : {offer_gemv, offer_simt_gemm, offer_cpu_gemm}) offer(plain, families);

  if (problem.region.gemm &&
      byte_tensor_cores_take(plain.contraction.a.memory.dtype, plain.contraction.b.memory.dtype))
    offer_byte_gemms(plain, families);
  // The rest sum in floats.
  if (problem.model.cuda_capability() < 80 || problem.region.reductions.front().type() != ValueType::real)
    return;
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
