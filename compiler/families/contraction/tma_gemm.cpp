// The host's side of kernels/contraction/tma_gemm.cu.

#include <algorithm>

#include <fmt/core.h>

#include "compiler/families/contraction/tensor_core_loop.hpp"
#include "compiler/families/contraction/tma_view.hpp"
#include "compiler/families/fitted_rates.hpp"

namespace kernmill::compiler {
namespace {

constexpr int64_t kProducerThreads = 32;

class TmaGemm final : public TensorCoreLoop {
 public:
  TmaGemm(const ContractionProblem& posed, std::array<TmaView, 2> views, Size k_run)
      : TensorCoreLoop(posed), views_(std::move(views)), k_run_(std::move(k_run)) {}

  std::string_view name() const override { return "tma_gemm"; }

  std::vector<Knob> knobs() const override {
    return {{"tile_m", {64, 128, 192, 256}},
            {"tile_n", {8, 16, 32, 48, 64, 80, 96, 104, 112, 128, 144, 160, 176, 192, 208, 224, 256}},
            {"swapped", {0, 1}},
            {"stages", {2, 3, 4, 5, 6, 8}},
            {"epilogue_threads", {0, 128, 256}},
            cluster_knob(model()),
            {"split_k", {1, 2, 4, 7, 11, 16, 22, 33, 66, 132}, true}};
  }

  bool is_promising(const KnobValues& knobs) const override {
    const Tiling tiling = tiling_for(knobs);
    const bool has_no_second_tile = tiles(tiling.side(0), tiling.side(1)) <= model().limits().units;
    return !(tiling.results_apart && (tiling.splits > 1 || has_no_second_tile)) &&
           TensorCoreLoop::is_promising(knobs);
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const Tiling tiling = tiling_for(knobs);
    if (const auto reason = objection(tiling, outer_major())) return *reason;
    if (tiling.results_apart && tiling.cluster > 1) return "epilogue warps do not work across a cluster";
    const ResourceUsage usage = usage_for(tiling, knobs["epilogue_threads"]);
    // A warp's registers are those of one scheduler, so warps count in fours.
    if (round_up(usage.registers, 8) * round_up(usage.threads, 128) > model().unit_registers())
      return "too many registers";
    return split_k().estimate(tiling.splits) + overlapped({model().time_us(usage), queueing_us(tiling)});
  }

  double build_seconds(const KnobValues& knobs) const override {
    return 0.08 + base_build_seconds(tiling_for(knobs));
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Tiling tiling = tiling_for(knobs);
    KernelWriter writer = start_tiling(tiling, outer_major());
    for (size_t side = 0; side < 2; ++side) {
      views_[side].define(writer, operand_config(writer, side), fmt::format("{}_map", operands()[side].name),
                          tiling.side(side));
    }
    ConfigStruct& config = writer.config();
    config.add_size("k_run", writer.code(k_run_));
    config.add_int("epilogue_threads", knobs["epilogue_threads"]);
    const ResourceUsage usage = usage_for(tiling, knobs["epilogue_threads"]);
    Size blocks = launched_blocks(tiling);
    if (tiling.results_apart) {
      config.add_size("tiles", writer.code(blocks.as_argument()));
      blocks = min(blocks, usage.blocks);
    }
    finish(std::move(writer), "contraction/tma_gemm.cu", "TmaGemm", tiling, blocks, usage, candidate);
  }

 private:
  static Tiling tiling_for(const KnobValues& knobs) {
    Tiling tiling = tiling_of(knobs);
    tiling.results_apart = knobs["epilogue_threads"] > 0;
    return tiling;
  }

  std::array<bool, 2> outer_major() const { return {views_[0].outer_major(), views_[1].outer_major()}; }

  /// Where an operand's rows share L2's lines, or worse its sectors, the tiles that read it do so in turn.
  double queueing_us(const Tiling& tiling) const {
    constexpr int64_t kSectorBytes = 32;
    double longest = 0;
    for (size_t side = 0; side < 2; ++side) {
      const int64_t bytes = views_[side].line_bytes();
      if (bytes % kRowBytes == 0) continue;
      const auto readers =
          static_cast<double>(ceil_div(side == 0 ? columns() : rows(), tiling.side(1 - side)));
      longest = std::max(
          longest, readers * (bytes % kSectorBytes == 0 ? rates::kSharedLineUs : rates::kSharedSectorUs));
    }
    return longest;
  }

