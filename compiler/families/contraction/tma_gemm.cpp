// The host's side of kernels/contraction/tma_gemm.cu.

#include <algorithm>

#include "compiler/families/contraction/tma_loop.hpp"
#include "compiler/families/fitted_rates.hpp"

namespace kernmill::compiler {
namespace {

constexpr int64_t kProducerThreads = 32;

class TmaGemm final : public TmaLoop {
 public:
  using TmaLoop::TmaLoop;

  std::string_view name() const override { return has_short_steps() ? "short_step_tma_gemm" : "tma_gemm"; }

  std::vector<Knob> knobs() const override {
    Knob tile_n{.name = "tile_n"};
    for (int64_t n = 8; n <= 256; n += 8) tile_n.values.push_back(n);
    return {{"tile_m", {64, 128, 192, 256}},
            tile_n,
            {"swapped", {0, 1}},
            {"stages", {2, 3, 4, 5, 6, 8}},
            {"epilogue_threads", {0, 128, 256}},
            cluster_knob(model()),
            {"split_k", {1, 2, 4, 7, 11, 16, 22, 33, 66, 132}, true}};
  }

  bool is_promising(const KnobValues& knobs) const override {
    const Tiling tiling = tiling_for(knobs);
    if (tiling.n > 8 && tiling.n % 16 != 0 && !just_fits(tiling)) return false;
    const bool has_no_second_tile = tiles(tiling.side(0), tiling.side(1)) <= model().limits().units;
    return !(tiling.results_apart && (tiling.splits > 1 || has_no_second_tile)) &&
           TensorCoreLoop::is_promising(knobs);
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const Tiling tiling = tiling_for(knobs);
    if (needs_registers(tiling.swapped ? 0 : 1)) return "only the floats along M can be transposed";
    // TMA also fills a lone panel of 16 or 32.
    const auto needs_whole_panels = [&](size_t side) {
      return outer_major()[side] && tiling.side(side) != 16 && tiling.side(side) != 32;
    };
    if (const auto reason = objection(tiling, {needs_whole_panels(0), needs_whole_panels(1)})) return *reason;
    if (tiling.results_apart && tiling.cluster > 1) return "epilogue warps do not work across a cluster";
    const ResourceUsage usage = usage_for(tiling, knobs["epilogue_threads"]);
    // A warp's registers are those of one scheduler, so warps count in fours.
    if (round_up(usage.registers, 8) * round_up(usage.threads, 128) > model().unit_registers())
      return "too many registers";
    return split_k().estimate(tiling.splits) +
           overlapped({model().time_us(usage), queueing_us(tiling), fetching_us(tiling)});
  }

  double build_seconds(const KnobValues& knobs) const override {
    return 0.08 + base_build_seconds(tiling_for(knobs));
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Tiling tiling = tiling_for(knobs);
    KernelWriter writer = start_tiling(tiling, outer_major());
    define_views(writer, tiling);
    ConfigStruct& config = writer.config();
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
  /// Whether this is the narrowest tile that leaves no unit a second block.
  bool just_fits(Tiling tiling) const {
    const auto fits = [&] {
      return tiling.splits * tiling.cluster * tiles(tiling.side(0), tiling.side(1)) <=
             model().units_for(tiling.cluster);
    };
    if (!fits()) return false;
    tiling.n -= 8;
    return !fits();
  }

  static Tiling tiling_for(const KnobValues& knobs) {
    Tiling tiling = tiling_of(knobs);
    tiling.results_apart = knobs["epilogue_threads"] > 0;
    return tiling;
  }

  ResourceUsage usage_for(const Tiling& tiling, int64_t epilogue_threads) const {
    const double steps =
        static_cast<double>(ceil_div(all_steps(), tiling.splits * tiling.cluster)) * mean_share();
    const auto stage_rows = static_cast<double>(tiling.m + tiling.n) * step_share();
    const double transfer = step_lines(tiling) * kRowBytes / rates::kTmaBytesPerCycle;
    const Cost start{.waiting_cycles = rates::kTmaLatencyCycles +
                                       (rates::kTmaLatencyShare * latency_cycles(tiling)) + transfer};

    Cost each = multiplying(tiling);
    // Of M's floats, which a thread loads and orders.
    const int64_t held = needs_registers(tiling.swapped ? 1 : 0) ? tiling.m * step() / tiling.consumers() : 0;
    each.instructions += static_cast<double>(2 * held * tiling.consumers());
    each.l1_cycles += rates::kTmaL1CyclesPerRow * stage_rows;
    // A stage is let go only once the next has landed, so the rest must hide TMA's latency.
    each.waiting_cycles = std::max(transfer, start.waiting_cycles / static_cast<double>(tiling.stages - 1));
    const Cost stores = storing(tiling, epilogue_threads > 0 ? epilogue_threads : tiling.consumers());

    ResourceUsage usage = block_usage(tiling, tiling.consumers() + epilogue_threads + kProducerThreads,
                                      start + staging(tiling) + stores, each, steps);
    usage.registers = std::max<int64_t>(epilogue_threads > 0 ? 72 : 56,
                                        28 + tiling.accumulators() + (held > 0 ? held + 8 : 0));
    if (can_sum_columns(tiling)) usage.registers = std::max<int64_t>(usage.registers, 96);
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
};

}  // namespace

void offer_tma_gemm(const ContractionProblem& bounded, Families& families) {
  for (const int64_t row_bytes : {TensorCoreLoop::kRowBytes, TensorCoreLoop::kRowBytes / 2}) {
    const std::optional<TmaProblem> posed = TmaProblem::of(bounded, row_bytes);
    if (!posed) continue;
    families.push_back(std::make_unique<TmaGemm>(*posed));
    offer_persistent_gemm(*posed, families);
  }
}

}  // namespace kernmill::compiler
