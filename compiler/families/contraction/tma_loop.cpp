#include "compiler/families/contraction/tma_loop.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "compiler/families/fitted_rates.hpp"

namespace kernmill::compiler {
namespace {

std::optional<TmaProblem> for_gemm(const ContractionProblem& posed) {
  Contraction contraction = posed.contraction;
  keep_one_axis(contraction, 0);
  const Size k = extent_of(contraction.k);
  std::array<std::optional<TmaView>, 2> views;
  for (size_t side = 0; side < 2; ++side) {
    views[side] = TmaView::tiled(operands_of(contraction)[side], k);
    if (!views[side]) views[side] = TmaView::strided(contraction, side);
  }
  if (!views[0] || !views[1]) return std::nullopt;
  const std::array both{*views[0], *views[1]};
  const ContractionProblem mapped = posed.with(std::move(contraction));
  return TmaProblem{mapped, both, k};
}

std::optional<TmaProblem> for_convolution(const ContractionProblem& posed) {
  const Contraction& bounded = posed.contraction;
  // TMA walks over pixels by itself.
  const Size k_run = bounded.pixels_are_k ? extent_of(bounded.k) : bounded.k.back().extent;
  const Contraction plain = without_idle_bounds(bounded);
  std::array<std::optional<TmaView>, 2> views;
  std::optional<size_t> image;
  for (size_t side = 0; side < 2; ++side) {
    views[side] = TmaView::tiled(operands_of(plain)[side], k_run);
    if (views[side]) continue;
    views[side] = TmaView::image(bounded, side);
    image = side;
  }
  if (!views[0] || !views[1]) return std::nullopt;
  const std::array both{*views[0], *views[1]};
  const ContractionProblem mapped = posed.with(without_idle_bounds(bounded, image));
  return TmaProblem{mapped, both, k_run};
}

/// With its channels first, a convolution of one tap is a product of matrices for each image.
std::optional<TmaProblem> for_each_image(const ContractionProblem& posed) {
  Contraction plain = without_idle_bounds(posed.contraction);
  for (Contraction::Loops* loops : {&plain.batch, &plain.rows, &plain.columns, &plain.k})
    std::erase_if(*loops,
                  [](const Contraction::Loop& loop) { return loop.extent.is(1) && !loop.phase_axis; });
  const auto is_bounded = [](const Contraction::Operand& operand) {
    return operand.image != Contraction::Bounds{};
  };
  if (plain.pixels_are_k || plain.phases() > 1 || plain.k.size() != 1 || plain.k[0].phase_axis ||
      is_bounded(plain.a) || is_bounded(plain.b) || is_bounded(plain.out)) {
    return std::nullopt;
  }
  keep_one_axis(plain, 1);
  return for_gemm(posed.with(std::move(plain)));
}

}  // namespace

std::optional<TmaProblem> TmaProblem::of(const ContractionProblem& bounded) {
  const Problem& problem = bounded.problem;
  const bool splits_floats = bounded.contraction.a.memory.dtype == DType::float32 && !problem.allows_tf32;
  // TMA's coordinates have 32 bits.
  if (problem.model.cuda_capability() != 90 || splits_floats ||
      !problem.constraints.features.contains(kTensorMapFeature) ||
      bounded.contraction.reach() > (int64_t{1} << 30)) {
    return std::nullopt;
  }
  if (problem.region.gemm) return for_gemm(bounded);
  if (auto image = for_convolution(bounded)) return image;
  return for_each_image(bounded);
}

double TmaLoop::queueing_us(const Tiling& tiling, const Pair& group) const {
  constexpr int64_t kSectorBytes = 32;
  double longest = 0;
  for (size_t side = 0; side < 2; ++side) {
    const int64_t bytes = views_[side].line_bytes();
    if (bytes % kRowBytes == 0) continue;
    const bool serves_all =
        std::ranges::all_of(operands()[side].batch, [](const Axis& axis) { return axis.step.offset.is(0); });
    const int64_t across = ceil_div(side == 0 ? columns() : rows(), group[1 - side] * tiling.side(1 - side));
    const auto readers =
        static_cast<double>(across * (serves_all ? extent_of(contraction().batch).high() : 1));
    longest = std::max(longest,
                       readers * (bytes % kSectorBytes == 0 ? rates::kSharedLineUs : rates::kSharedSectorUs));
  }
  return longest;
}

void TmaLoop::define_views(KernelWriter& writer, const Pair& lines) const {
  for (size_t side = 0; side < 2; ++side) {
    views_[side].define(writer, operand_config(writer, side), fmt::format("{}_map", operands()[side].name),
                        lines[side]);
  }
  writer.config().add_size("k_run", writer.code(k_run_));
}

}  // namespace kernmill::compiler
