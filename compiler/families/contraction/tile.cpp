// The host's side of kernels/contraction/tile.cl.

#include <algorithm>
#include <numeric>

#include "compiler/families/contraction/main_loop.hpp"

namespace kernmill::compiler {
namespace {

/// One float32 accumulator takes a whole share of the depth, and loses accuracy beyond this many terms.
constexpr int64_t kLongestChain = 16384;

/// How the threads of a block load one factor's tile.
struct Loader {
  bool along_depth;
  int64_t vector;
  int64_t outer_threads;
  int64_t outer_loads;
  int64_t depth_loads;

  int64_t loads() const { return outer_loads * depth_loads; }
};

class Tile final : public MainLoop {
 public:
  Tile(const Problem& problem, const Contraction& contraction)
      : MainLoop(problem, contraction), out_vector_(result_vector(contraction, 4)) {
    for (size_t side = 0; side < 2; ++side) {
      along_depth_[side] = factors()[side].along_depth();
      vectors_[side] = factors()[side].vector(along_depth_[side], problem.widest_vector());
    }
  }

  std::string_view name() const override { return "tile"; }

  std::vector<Knob> knobs() const override {
    return {{"tile_rows", {16, 32, 64, 96, 128, 192, 256}},
            {"tile_columns", {16, 32, 64, 96, 128, 256}},
            {"tile_depth", {8, 16, 32}},
            {"thread_results", {16, 32, 64}},
            splits_knob()};
  }

  bool is_promising(const Setting& setting) const override {
    const Shape shape = shape_of(setting);
    const int64_t splits = setting["splits"];
    const bool must_split = 2 * depth() > splits * kLongestChain;
    return (must_split || !oversplit(tiles(shape.tile[0], shape.tile[1]), splits, shape.depth)) &&
           !overhangs(rows(), shape.tile[0], 32) && !overhangs(columns(), shape.tile[1], 32);
  }

  Estimate estimate(const Setting& setting) const override {
    const Shape shape = shape_of(setting);
    const int64_t splits = setting["splits"];
    const int64_t most_threads =
        std::min({int64_t{512}, machine().limits().max_block_threads, machine().limits().max_block[0]});
    if (shape.threads % 32 != 0 || shape.threads > most_threads)
      return "the tile does not make a block of whole warps";
    if (shared_bytes(shape) > machine().static_shared_bytes())
      return "the tile does not fit in shared memory";
    if (depth() > splits * kLongestChain) return "the sum is too long for one accumulator";
    if (registers(shape) > std::min<int64_t>(240, machine().unit_registers() / shape.threads))
      return "too many registers";
    return split_sums().estimate(splits) + machine().time_us(demand(shape, splits));
  }

  double build_seconds(const Setting& setting) const override {
    return 0.1 + (4e-4 * static_cast<double>(setting["thread_results"] * setting["tile_depth"]));
  }

  void emit(const Setting& setting, Candidate& candidate) const override {
    const Shape shape = shape_of(setting);
    const int64_t splits = setting["splits"];
    KernelWriter writer = start(splits, out_vector_);
    for (size_t side = 0; side < 2; ++side) {
      const Loader load = loader(shape, side);
      define_tile(writer, factors()[side], shape.tile[side], load.along_depth, load.vector);
      writer.define(macro_of(factors()[side], "OUTER_THREADS"), load.outer_threads);
    }
    writer.define("TILE_DEPTH", shape.depth);
    writer.define("THREAD_ROWS", shape.thread[0]);
    writer.define("THREAD_COLUMNS", shape.thread[1]);
    const Demand asked = demand(shape, splits);
    writer.define("RESIDENT_BLOCKS", machine().resident_blocks(asked));
    candidate.steps.push_back(std::move(writer).finish("contraction/tile.cl", asked.blocks, shape.threads));
    split_sums().emit(splits, candidate);
  }

 private:
  struct Shape {
    Pair tile;
    Pair thread;
    int64_t depth;
    int64_t threads;
  };

