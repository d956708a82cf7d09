// The host's side of kernels/contraction/cooperative_gemm.cu.

#include <algorithm>

#include <fmt/core.h>

#include "compiler/families/contraction/main_loop.hpp"
#include "compiler/families/contraction/segments.hpp"
#include "compiler/families/contraction/tma_view.hpp"
#include "compiler/families/cuda_template.hpp"
#include "compiler/families/fitted_rates.hpp"

namespace kernmill::compiler {
namespace {

constexpr int64_t kRowBytes = 128;
constexpr int64_t kWarpResultBytes = 16 * 32 * 4;
constexpr int64_t kMostStages = 16;
/// A step's wait for its own products, beyond the time that the tensor cores take.
constexpr double kDrainCycles = 110;

struct Tiling {
  explicit Tiling(const KnobValues& knobs)
      : m(knobs["tile_m"]),
        n(knobs["tile_n"]),
        swapped(knobs["swapped"] != 0),
        cluster(knobs["cluster"]),
        copies(knobs["copies"] != 0),
        splits(knobs["split_k"]) {}

  /// Along the rows, or along the columns.
  int64_t side(size_t operand) const { return (operand == 0) == swapped ? n : m; }
  /// The blocks of a cluster along the rows, or along the columns.
  int64_t blocks(size_t operand) const { return (side(0) < side(1)) == (operand == 0) ? cluster : 1; }
  int64_t span(size_t operand) const { return side(operand) * blocks(operand); }
  int64_t consumers() const { return m == 64 ? 128 : 256; }
  int64_t parts() const { return 2 * m / consumers(); }
  int64_t totals() const { return m * n / consumers(); }

  int64_t m;  ///< The tile as the instructions see it.
  int64_t n;
  bool swapped;     ///< M runs along the columns.
  int64_t cluster;  ///< Blocks that share the loads of the larger side of their tiles.
  bool copies;      ///< TMA stores the results.
  int64_t splits;
};

class CooperativeGemm final : public MainLoop {
 public:
  CooperativeGemm(const ContractionProblem& posed, std::array<TmaView, 2> views)
      : MainLoop(posed, std::min<int64_t>(8, posed.shared->epilogue.widest_vector())),
        views_(std::move(views)) {}

  std::string_view name() const override { return "cooperative_gemm"; }

  std::vector<Knob> knobs() const override {
    return {{"tile_m", {64, 128, 256}},
            {"tile_n", {8, 16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256}},
            {"swapped", {0, 1}},
            {"cluster", powers_of_two(1, contraction().grouped ? 1 : 2)},
            {"copies", may_copy() ? std::vector<int64_t>{0, 1} : std::vector<int64_t>{0}},
            {"split_k", {1, 2, 3, 4, 6, 8, 11, 16, 33, 66, 132}, true}};
  }

  bool is_promising(const KnobValues& knobs) const override {
    const Tiling tiling(knobs);
    const int64_t all = tiles(tiling.side(0), tiling.side(1));
    const bool must_split = !sums_fit((tiling.splits + 1) / 2, step());
    if (tiling.cluster > 1 && tiles(tiling.span(0), tiling.span(1)) == all) return false;
    return (must_split || tiling.splits == 1 ||
            (all < model().limits().units && !oversplit(all, tiling.splits, step()))) &&
           !overhangs(tiling.swapped ? columns() : rows(), tiling.m, 64) &&
           !overhangs(tiling.swapped ? rows() : columns(), tiling.n, 16);
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const Tiling tiling(knobs);
    if (tiling.totals() > 128 || accumulator_registers(tiling) > 192)
      return "too many accumulators for a thread's registers";
    if (tiling.copies && (tiling.swapped || tiling.splits > 1)) return "only whole sums in rows are copied";
    if (stages(tiling) < 3) return "the stages do not fit in shared memory";
    if (!sums_fit(tiling.splits, step())) return "a sum might not fit in 32 bits";
    for (size_t side = 0; side < 2; ++side) {
      if (views_[side].outer_major() && tiling.side(side) % step() != 0)
        return "the tile is not made of whole panels";
    }
    return split_k().estimate(tiling.splits) + model().time_us(usage_for(tiling));
  }

