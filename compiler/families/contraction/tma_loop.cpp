#include "compiler/families/contraction/tma_loop.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "compiler/families/fitted_rates.hpp"

namespace kernmill::compiler {
namespace {

/// They pay for their barriers only where they spare many of the zeros that end each run of K. Runs that
/// split sectors are held up by L2, however they are loaded.
bool suits_short_steps(const Contraction& contraction, const Size& k_run, int64_t row_bytes) {
  const int64_t bytes = k_run.high() * contraction.a.memory.element_bytes();
  return !contraction.pixels_are_k && bytes % kSectorBytes == 0 &&
         6 * round_up(bytes, row_bytes) <= 5 * round_up(bytes, TensorCoreLoop::kRowBytes);
}

std::optional<TmaProblem> joined(const ContractionProblem& mapped, const std::array<TmaView, 2>& views,
                                 const Size& k_run, int64_t row_bytes) {
  if (views[0].needs_registers() && views[1].needs_registers()) return std::nullopt;
  if (row_bytes < TensorCoreLoop::kRowBytes && !suits_short_steps(mapped.contraction, k_run, row_bytes))
    return std::nullopt;
  return TmaProblem{mapped, views, k_run, row_bytes};
}

std::optional<TmaProblem> for_gemm(const ContractionProblem& posed, int64_t row_bytes) {
  Contraction contraction = posed.contraction;
  keep_one_axis(contraction, 0);
  const Size k = extent_of(contraction.k);
  std::array<std::optional<TmaView>, 2> views;
  for (size_t side = 0; side < 2; ++side) {
    views[side] = TmaView::tiled(operands_of(contraction)[side], k);
    if (!views[side]) views[side] = TmaView::strided(contraction, side);
  }
  if (!views[0] || !views[1]) return std::nullopt;
  return joined(posed.with(std::move(contraction)), {*views[0], *views[1]}, k, row_bytes);
}

std::optional<TmaProblem> for_convolution(const ContractionProblem& posed, int64_t row_bytes) {
  const Contraction& bounded = posed.contraction;
  // TMA walks over pixels by itself.
  const Size k_run = bounded.pixels_are_k ? extent_of(bounded.k) : bounded.k.back().extent;
  const Contraction plain = without_idle_bounds(bounded);
  std::array<std::optional<TmaView>, 2> views;
  std::optional<size_t> image;
  for (size_t side = 0; side < 2; ++side) {
    views[side] = TmaView::tiled(operands_of(plain)[side], k_run);
    if (views[side]) continue;
    views[side] = TmaView::image(bounded, side, row_bytes);
    image = side;
  }
  if (!views[0] || !views[1]) return std::nullopt;
  return joined(posed.with(without_idle_bounds(bounded, image)), {*views[0], *views[1]}, k_run, row_bytes);
}

/// With its channels first, a convolution of one tap is a product of matrices for each image.
std::optional<TmaProblem> for_each_image(const ContractionProblem& posed, int64_t row_bytes) {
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
  return for_gemm(posed.with(std::move(plain)), row_bytes);
}

}  // namespace

std::optional<TmaProblem> TmaProblem::of(const ContractionProblem& bounded, int64_t row_bytes) {
  const Problem& problem = bounded.problem;
  const bool splits_floats = bounded.contraction.a.memory.dtype == DType::float32 && !problem.allows_tf32;
  // TMA's coordinates have 32 bits.
  if (problem.model.cuda_capability() != 90 || splits_floats ||
      !problem.constraints.features.contains(kTensorMapFeature) ||
      bounded.contraction.reach() > (int64_t{1} << 30)) {
    return std::nullopt;
  }
  if (problem.region.gemm) return for_gemm(bounded, row_bytes);
  if (auto image = for_convolution(bounded, row_bytes)) return image;
  return for_each_image(bounded, row_bytes);
}

double TmaLoop::step_lines(const Tiling& tiling, const Pair& group) const {
  double lines = 0;
  for (size_t side = 0; side < 2; ++side) {
    const int64_t tile = tiling.side(side);
    const bool by_panels = views_[side].outer_major();
    auto own = static_cast<double>(by_panels ? step() * ceil_div(tile, panel()) : tile);
    if (by_panels ? tile < panel() : has_short_steps())
      own *= group[1 - side] > 1 ? step_share() : rates::kShortLineShare;
    if (by_panels && tile > (side == 0 ? rows() : columns())) own *= rates::kOverhangSlowdown;
    lines += own;
  }
  return lines;
}

double TmaLoop::queueing_us(const Tiling& tiling, const Pair& group) const {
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

// Neighbouring blocks that want a line at the same time get it for one request. They are the next tiles down
// a band, so rows cost more than columns.
double TmaLoop::fetching_us(const Tiling& tiling, const Pair& group) const {
  const Pair sides{std::min(group[0] * tiling.side(0), rows()),
                   std::min(group[1] * tiling.side(1), columns())};
  const auto height =
      static_cast<double>(std::min(tiling.band_rows() / group[0], ceil_div(rows(), sides[0])));
  const auto width = static_cast<double>(ceil_div(columns(), sides[1]));
  // Clusters that split K share far less than their number of tiles would allow.
  const auto spacing = static_cast<double>(group[0] * group[1] * tiling.cluster * tiling.cluster);
  const double neighbours = std::clamp(rates::kNeighbourBlocks / spacing, 1.0, height * width);
  const std::array distinct{std::min(neighbours, height), std::min(width, 1 + ((neighbours - 1) / height))};

  double lines = 0;
  for (size_t side = 0; side < 2; ++side) {
    const bool splits_sectors = views_[side].line_bytes() % kSectorBytes != 0;
    lines += distinct[side] / neighbours * static_cast<double>(sides[side]) *
             (splits_sectors ? rates::kSplitSectorSlowdown : 1);
  }
  if (has_short_steps()) lines *= rates::kShortLineCacheShare;
  const double filled = static_cast<double>(k_extent()) / static_cast<double>(step());
  const double steps = filled + (rates::kZeroFillSlowdown * (static_cast<double>(all_steps()) - filled));
  const double bytes =
      static_cast<double>(tiles(sides[0], sides[1]) * kRowBytes) * lines * steps * mean_share();
  const double rate = rates::kAllUnitsBytesPerCycle * static_cast<double>(model().limits().units);
  return bytes / rate / model().cycles_per_us();
}

void TmaLoop::define_views(KernelWriter& writer, const Tiling& tiling, const Pair& group) const {
  for (size_t side = 0; side < 2; ++side) {
    views_[side].define(writer, operand_config(writer, side), fmt::format("{}_map", operands()[side].name),
                        tiling.side(side), group[1 - side], row_bytes());
  }
  writer.config().add_size("k_run", writer.code(k_run_));
}

}  // namespace kernmill::compiler