  ResourceUsage usage_for(const Tiling& tiling, int64_t epilogue_threads) const {
    const int64_t all_steps = k_extent() / k_run_.high() * ceil_div(k_run_.high(), step());
    const double steps =
        static_cast<double>(ceil_div(all_steps, tiling.splits * tiling.cluster)) * mean_share();
    const auto stage_rows = static_cast<double>(tiling.m + tiling.n);
    const double transfer = stage_rows * kRowBytes / rates::kTmaBytesPerCycle;
    const Cost start{.waiting_cycles = rates::kTmaLatencyCycles +
                                       (rates::kTmaLatencyShare * latency_cycles(tiling)) + transfer};

    Cost each = multiplying(tiling);
    each.l1_cycles += rates::kTmaL1CyclesPerRow * stage_rows;
    // A stage is let go only once the next has landed, so the rest must hide TMA's latency.
    each.waiting_cycles = std::max(transfer, start.waiting_cycles / static_cast<double>(tiling.stages - 1));
    const Cost stores = storing(tiling, epilogue_threads > 0 ? epilogue_threads : tiling.consumers());

    ResourceUsage usage = block_usage(tiling, tiling.consumers() + epilogue_threads + kProducerThreads,
                                      start + staging(tiling) + stores, each, steps);
    usage.registers = std::max<int64_t>(epilogue_threads > 0 ? 72 : 56, 28 + tiling.accumulators());
    if (epilogue_threads == 0) return usage;

    // Each block takes many tiles, and only staging is a part of both sides' time.
    const int64_t all_tiles = usage.blocks;
    usage.blocks = std::min(all_tiles, model().limits().units * model().resident_blocks(usage));
    const auto rounds = static_cast<double>(ceil_div(all_tiles, usage.blocks));
    Cost round = (each * steps) + stores;
    round.waiting_cycles = std::max(steps * each.waiting_cycles, stores.waiting_cycles);
    *usage.lone_cycles += (rounds - 1) * (staging(tiling).cycles() + round.cycles());
    for (double* pipe : {&usage.instructions, &usage.l1_cycles, &usage.tensor_cycles}) *pipe *= rounds;
    return usage;
  }

  std::array<TmaView, 2> views_;
  Size k_run_;
};

std::unique_ptr<Family> for_gemm(const ContractionProblem& posed) {
  Contraction contraction = posed.contraction;
  keep_one_axis(contraction, 0);
  const Size k = extent_of(contraction.k);
  std::array<std::optional<TmaView>, 2> views;
  for (size_t side = 0; side < 2; ++side) {
    views[side] = TmaView::tiled(operands_of(contraction)[side], k);
    if (!views[side]) views[side] = TmaView::strided(contraction, side);
  }
  if (!views[0] || !views[1]) return nullptr;
  return std::make_unique<TmaGemm>(posed.with(std::move(contraction)), std::array{*views[0], *views[1]}, k);
}

std::unique_ptr<Family> for_convolution(const ContractionProblem& posed) {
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
  if (!views[0] || !views[1]) return nullptr;
  return std::make_unique<TmaGemm>(posed.with(without_idle_bounds(bounded, image)),
                                   std::array{*views[0], *views[1]}, k_run);
}

}  // namespace

void offer_tma_gemm(const ContractionProblem& bounded, Families& families) {
  const Problem& problem = bounded.problem;
  const bool splits_floats = bounded.contraction.a.memory.dtype == DType::float32 && !problem.allows_tf32;
  // TMA's coordinates have 32 bits.
  if (problem.model.cuda_capability() != 90 || splits_floats ||
      !problem.constraints.features.contains(kTensorMapFeature) ||
      bounded.contraction.reach() > (int64_t{1} << 30)) {
    return;
  }
  if (auto family = problem.region.gemm ? for_gemm(bounded) : for_convolution(bounded))
    families.push_back(std::move(family));
}

}  // namespace kernmill::compiler