  double build_seconds(const KnobValues& knobs) const override {
    return 0.2 + (2e-3 * static_cast<double>(Tiling(knobs).totals()));
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Tiling tiling(knobs);
    KernelWriter writer = start_template(tiling.splits);
    for (size_t side = 0; side < 2; ++side) {
      ConfigStruct& operand = operand_config(writer, side);
      operand.add_int("tile", tiling.side(side));
      operand.add_bool("outer_major", views_[side].outer_major());
      views_[side].define(writer, operand, fmt::format("{}_map", operands()[side].name), tiling.side(side),
                          tiling.blocks(1 - side), kRowBytes);
      operand.add_bool("one_scale", has_scales() && has_one_scale(tiling, side));
      if (has_scales()) operand.add_function(scale_function(writer, scales(side)));
    }
    ConfigStruct& config = writer.config();
    config.add_int("stages", stages(tiling));
    config.add_int("row_bytes", kRowBytes);
    config.add_int("consumers", tiling.consumers());
    config.add_int("consumer_registers",
                   tiling.consumers() > 128 && accumulator_registers(tiling) > 96 ? 232 : 0);
    config.add_int("band_rows", 2048 / std::max<int64_t>(128, tiling.side(0)));
    config.add_int("group_slots", group_slots());
    config.add_bool("swapped", tiling.swapped);
    config.add_bool("split_floats", false);
    config.add_bool("promotes", promotes_sums());
    config.add_bool("scaled", has_scales());
    config.add_bool("scales_along_k", scales_along_k());
    config.add_bool("copies", tiling.copies);
    if (tiling.copies) define_copies(writer);
    config.add_bool("pairs_rows", tiling.blocks(0) > 1);
    config.add_size("k_run", writer.code(extent_of(contraction().k)));
    const Size turns = tiling.splits * launched_tiles(tiling.span(0), tiling.span(1));
    if (!contraction().grouped) config.add_size("turns", writer.code(turns.as_argument()));
    define_wgmma(writer, tiling.n, dtype(tiling.swapped ? 1 : 0), dtype(tiling.swapped ? 0 : 1));
    writer.define("RESIDENT_BLOCKS", 1);

    const Size blocks = min(turns, model().limits().units / tiling.cluster) * tiling.cluster;
    candidate.steps.push_back(std::move(writer).instantiate("contraction/cooperative_gemm.cu",
                                                            "CooperativeGemm", blocks, usage_for(tiling)));
    split_k().emit(tiling.splits, candidate);
  }

 private:
  DType dtype(size_t side) const { return operands()[side].tensor->memory.dtype; }
  /// Elements of K in a stage.
  int64_t step() const { return kRowBytes / size_of(dtype(0)); }
  bool promotes_sums() const { return is_float(dtype(0)) && size_of(dtype(0)) == 1; }
  int64_t accumulator_registers(const Tiling& tiling) const {
    return tiling.totals() + (promotes_sums() ? tiling.n / 2 : 0);
  }

  /// Whether there is one result, of 16-bit floats, in which the rows of a tile are runs of whole vectors.
  bool may_copy() const {
    const Region& region = problem().region;
    const Access& write = region.writes.front().access;
    return region.writes.size() == 1 && is_float(write.memory.dtype) && write.memory.element_bytes() == 2 &&
           write.memory.alignment >= kFullAlignment && is_dense(region, region.kept, write) &&
           out_vector() == 8 && axes_of(contraction().columns, &Contraction::Loop::out).size() == 1;
  }

  void define_copies(KernelWriter& writer) const {
    const Memory& memory = problem().region.writes.front().access.memory;
    ConfigStruct& result = writer.config().nested("Result");
    result.add_function({"unsigned short*", "destination", "Args args", writer.write(memory)});
    result.add_function({"void", "keep", "unsigned short* to, const Results* results",
                         fmt::format("{}(to, vector, results->value0)", writer.storer(memory.dtype))});
  }

  const SegmentedGemm::Scales& scales(size_t side) const {
    return problem().region.segmented->scales.value()[side];
  }
  bool scales_along_k() const {
    return has_scales() && !(scales(0).values.k_step.is(0) && scales(1).values.k_step.is(0));
  }
  /// Whether all rows of a tile, or all of its columns, share their scale.
  bool has_one_scale(const Tiling& tiling, size_t side) const {
    const bool is_aligned = side == 1 || !contraction().grouped;
    return scales(side).values.outer_step.is(0) ||
           (is_aligned && scales(side).outer_block % tiling.side(side) == 0);
  }

  /// One for each group, for the rows past the last, and for the end.
  int64_t group_slots() const {
    return contraction().grouped ? extent_of(contraction().batch).high() + 2 : 0;
  }
  // The kernel asserts that these two agree with its CooperativeLayout.
  int64_t stage_bytes(const Tiling& tiling) const {
    return ((tiling.m + tiling.n) * (kRowBytes + (has_scales() ? 4 : 0))) + 16;
  }
  int64_t other_bytes(const Tiling& tiling) const {
    return (tiling.consumers() / 32 * kWarpResultBytes) + (tiling.copies ? 2 * tiling.m * tiling.n : 0) +
           (8 * group_slots());
  }
  int64_t stages(const Tiling& tiling) const {
    return std::min(kMostStages,
                    (model().limits().max_shared_bytes - other_bytes(tiling)) / stage_bytes(tiling));
  }

