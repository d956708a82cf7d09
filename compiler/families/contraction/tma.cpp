// The host's side of kernels/contraction/tma.cu.

#include <algorithm>

#include <fmt/core.h>

#include "compiler/families/contraction/tensor_core_loop.hpp"
#include "compiler/families/contraction/tma_view.hpp"

namespace kernmill::compiler {
namespace {

// Fitted like those of machine.cpp.
constexpr double kEngineLatencyCycles = 390;
constexpr double kEngineLatencyShare = 0.83;
constexpr double kEngineBytesPerCycle = 68;
constexpr double kEngineL1CyclesPerRow = 0.92;
constexpr double kSharedLineUs = 0.008;
constexpr double kSharedSectorUs = 0.033;
constexpr int64_t kLoaderThreads = 32;

class Tma final : public TensorCoreLoop {
 public:
  Tma(const Problem& problem, const Contraction& contraction, std::array<TmaView, 2> views, Size depth_run)
      : TensorCoreLoop(problem, contraction), views_(std::move(views)), depth_run_(depth_run) {}

  std::string_view name() const override { return "tma"; }

  std::vector<Knob> knobs() const override {
    return {{"tile_m", {64, 128, 192, 256}},
            {"tile_n", {8, 16, 32, 48, 64, 80, 96, 104, 112, 128, 144, 160, 176, 192, 208, 224, 256}},
            {"swapped", {0, 1}},
            {"stages", {2, 3, 4, 5, 6, 8}},
            {"finishers", {0, 128, 256}},
            cluster_knob(machine()),
            {"splits", {1, 2, 4, 7, 11, 16, 22, 33, 66, 132}, true}};
  }

  bool is_promising(const Setting& setting) const override {
    const Tiling tiling = tiling_for(setting);
    const bool has_no_second_tile = tiles(tiling.side(0), tiling.side(1)) <= machine().limits().units;
    return !(tiling.results_apart && (tiling.splits > 1 || has_no_second_tile)) &&
           TensorCoreLoop::is_promising(setting);
  }

  Estimate estimate(const Setting& setting) const override {
    const Tiling tiling = tiling_for(setting);
    if (const auto reason = objection(tiling, outer_major())) return *reason;
    if (tiling.results_apart && tiling.cluster > 1) return "finishers do not work across a cluster";
    const Demand asked = demand(tiling, setting["finishers"]);
    // A warp's registers are those of one scheduler, so warps count in fours.
    if (round_up(asked.registers, 8) * round_up(asked.threads, 128) > machine().unit_registers())
      return "too many registers";
    return split_sums().estimate(tiling.splits) + overlapped({machine().time_us(asked), queueing_us(tiling)});
  }

  double build_seconds(const Setting& setting) const override {
    return 0.08 + base_build_seconds(tiling_for(setting));
  }

  void emit(const Setting& setting, Candidate& candidate) const override {
    const Tiling tiling = tiling_for(setting);
    KernelWriter writer = start_tiling(tiling, outer_major());
    for (size_t side = 0; side < 2; ++side) {
      const Factor& factor = factors()[side];
      define_tile(writer, factor, tiling.side(side), !views_[side].outer_major(), problem().widest_vector());
      writer.define(macro_of(factor, "VIEW"),
                    views_[side].define(writer, fmt::format("{}_map", factor.name), tiling.side(side)));
    }
    writer.define("DEPTH_RUN", depth_run_);
    writer.define("FINISHERS", setting["finishers"]);
    if (tiling.results_apart)
      writer.define("TILES", Size::varying(tiling.splits * tiles(tiling.side(0), tiling.side(1))));
    finish(std::move(writer), "contraction/tma.cu", tiling, demand(tiling, setting["finishers"]), candidate);
  }

 private:
  static Tiling tiling_for(const Setting& setting) {
    Tiling tiling = tiling_of(setting);
    tiling.results_apart = setting["finishers"] > 0;
    return tiling;
  }

  std::array<bool, 2> outer_major() const { return {views_[0].outer_major(), views_[1].outer_major()}; }

