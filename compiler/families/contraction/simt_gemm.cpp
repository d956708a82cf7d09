// The host's side of kernels/contraction/simt_gemm.cl.

#include <algorithm>
#include <numeric>

#include "compiler/families/contraction/main_loop.hpp"
#include "compiler/families/fitted_rates.hpp"

namespace kernmill::compiler {
namespace {

/// One float32 accumulator takes a whole share of K, and loses accuracy beyond this many terms.
constexpr int64_t kLongestChain = 16384;
constexpr int64_t kShortestStep = 8;

/// How the threads of a block load one operand's tile.
struct Loader {
  bool along_k;
  int64_t vector;
  int64_t outer_threads;
  int64_t outer_loads;
  int64_t k_loads;

  int64_t loads() const { return outer_loads * k_loads; }
};

class SimtGemm final : public MainLoop {
 public:
  explicit SimtGemm(const ContractionProblem& posed) : MainLoop(posed, 4) {
    for (size_t side = 0; side < 2; ++side) {
      along_k_[side] = operands()[side].along_k();
      vectors_[side] =
          operands()[side].vector(along_k_[side], std::min(kShortestStep, operands()[side].chunk()));
    }
  }

  std::string_view name() const override { return "simt_gemm"; }

  std::vector<Knob> knobs() const override {
    return {{"tile_rows", {16, 32, 64, 96, 128, 192, 256}},
            {"tile_columns", {16, 32, 64, 96, 128, 256}},
            {"tile_k", {kShortestStep, 16, 32}},
            {"thread_results", {16, 32, 64}},
            split_k_knob()};
  }

  bool is_promising(const KnobValues& knobs) const override {
    const Shape shape = shape_of(knobs);
    const int64_t splits = knobs["split_k"];
    const bool must_split = 2 * k_extent() > splits * kLongestChain;
    return (must_split || !oversplit(tiles(shape.tile[0], shape.tile[1]), splits, shape.k)) &&
           !overhangs(rows(), shape.tile[0], 32) && !overhangs(columns(), shape.tile[1], 32);
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const Shape shape = shape_of(knobs);
    const int64_t splits = knobs["split_k"];
    const int64_t most_threads =
        std::min({int64_t{512}, model().limits().max_block_threads, model().limits().max_block[0]});
    if (shape.threads % 32 != 0 || shape.threads > most_threads)
      return "the tile does not make a block of whole warps";
    if (shared_bytes(shape) > model().static_shared_bytes()) return "the tile does not fit in shared memory";
    if (!promotes() && k_extent() > splits * kLongestChain) return "the sum is too long for one accumulator";
    if (registers(shape) > std::min<int64_t>(240, model().unit_registers() / shape.threads))
      return "too many registers";
    return split_k().estimate(splits) + (rates::kSimtSlowdown * model().time_us(usage_for(shape, splits)));
  }

  double build_seconds(const KnobValues& knobs) const override {
    return 0.1 + (4e-4 * static_cast<double>(knobs["thread_results"] * knobs["tile_k"]));
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Shape shape = shape_of(knobs);
    const int64_t splits = knobs["split_k"];
    KernelWriter writer = start_portable(splits);
    for (size_t side = 0; side < 2; ++side) {
      const Loader load = loader(shape, side);
      define_tile(writer, operands()[side], shape.tile[side], load.along_k, load.vector);
      writer.define(macro_of(operands()[side], "OUTER_THREADS"), load.outer_threads);
    }
    writer.define("TILE_K", shape.k);
    writer.define("THREAD_ROWS", shape.thread[0]);
    writer.define("THREAD_COLUMNS", shape.thread[1]);
    const ResourceUsage usage = usage_for(shape, splits);
    writer.define("RESIDENT_BLOCKS", model().resident_blocks(usage));
    candidate.steps.push_back(std::move(writer).finish(
        "contraction/simt_gemm.cl", splits * launched_tiles(shape.tile[0], shape.tile[1]), shape.threads));
    split_k().emit(splits, candidate);
  }

 private:
  struct Shape {
    Pair tile;
    Pair thread;
    int64_t k;
    int64_t threads;
  };