  double step_cycles(const Tiling& tiling) const {
    const auto m = static_cast<double>(tiling.m);
    const auto n = static_cast<double>(tiling.n);
    const double tensor = m * n * 64 / rates::kWgmmaRate;
    // wgmma reads all of N for each block of 64 along M.
    const double l1 = (m * (1 + (n / 64))) + (0.5 * rates::kTmaL1CyclesPerRow * (m + n));
    const double transfer = (m + n) * kRowBytes / rates::kTmaBytesPerCycle;
    const double latency = rates::kTmaLatencyCycles + model().latency_cycles(memory_bytes(tiling.splits));
    double promotion = 0;
    if (promotes_sums()) {
      const bool scales_each = scales_along_k() && !has_one_scale(tiling, tiling.swapped ? 0 : 1);
      promotion = static_cast<double>(tiling.parts()) * (kDrainCycles + (n * (scales_each ? 3.4 : 2.6)));
    }
    return std::max({rates::kTensorSlowdown * tensor, l1, transfer, promotion,
                     (latency + transfer) / static_cast<double>(stages(tiling) - 1)});
  }

  double storing_cycles(const Tiling& tiling) const {
    const int64_t bytes = tiling.m * tiling.n * (tiling.splits > 1 ? 4 : result_bytes_);
    return (tiling.swapped ? 1.3 : 1) * static_cast<double>(bytes) / rates::kStoreBytesPerCycle;
  }

  /// How long the tensor cores stand still between two tiles.
  double ending_cycles(const Tiling& tiling) const {
    const double computing =
        static_cast<double>(tiling.totals()) * (10 + (2.5 * result_instructions(tiling.splits)));
    return 400 + (tiling.copies ? computing : overlapped({computing, storing_cycles(tiling)}));
  }

  ResourceUsage usage_for(const Tiling& tiling) const {
    const int64_t all = tiling.splits * tiling.cluster * tiles(tiling.span(0), tiling.span(1));
    const int64_t blocks = std::min(all, model().limits().units / tiling.cluster * tiling.cluster);
    const double steps = mean_steps(step(), tiling.splits);
    const auto rounds = static_cast<double>(ceil_div(all, blocks));
    const double start = rates::kStartCycles + (tiling.cluster > 1 ? rates::kClusterCycles : 0) +
                         rates::kTmaLatencyCycles + model().latency_cycles(memory_bytes(tiling.splits));
    // What a tile has past an operand's edge is not fetched.
    const int64_t fetched =
        (std::min(tiling.span(0), rows()) + std::min(tiling.span(1), columns())) / tiling.cluster;
    return {.blocks = blocks,
            .cluster = tiling.cluster,
            .threads = tiling.consumers() + 128,
            .registers = 168,
            .shared_bytes = other_bytes(tiling) + (stages(tiling) * stage_bytes(tiling)),
            .cache_bytes = static_cast<double>(all * fetched * kRowBytes) * steps,
            .memory_bytes = memory_bytes(tiling.splits),
            .lone_cycles = start + (rounds * ((steps * step_cycles(tiling)) + ending_cycles(tiling))) +
                           (tiling.copies ? storing_cycles(tiling) : 0)};
  }

  std::array<TmaView, 2> views_;
  int64_t result_bytes_ = epilogue().result_bytes();
};

/// The other GEMMs on tensor cores take what has neither groups nor 8-bit operands.
bool takes_dtypes(const ContractionProblem& posed) {
  const DType a = posed.contraction.a.memory.dtype;
  const DType b = posed.contraction.b.memory.dtype;
  if (is_float(a) && size_of(a) == 1 && !posed.problem.allows_float8_sums) return false;
  const std::shared_ptr<const SegmentedGemm>& segmented = posed.problem.region.segmented;
  if (segmented && segmented->scales) {
    const auto has_floats = [](const SegmentedGemm::Scales& scales) {
      return scales.values.memory.dtype == DType::float32;
    };
    return is_float(a) && byte_tensor_cores_take(a, b) && std::ranges::all_of(*segmented->scales, has_floats);
  }
  const bool is_exact_enough = a != DType::float32 || posed.problem.allows_tf32;
  return byte_tensor_cores_take(a, b) || (segmented && tensor_cores_take(a, b) && is_exact_enough);
}

}  // namespace

void offer_cooperative_gemm(const ContractionProblem& posed, Families& families) {
  const Problem& problem = posed.problem;
  // TMA's coordinates have 32 bits. Those of a group's matrix are its own.
  Contraction contraction = posed.contraction;
  const int64_t longest = std::max({extent_of(contraction.rows).high(), extent_of(contraction.columns).high(),
                                    extent_of(contraction.k).high(), extent_of(contraction.batch).high()});
  if (problem.model.cuda_capability() != 90 || !problem.constraints.features.contains(kTensorMapFeature) ||
      !takes_dtypes(posed) || (contraction.grouped ? longest : contraction.reach()) > (int64_t{1} << 30)) {
    return;
  }
  if (!problem.region.segmented) keep_one_axis(contraction, 0);
  const std::optional<TmaView> a = TmaView::strided(contraction, 0);
  const std::optional<TmaView> b = TmaView::strided(contraction, 1);
  if (a && b && !a->needs_registers() && !b->needs_registers())
    families.push_back(
        std::make_unique<CooperativeGemm>(posed.with(std::move(contraction)), std::array{*a, *b}));
}

}  // namespace kernmill::compiler