  /// Where a factor's rows share L2's lines, or worse its sectors, the tiles that read it do so in turn.
  double queueing_us(const Tiling& tiling) const {
    constexpr int64_t kSectorBytes = 32;
    double longest = 0;
    for (size_t side = 0; side < 2; ++side) {
      const int64_t bytes = views_[side].line_bytes();
      if (bytes % kRowBytes == 0) continue;
      const auto readers =
          static_cast<double>(ceil_div(side == 0 ? columns() : rows(), tiling.side(1 - side)));
      longest = std::max(longest, readers * (bytes % kSectorBytes == 0 ? kSharedLineUs : kSharedSectorUs));
    }
    return longest;
  }

  Demand demand(const Tiling& tiling, int64_t finishers) const {
    const int64_t all_steps = depth() / depth_run_.value() * ceil_div(depth_run_.value(), step());
    const double steps =
        static_cast<double>(ceil_div(all_steps, tiling.splits * tiling.cluster)) * mean_share();
    const auto stage_rows = static_cast<double>(tiling.m + tiling.n);
    const double transfer = stage_rows * kRowBytes / kEngineBytesPerCycle;
    const Phase start{.waiting_cycles =
                          kEngineLatencyCycles + (kEngineLatencyShare * latency_cycles(tiling)) + transfer};

    Phase each = multiplying(tiling);
    each.l1_cycles += kEngineL1CyclesPerRow * stage_rows;
    // A stage is let go only once the next has landed, so the rest must hide the engine's latency.
    each.waiting_cycles = std::max(transfer, start.waiting_cycles / static_cast<double>(tiling.stages - 1));
    const Phase stores = storing(tiling, finishers > 0 ? finishers : tiling.multipliers());

    Demand demand = demand_of(tiling, tiling.multipliers() + finishers + kLoaderThreads,
                              start + staging(tiling) + stores, each, steps);
    demand.registers = std::max<int64_t>(finishers > 0 ? 72 : 56, 28 + tiling.sums());
    if (finishers == 0) return demand;

    // Each block takes many tiles, and only staging is a part of both sides' time.
    const int64_t all_tiles = demand.blocks;
    demand.blocks = std::min(all_tiles, machine().limits().units * machine().resident_blocks(demand));
    const auto rounds = static_cast<double>(ceil_div(all_tiles, demand.blocks));
    Phase round = (each * steps) + stores;
    round.waiting_cycles = std::max(steps * each.waiting_cycles, stores.waiting_cycles);
    *demand.lone_cycles += (rounds - 1) * (staging(tiling).cycles() + round.cycles());
    for (double* pipe : {&demand.instructions, &demand.l1_cycles, &demand.tensor_cycles}) *pipe *= rounds;
    return demand;
  }

  std::array<TmaView, 2> views_;
  Size depth_run_;
};

}  // namespace

void offer_tma(const Problem& problem, const Contraction& bounded, Families& families) {
  // The engine's coordinates have 32 bits.
  if (problem.machine.cuda_capability() != 90 || problem.needs_exact_floats() ||
      !problem.constraints.features.contains(kTensorMapFeature) || bounded.reach() > (int64_t{1} << 30)) {
    return;
  }
  // The depth of a filter gradient is pixels, over which the engine walks by itself.
  const Size depth_run =
      problem.output().name == "dw" ? extent_of(bounded.depth) : bounded.depth.back().extent;
  const Contraction plain = without_idle_bounds(bounded);
  std::array<std::optional<TmaView>, 2> views;
  std::optional<size_t> image;
  for (size_t side = 0; side < 2; ++side) {
    views[side] = TmaView::tiled(problem, factors_of(plain)[side], depth_run);
    if (views[side]) continue;
    views[side] = TmaView::image(problem, bounded, side);
    if (!views[side]) return;
    image = side;
  }
  families.push_back(std::make_unique<Tma>(problem, without_idle_bounds(bounded, image),
                                           std::array{*views[0], *views[1]}, depth_run));
}

}  // namespace kernmill::compiler