  static Shape shape_of(const KnobValues& knobs) {
    const int64_t results = knobs["thread_results"];
    const Pair tile{knobs["tile_rows"], knobs["tile_columns"]};
    return {tile, {results > 16 ? 8 : 4, results > 32 ? 8 : 4}, knobs["tile_k"], tile[0] * tile[1] / results};
  }

  static int64_t shared_bytes(const Shape& shape) {
    return shape.k * (shape.tile[0] + shape.tile[1] + 8) * 2 * 4;
  }

  Loader loader(const Shape& shape, size_t side) const {
    const int64_t tile = shape.tile[side];
    const int64_t vector = vectors_[side];
    if (along_k_[side]) {
      const int64_t outer_threads = shape.threads / (shape.k / vector);
      return {true, vector, outer_threads, ceil_div(tile, outer_threads), 1};
    }
    const int64_t outer_threads = std::gcd<int64_t>(32, tile / vector);
    return {false, vector, outer_threads, tile / vector / outer_threads,
            ceil_div(shape.k, shape.threads / outer_threads)};
  }

  int64_t registers(const Shape& shape) const {
    // The totals lie beside the accumulators, and those of integers have 64 bits.
    const int64_t each_result = sums_integers() ? 3 : (has_scales() ? 2 : 1);
    int64_t count = (promotes() ? 32 : 16) + (each_result * shape.thread[0] * shape.thread[1]) +
                    (3 * (shape.thread[0] + shape.thread[1]) / 2);
    for (size_t side = 0; side < 2; ++side) {
      const Loader load = loader(shape, side);
      count += (load.loads() * load.vector) + (load.outer_loads * operands()[side].coordinate_registers());
    }
    return count;
  }

  ResourceUsage usage_for(const Shape& shape, int64_t splits) const {
    const auto results = static_cast<double>(shape.thread[0] * shape.thread[1]);
    const auto shared_reads = static_cast<double>(shape.k * (shape.thread[0] + shape.thread[1])) / 4;
    double instructions = 12 + (1.1 * results * static_cast<double>(shape.k)) + shared_reads;
    double l1_cycles = 2 * shared_reads;
    double setup = 100;
    double step_bytes = 0;
    for (size_t side = 0; side < 2; ++side) {
      const GemmOperand& operand = operands()[side];
      const Loader load = loader(shape, side);
      const auto element = static_cast<double>(operand.element_bytes());
      step_bytes += element * static_cast<double>(shape.k * shape.tile[side]);
      const auto loads = static_cast<double>(load.loads());
      const auto width = static_cast<double>(load.vector);
      instructions += (5 * static_cast<double>(load.k_loads * std::ssize(operand.k))) +
                      (loads * (4 + (operand.is_padded() ? 4 : 0) + (load.along_k ? 2 * width : width)));
      const double stride = element * width * static_cast<double>(operand.stride(load.along_k));
      const double row_gaps = load.along_k ? 32 * width / static_cast<double>(shape.k) : 1;
      l1_cycles += loads * (std::max(row_gaps, warp_access_cycles(element * width, stride)) +
                            (load.along_k ? 2 * width : width));
      setup += 8 * static_cast<double>(load.outer_loads * std::ssize(operand.outer));
    }
    const double steps = mean_steps(shape.k, splits);
    const int64_t blocks = splits * tiles(shape.tile[0], shape.tile[1]);
    return {.blocks = blocks,
            .threads = shape.threads,
            .registers = registers(shape),
            .shared_bytes = shared_bytes(shape),
            .instructions = setup + (steps * instructions) + (results * result_instructions(splits)),
            // A step's loads are hidden behind the step before it, as far as that lasts.
            .round_trips = 2 + (steps * std::max(0.2, 1 - (instructions / 400))),
            .l1_cycles = static_cast<double>(shape.threads) / 32 *
                         ((steps * l1_cycles) + (results * 4 / static_cast<double>(out_vector()))),
            .cache_bytes = static_cast<double>(blocks) * steps * step_bytes,
            .memory_bytes = memory_bytes(splits)};
  }

  std::array<bool, 2> along_k_{};
  Pair vectors_{};
};

}  // namespace

void offer_simt_gemm(const ContractionProblem& posed, Families& families) {
  if (!posed.problem.model.is_cpu()) families.push_back(std::make_unique<SimtGemm>(posed));
}

}  // namespace kernmill::compiler
