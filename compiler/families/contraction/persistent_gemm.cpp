// The host's side of kernels/contraction/persistent_gemm.cu.

#include <algorithm>
#include <memory>
#include <utility>

#include "compiler/families/contraction/rounded_epilogue.hpp"
#include "compiler/families/contraction/tma_loop.hpp"
#include "compiler/families/fitted_rates.hpp"

namespace kernmill::compiler {
namespace {

constexpr int64_t kWarpgroup = 128;
/// Beside its accumulators.
constexpr int64_t kConsumerRegisters = 32;

/// Holds the problem that the main loop refers to, and so comes before it.
struct EpilogueOwner {
  std::unique_ptr<RoundedEpilogue> rounded;
};

class PersistentGemm final : EpilogueOwner, public TmaLoop {
 public:
  PersistentGemm(std::unique_ptr<RoundedEpilogue> owned, const TmaProblem& after)
      : EpilogueOwner{std::move(owned)},
        TmaLoop(after),
        can_copy_(rounded->is_last() && problem().column_sums == nullptr &&
                  contraction().columns.size() == 1 && contraction().columns[0].out.offset.is(1)) {}

  std::string_view name() const override {
    return has_short_steps() ? "short_step_persistent_gemm" : "persistent_gemm";
  }

  std::vector<Knob> knobs() const override {
    return {
        {"tile_m", {128, 192, 256}}, {"tile_n", {64, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256}},
        {"swapped", {0, 1}},         {"stages", {3, 4, 5, 6, 7}},
        {"multicast", {0, 1, 2}},    {"store_warps", {0, 3, 7}}};
  }

  bool is_promising(const KnobValues& knobs) const override {
    Design design = design_of(knobs);
    const bool has_one_round = turns(design) * design.blocks() <= model().limits().units;
    if (has_one_round == design.results_apart) return false;
    // A warp issues its rows' copies one at a time, and a single step of K is too short to hide that.
    if (can_copy_ && design.results_apart && all_steps() == 1) return false;
    if (overhangs(rows(), design.side(0), 64) || overhangs(columns(), design.side(1), 64)) return false;
    ++design.stages;
    return design.stages > 7 || shared_bytes(design) > model().limits().max_shared_bytes;
  }

  bool sums_columns(const KnobValues& knobs) const override { return can_sum_columns(design_of(knobs)); }

  Estimate estimate(const KnobValues& knobs) const override {
    const Design design = design_of(knobs);
    if (design.accumulators() > 128) return "too many accumulators for a thread's registers";
    if (shared_bytes(design) > model().limits().max_shared_bytes)
      return "the stages do not fit in shared memory";
    for (size_t side = 0; side < 2; ++side) {
      if (outer_major()[side] && design.side(side) % panel() != 0)
        return "the tile is not made of whole panels";
    }
    const Registers registers = registers_of(design);
    // The assembler wants room for any one instruction in the launch's registers, whatever setmaxnreg gives.
    if (registers.others < 56 || (design.n / 2) + kConsumerRegisters > registers.launch)
      return "too many registers";
    if (can_sum_columns(design) && registers.others < 96) return "too many registers";
    // A function that the epilogue calls may use all registers of the launch.
    if (registers.others != registers.launch && epilogue().instructions(1) > 128) return "too many registers";
    return time_us(design);
  }

  double build_seconds(const KnobValues& knobs) const override {
    return 0.15 + base_build_seconds(design_of(knobs));
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Design design = design_of(knobs);
    KernelWriter writer = start_tiling(design, outer_major());
    define_views(writer, design, design.group);
    rounded->define(writer, can_copy_);
    const Size all_turns = launched_tiles(design.side(0) * design.group[0], design.side(1) * design.group[1]);
    const Registers registers = registers_of(design);
    ConfigStruct& config = writer.config();
    config.add_bool("pairs_rows", design.group[0] > 1);
    config.add_size("turns", writer.code(all_turns.as_argument()));
    config.add_int("store_batch", registers.others >= 120 ? 4 : 2);
    config.add_int("launch_registers", registers.launch);
    config.add_int("consumer_registers", registers.consumers);
    config.add_int("other_registers", registers.others);
    const Size clusters =
        design.results_apart ? min(all_turns, model().limits().units / design.blocks()) : all_turns;
    const ResourceUsage usage{.cluster = design.blocks(),
                              .threads = design.threads,
                              .registers = registers.launch,
                              .shared_bytes = shared_bytes(design)};
    finish(std::move(writer), "contraction/persistent_gemm.cu", "PersistentGemm", design,
           clusters * design.blocks(), usage, candidate);
  }

 private:
  struct Design : Tiling {
    Pair group{1, 1};  ///< The tiles of a cluster, along the rows and the columns.
    int64_t threads = 0;

    int64_t blocks() const { return group[0] * group[1]; }
  };