  static Shape shape_of(const Setting& setting) {
    const int64_t results = setting["thread_results"];
    const Pair tile{setting["tile_rows"], setting["tile_columns"]};
    return {tile,
            {results > 16 ? 8 : 4, results > 32 ? 8 : 4},
            setting["tile_depth"],
            tile[0] * tile[1] / results};
  }

  static int64_t shared_bytes(const Shape& shape) {
    return shape.depth * (shape.tile[0] + shape.tile[1] + 8) * 2 * 4;
  }

  Loader loader(const Shape& shape, size_t side) const {
    const int64_t tile = shape.tile[side];
    const int64_t vector = vectors_[side];
    if (along_depth_[side]) {
      const int64_t outer_threads = shape.threads / (shape.depth / vector);
      return {true, vector, outer_threads, ceil_div(tile, outer_threads), 1};
    }
    const int64_t outer_threads = std::gcd<int64_t>(32, tile / vector);
    return {false, vector, outer_threads, tile / vector / outer_threads,
            ceil_div(shape.depth, shape.threads / outer_threads)};
  }

  int64_t registers(const Shape& shape) const {
    int64_t count = 16 + (shape.thread[0] * shape.thread[1]) + (3 * (shape.thread[0] + shape.thread[1]) / 2);
    for (size_t side = 0; side < 2; ++side) {
      const Loader load = loader(shape, side);
      count += (load.loads() * load.vector) + (load.outer_loads * (factors()[side].is_padded() ? 3 : 1));
    }
    return count;
  }

  Demand demand(const Shape& shape, int64_t splits) const {
    const auto results = static_cast<double>(shape.thread[0] * shape.thread[1]);
    const auto shared_reads = static_cast<double>(shape.depth * (shape.thread[0] + shape.thread[1])) / 4;
    const auto element = static_cast<double>(problem().element_bytes());
    double instructions = 12 + (1.1 * results * static_cast<double>(shape.depth)) + shared_reads;
    double l1_cycles = 2 * shared_reads;
    double setup = 100;
    for (size_t side = 0; side < 2; ++side) {
      const Factor& factor = factors()[side];
      const Loader load = loader(shape, side);
      const auto loads = static_cast<double>(load.loads());
      const auto width = static_cast<double>(load.vector);
      instructions += (5 * static_cast<double>(load.depth_loads * std::ssize(factor.depth))) +
                      (loads * (4 + (factor.is_padded() ? 4 : 0) + (load.along_depth ? 2 * width : width)));
      const double stride = element * width * static_cast<double>(factor.stride(load.along_depth));
      const double row_gaps = load.along_depth ? 32 * width / static_cast<double>(shape.depth) : 1;
      l1_cycles += loads * (std::max(row_gaps, warp_access_cycles(element * width, stride)) +
                            (load.along_depth ? 2 * width : width));
      setup += 8 * static_cast<double>(load.outer_loads * std::ssize(factor.outer));
    }
    const double steps = mean_steps(shape.depth, splits);
    const int64_t blocks = splits * tiles(shape.tile[0], shape.tile[1]);
    return {
        .blocks = blocks,
        .threads = shape.threads,
        .registers = registers(shape),
        .shared_bytes = shared_bytes(shape),
        .instructions = setup + (steps * instructions) + (results * result_instructions(out_vector_, splits)),
        // A step's loads are hidden behind the step before it, as far as that lasts.
        .round_trips = 2 + (steps * std::max(0.2, 1 - (instructions / 400))),
        .l1_cycles = static_cast<double>(shape.threads) / 32 *
                     ((steps * l1_cycles) + (results * 4 / static_cast<double>(out_vector_))),
        .cache_bytes = static_cast<double>(blocks) * steps *
                       static_cast<double>(shape.depth * (shape.tile[0] + shape.tile[1])) * element,
        .memory_bytes = memory_bytes(splits)};
  }

  int64_t out_vector_;
  std::array<bool, 2> along_depth_{};
  Pair vectors_{};
};

}  // namespace

void offer_tile(const Problem& problem, const Contraction& contraction, Families& families) {
  if (!problem.machine.is_cpu()) families.push_back(std::make_unique<Tile>(problem, contraction));
}

}  // namespace kernmill::compiler
