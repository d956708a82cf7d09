#include "compiler/families/contraction/tensor_core_loop.hpp"

#include <algorithm>

#include "compiler/families/contraction/column_sums.hpp"
#include "compiler/families/cuda_template.hpp"
#include "compiler/families/fitted_rates.hpp"

namespace kernmill::compiler {
namespace {

constexpr int64_t kBarrierBytes = 16;
constexpr int64_t kOutlierFlagBytes = 4;
constexpr int64_t kMostResults = 8;

}  // namespace

TensorCoreLoop::TensorCoreLoop(const ContractionProblem& posed, int64_t row_bytes)
    : MainLoop(posed, std::min(kMostResults, posed.shared->epilogue.widest_vector())),
      row_bytes_(row_bytes),
      suits_column_sums_(problem().column_sums != nullptr &&
                         problem().column_sums->suits(contraction(), out_vector())) {}

bool TensorCoreLoop::can_sum_columns(const Tiling& tiling) const {
  return suits_column_sums_ && tiling.splits == 1 && tiling.side(0) % ColumnSums::kRows == 0;
}

double TensorCoreLoop::summing_instructions(const Tiling& tiling) const {
  return can_sum_columns(tiling) ? problem().column_sums->instructions() : 0;
}

TensorCoreLoop::Tiling TensorCoreLoop::tiling_of(const KnobValues& knobs) {
  return {.m = knobs["tile_m"],
          .n = knobs["tile_n"],
          .swapped = knobs["swapped"] != 0,
          .stages = knobs["stages"],
          .cluster = knobs["cluster"],
          .splits = knobs["split_k"]};
}

bool TensorCoreLoop::is_promising(const KnobValues& knobs) const {
  const Tiling tiling = tiling_of(knobs);
  if (tiling.splits > 1 && tiling.cluster > 4) return false;
  return !oversplit(tiles(tiling.side(0), tiling.side(1)), tiling.splits * tiling.cluster, step()) &&
         !overhangs(tiling.swapped ? columns() : rows(), tiling.m, 64) &&
         !overhangs(tiling.swapped ? rows() : columns(), tiling.n, 64);
}

// Every kernel asserts that this agrees with its SharedLayout.
int64_t TensorCoreLoop::shared_bytes(const Tiling& tiling) const {
  const int64_t results = 4 * tiling.side(0) * (tiling.side(1) + (tiling.swapped ? 4 : 8));
  return (tiling.results_apart ? stages_bytes(tiling) + results : std::max(stages_bytes(tiling), results)) +
         ((kBarrierBytes + (splits_floats() ? kOutlierFlagBytes : 0)) * tiling.stages);
}

std::optional<std::string_view> TensorCoreLoop::objection(const Tiling& tiling,
                                                          const std::array<bool, 2>& outer_major) const {
  if (tiling.accumulators() > 128) return "too many accumulators for a thread's registers";
  if (shared_bytes(tiling) > model().limits().max_shared_bytes)
    return "the stages do not fit in shared memory";
  if (!sums_fit(tiling.splits * tiling.cluster, step())) return "a sum might not fit in 32 bits";
  if (!tiling.wgmma && tiling.n % 16 != 0) return "mma.sync takes 16 columns at a time";
  if (tiling.n * row_bytes() % (8 * kRowBytes) != 0) return "a stage would begin inside a swizzle";
  for (size_t side = 0; side < 2; ++side) {
    if (outer_major[side] && tiling.side(side) % panel() != 0) return "the tile is not made of whole panels";
  }
  return std::nullopt;
}

double TensorCoreLoop::Cost::cycles() const {
  return overlapped({rates::kIssueSlowdown * instructions / 128, rates::kL1Slowdown * l1_cycles,
                     tensor_cycles, waiting_cycles});
}

TensorCoreLoop::Cost TensorCoreLoop::Cost::operator+(const Cost& other) const {
  return {instructions + other.instructions, l1_cycles + other.l1_cycles, tensor_cycles + other.tensor_cycles,
          waiting_cycles + other.waiting_cycles};
}

TensorCoreLoop::Cost TensorCoreLoop::Cost::operator*(double times) const {
  return {instructions * times, l1_cycles * times, tensor_cycles * times, waiting_cycles * times};
}

TensorCoreLoop::Cost TensorCoreLoop::multiplying(const Tiling& tiling) const {
  const auto m = static_cast<double>(tiling.m);
  const auto n = static_cast<double>(tiling.n);
  const auto threads = static_cast<double>(tiling.consumers());
  const double products = splits_floats() ? 3 : step_share();
  const auto accumulators = static_cast<double>(tiling.accumulators());
  return {.instructions = threads * (14 + (products * (tiling.wgmma ? 4 : 1.5 * accumulators)) +
                                     (splits_floats() ? accumulators : 0)),
          // Rows of a stage that are read. wgmma reads all of N for each block of 64 along M.
          .l1_cycles = products * (tiling.wgmma ? m * (1 + (n / 64)) : (2 * m) + (n * threads / 64)),
          .tensor_cycles = rates::kTensorSlowdown * products * m * n * 64 /
                           (tiling.wgmma ? rates::kWgmmaRate : model().mma_rate())};
}

TensorCoreLoop::Cost TensorCoreLoop::staging(const Tiling& tiling) {
  const auto results = static_cast<double>(tiling.m * tiling.n);
  return {.instructions = 1.5 * results, .l1_cycles = results / 32, .waiting_cycles = results / 32};
}

double TensorCoreLoop::exchange_cycles(const Tiling& tiling) const {
  constexpr double kMostBlocksAtOnce = 4;
  const auto cluster = static_cast<double>(tiling.cluster);
  const double bytes = static_cast<double>(4 * tiling.m * tiling.n) * (1 - (1 / cluster));
  // All blocks get here at about the same time, and then share the network between the units.
  const auto blocks =
      static_cast<double>(tiling.splits * tiling.cluster * tiles(tiling.side(0), tiling.side(1)));
  const double load = std::min(blocks / static_cast<double>(model().limits().units), kMostBlocksAtOnce);
  return rates::kClusterCycles + (bytes / rates::kClusterBytesPerCycle) +
         (load * ((rates::kClusterPeerCycles * cluster) + (bytes / rates::kClusterNetworkBytesPerCycle)));
}

TensorCoreLoop::Cost TensorCoreLoop::storing(const Tiling& tiling, int64_t storers) const {
  const int64_t row_vectors = tiling.side(1) / out_vector();
  const int64_t rows = std::min(storers / row_vectors, ceil_div(tiling.side(0), tiling.cluster));
  const auto active = static_cast<double>(rows == 0 ? storers : rows * row_vectors);
  const auto tile = static_cast<double>(tiling.m * tiling.n);
  const auto cluster = static_cast<double>(tiling.cluster);
  const auto vector = static_cast<double>(out_vector());
  const double results = tile / cluster;
  const double instructions =
      results * (result_instructions(tiling.splits) + summing_instructions(tiling) + (4 * cluster / vector));
  const double bytes = results * static_cast<double>(tiling.splits > 1 ? 4 : result_bytes_);
  const double batch_cycles =
      rates::kStoreBatchCycles + (epilogue_streams(tiling.splits) ? latency_cycles(tiling) : 0);
  const double exchange = cluster > 1 ? exchange_cycles(tiling) : 0;
  return {.instructions = instructions,
          .l1_cycles = (tile / 32) + (bytes / 128 * (scattering() > 1 ? rates::kScatteredStoreCycles : 2)),
          .waiting_cycles =
              exchange + overlapped({(rates::kStoreSlowdown * lone_warp_cycles(instructions / active)) +
                                         (batch_cycles * results / (4 * vector * active)),
                                     scattering() * bytes / rates::kStoreBytesPerCycle})};
}

double TensorCoreLoop::latency_cycles(const Tiling& tiling) const {
  return model().latency_cycles(memory_bytes(tiling.splits));
}

double TensorCoreLoop::effective_bytes(int64_t splits) const {
  const double unused = 1 - std::min(1.0, static_cast<double>(k_extent()) / static_cast<double>(step()));
  return memory_bytes(splits) * (1 + (rates::kShortStepSlowdown * unused));
}

ResourceUsage TensorCoreLoop::block_usage(const Tiling& tiling, int64_t threads, const Cost& ends,
                                          const Cost& each, double steps) const {
  const int64_t blocks = tiling.splits * tiling.cluster * tiles(tiling.side(0), tiling.side(1));
  const Cost all = ends + (each * steps);
  // Phases differ in K, and the fewer blocks there are, the more the longest count.
  const double waves =
      std::max(1.0, static_cast<double>(blocks) / static_cast<double>(model().limits().units));
  const double imbalance = 1 + (rates::kLongestPhaseShare * ((1 / mean_share()) - 1) / waves);
  // What a tile has past an operand's edge is not fetched.
  const int64_t fetched = std::min(tiling.side(0), rows()) + std::min(tiling.side(1), columns());
  const double stored =
      scattering() * static_cast<double>(4 * tiling.m * tiling.n) / static_cast<double>(tiling.cluster);
  return {.blocks = blocks,
          .cluster = tiling.cluster,
          .threads = threads,
          .shared_bytes = shared_bytes(tiling),
          .instructions = 100 + (all.instructions / static_cast<double>(threads)),
          .l1_cycles = rates::kL1Slowdown * all.l1_cycles,
          .tensor_cycles = all.tensor_cycles,
          .cache_bytes =
              static_cast<double>(blocks) * ((steps * static_cast<double>(fetched * row_bytes())) + stored),
          .memory_bytes = effective_bytes(tiling.splits),
          .lone_cycles = rates::kStartCycles + ends.cycles() + (imbalance * steps * each.cycles())};
}

double TensorCoreLoop::base_build_seconds(const Tiling& tiling) const {
  const double each_accumulator = (splits_floats() ? 2 : 1) * (tiling.wgmma ? 1e-3 : 2e-3);
  return 0.1 + (each_accumulator * static_cast<double>(tiling.accumulators()));
}

KernelWriter TensorCoreLoop::start_tiling(const Tiling& tiling,
                                          const std::array<bool, 2>& outer_major) const {
  KernelWriter writer = start_template(tiling.splits);
  for (size_t side = 0; side < 2; ++side) {
    operand_config(writer, side).add_int("tile", tiling.side(side));
    operand_config(writer, side).add_bool("outer_major", outer_major[side]);
  }
  ConfigStruct& config = writer.config();
  config.add_int("stages", tiling.stages);
  config.add_int("row_bytes", row_bytes());
  config.add_int("consumers", tiling.consumers());
  config.add_int("band_rows", tiling.band_rows());
  config.add_bool("swapped", tiling.swapped);
  config.add_bool("split_floats", splits_floats());
  config.add_bool("results_apart", tiling.results_apart);
  config.add_bool("sums_columns", can_sum_columns(tiling));
  if (can_sum_columns(tiling)) problem().column_sums->define(writer);
  const DType other = contraction().b.memory.dtype;
  if (tiling.wgmma)
    define_wgmma(writer, tiling.n, tiling.swapped ? other : dtype(), tiling.swapped ? dtype() : other);
  return writer;
}

Size TensorCoreLoop::launched_blocks(const Tiling& tiling) const {
  return tiling.splits * tiling.cluster * launched_tiles(tiling.side(0), tiling.side(1));
}

void TensorCoreLoop::finish(KernelWriter writer, std::string_view file, std::string_view kernel,
                            const Tiling& tiling, const Size& blocks, const ResourceUsage& usage,
                            Candidate& candidate) const {
  writer.define("RESIDENT_BLOCKS", model().resident_blocks(usage));
  candidate.steps.push_back(std::move(writer).instantiate(file, kernel, blocks, usage));
  split_k().emit(tiling.splits, candidate);
}

}  // namespace kernmill::compiler