  struct Registers {
    int64_t launch = 0;
    int64_t consumers = 0;
    int64_t others = 0;
  };

  static Design design_of(const KnobValues& knobs) {
    Design design;
    design.m = knobs["tile_m"];
    design.n = knobs["tile_n"];
    design.swapped = knobs["swapped"] != 0;
    design.stages = knobs["stages"];
    design.results_apart = knobs["store_warps"] > 0;
    if (const int64_t multicast = knobs["multicast"]; multicast > 0) design.group.at(2 - multicast) = 2;
    design.threads = design.consumers() + round_up(32 * (knobs["store_warps"] + 1), kWarpgroup);
    return design;
  }

  /// The kernel asserts that this agrees with its own count.
  int64_t shared_bytes(const Design& design) const {
    const int64_t stages = design.stages * (design.m + design.n) * row_bytes();
    const int64_t tile = design.side(0) * ((2 * design.side(1)) + 16);
    return (design.results_apart ? stages + tile : std::max(stages, tile)) + (4 * design.side(1)) +
           (16 * (design.stages + 1));
  }

  Registers registers_of(const Design& design) const {
    const int64_t launch = model().unit_registers() / design.threads / 8 * 8;
    const int64_t needed = round_up(design.accumulators() + kConsumerRegisters, 8);
    if (needed <= launch) return {launch, launch, launch};
    const int64_t left = (launch * design.threads) - (needed * design.consumers());
    return {launch, needed, left / (design.threads - design.consumers()) / 8 * 8};
  }

  int64_t turns(const Design& design) const {
    return tiles(design.side(0) * design.group[0], design.side(1) * design.group[1]);
  }

  /// While the consumers multiply one tile and round it into shared memory.
  double multiplying_cycles(const Design& design) const {
    const auto results = static_cast<double>(design.m * design.n);
    const double step = (rates::kPersistentTensorSlowdown * step_share() * results * 64 / rates::kWgmmaRate) +
                        (rates::kPersistentCyclesPerRow * step_lines(design, design.group));
    const double slowdown = design.m == 256 ? rates::kTwoPartSlowdown : 1;
    return (static_cast<double>(all_steps()) * step * slowdown) + rates::kPersistentTileCycles +
           (results * (1 + rounded->instructions()) / 128);
  }

  double time_us(const Design& design) const {
    const int64_t units = model().limits().units;
    const auto rounds = static_cast<double>(ceil_div(turns(design), units / design.blocks()));
    const auto results = static_cast<double>(design.m * design.n);
    const double instructions = results * (result_instructions(1) + summing_instructions(design)) / 32;
    const double bytes = results * static_cast<double>(epilogue().result_bytes());
    const double streamed = epilogue_streams(1) ? results : 0;

    const int64_t store_warps = ((design.threads - design.consumers()) / 32) - 1;
    const auto warps = static_cast<double>(store_warps);
    const double issue_rate = std::min(warps * rates::kStoreWarpIssueRate, rates::kStoreWarpsIssueRate);
    const double storing = overlapped({can_copy_ ? 0 : instructions / issue_rate,
                                       bytes / rates::kOverlappedStoreBytesPerCycle}) +
                           (rates::kStreamedResultCycles * streamed / warps);
    const double last_storing =
        overlapped({instructions / rates::kLastStoreIssueRate, bytes / rates::kLastStoreBytesPerCycle}) +
        (rates::kLastStreamedResultCycles * streamed);

    const double multiplying = multiplying_cycles(design);
    const double copying =
        can_copy_ ? rates::kRowCopyCycles * static_cast<double>(design.side(0)) / warps : 0;
    const double round = std::max(overlapped({multiplying, storing}), copying);
    const double cycles = rates::kPersistentStartCycles + multiplying + ((rounds - 1) * round) + last_storing;
    return rates::kPersistentLaunchUs +
           overlapped({cycles / model().cycles_per_us(),
                       model().transfer_us({.blocks = units, .memory_bytes = effective_bytes(1)}),
                       queueing_us(design, design.group),
                       rates::kStarvedStartUs + fetching_us(design, design.group)});
  }

  bool can_copy_;
};

}  // namespace

void offer_persistent_gemm(const TmaProblem& problem, Families& families) {
  const Contraction& contraction = problem.posed.contraction;
  if (contraction.a.memory.element_bytes() != 2 || contraction.phases() > 1 || contraction.mean_k() < 1)
    return;
  std::unique_ptr<RoundedEpilogue> rounded = RoundedEpilogue::of(problem.posed);
  if (!rounded) return;
  const auto shared = std::make_shared<const ContractionProblem::Shared>(rounded->after());
  const ContractionProblem posed{rounded->after(), contraction, shared};
  const TmaProblem after{posed, problem.views, problem.k_run, problem.row_bytes};
  families.push_back(std::make_unique<PersistentGemm>(std::move(rounded), after));
}

}  // namespace kernmill::compiler
