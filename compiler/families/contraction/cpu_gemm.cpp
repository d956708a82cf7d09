// The host's side of kernels/contraction/cpu_gemm.cl.

#include <algorithm>
#include <optional>

#include "compiler/families/contraction/main_loop.hpp"
#include "compiler/families/contraction/prepared_panels.hpp"

namespace kernmill::compiler {
namespace {

/// The floats in a vector register.
int64_t width_of(const CostModel& model) {
  return widest_dividing(std::max<int64_t>(4, model.limits().vector_width), 16);
}

class CpuGemm final : public MainLoop {
 public:
  explicit CpuGemm(const ContractionProblem& posed)
      : MainLoop(posed, width_of(posed.problem.model)),
        width_(width_of(model())),
        prepared_(PreparedPanels::of(problem(), contraction())) {
    for (size_t side = 0; side < 2; ++side) {
      along_k_[side] = operands()[side].along_k();
      vectors_[side] = operands()[side].vector(along_k_[side], width_);
    }
  }

  std::string_view name() const override { return "cpu_gemm"; }

  std::vector<Knob> knobs() const override {
    return {{"micro_rows", {4, 6, 8, 12}},
            {"micro_vectors", {1, 2, 4}},
            {"row_strips", {1, 2, 4, 8, 16, 32, 64}},
            {"column_strips", {1, 2, 4, 8, 16}},
            {"tile_k", {32, 128, 256}},
            {"split_k", {1, 2, 4, 8, 16, 44, 132}, true}};
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const int64_t micro_rows = knobs["micro_rows"];
    const int64_t vectors = knobs["micro_vectors"];
    const int64_t step = knobs["tile_k"];
    const int64_t splits = knobs["split_k"];
    const Pair tile = tile_of(knobs);
    // AVX-512 and NEON have 32 vector registers; the others have 16.
    if ((micro_rows + 1) * vectors + 1 > (width_ == 8 ? 16 : 32))
      return "the micro-tile does not fit in registers";
    if (has_scales() && step != primitive::Matmul::kScaleBlock) return "a step is not a block of the scales";
    const std::array prepared{is_prepared(knobs, 0), is_prepared(knobs, 1)};
    const int64_t panel_bytes =
        4 * ((prepared[0] ? 16 : tile[0] * (step + 16)) + (prepared[1] ? 16 : tile[1] * step) +
             (tile[0] * tile[1] * (promotes() ? 3 : 1)));
    constexpr int64_t kCoreCacheBytes = 768 << 10;
    if (panel_bytes > std::min(kCoreCacheBytes, model().static_shared_bytes()))
      return "the panels do not fit in local memory";

    // The tiles share the strips evenly.
    const auto filled = [](int64_t extent, int64_t strip, int64_t whole) {
      return static_cast<double>(round_up(ceil_div(extent, ceil_div(extent, whole)), strip));
    };
    const std::array sides{filled(rows(), micro_rows, tile[0]), filled(columns(), vectors * width_, tile[1])};
    const double terms = contraction().mean_k() / static_cast<double>(splits);
    const auto products = static_cast<double>(micro_rows * vectors);
    // A multiply-add takes four cycles, so fewer than eight in flight leave units idle.
    const double sweep = std::max({products, 8.0, 1.3 * static_cast<double>(micro_rows + vectors)}) + 1 +
                         (4 * products / static_cast<double>(step)) +
                         (step * vectors * width_ > 4096 ? 0.05 * products : 0);
    double instructions = terms * sides[0] * sides[1] / static_cast<double>(width_) * sweep / products;
    for (size_t side = 0; side < 2; ++side) {
      const bool turns = along_k_[side] != (side == 0);
      const double packing = (turns ? 3 : 1) + ((operands()[side].is_padded() ? 6 : 3) /
                                                static_cast<double>(vector(knobs, side)));
      // What was prepared only has to come from the outer caches.
      instructions += terms * sides[side] * (prepared[side] ? 0.5 : packing);
    }
    if (promotes()) instructions += terms / static_cast<double>(step) * sides[0] * sides[1];
    instructions += sides[0] * (sides[1] * result_instructions(splits) +
                                static_cast<double>(knobs["column_strips"] * vectors));
    return split_k().estimate(splits) + model().time_us({.blocks = splits * tiles(tile[0], tile[1]),
                                                         .instructions = instructions,
                                                         .memory_bytes = memory_bytes(splits)});
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const int64_t splits = knobs["split_k"];
    const Pair tile = tile_of(knobs);
    KernelWriter writer = start_portable(splits, 0, {!is_prepared(knobs, 0), !is_prepared(knobs, 1)});
    for (size_t side = 0; side < 2; ++side) {
      define_tile(writer, operands()[side], tile[side], along_k_[side], vector(knobs, side));
      writer.define(macro_of(operands()[side], "PREPARED"), is_prepared(knobs, side) ? 1 : 0);
      if (is_prepared(knobs, side)) prepared_->emit(strip(knobs, side), writer, candidate);
    }
    writer.define("TILE_K", knobs["tile_k"]);
    writer.define("WIDTH", width_);
    writer.define("HAS_DEPTH", std::ranges::any_of(operands(), &GemmOperand::is_padded_in_depth) ? 1 : 0);
    writer.define("MICRO_ROWS", knobs["micro_rows"]);
    writer.define("MICRO_VECTORS", knobs["micro_vectors"]);
    candidate.steps.push_back(
        std::move(writer).finish("contraction/cpu_gemm.cl", splits * launched_tiles(tile[0], tile[1]), 1));
    split_k().emit(splits, candidate);
  }

 private:
  int64_t strip(const KnobValues& knobs, size_t side) const {
    return side == 0 ? knobs["micro_rows"] : knobs["micro_vectors"] * width_;
  }

  Pair tile_of(const KnobValues& knobs) const {
    return {knobs["row_strips"] * strip(knobs, 0), knobs["column_strips"] * strip(knobs, 1)};
  }

  bool is_prepared(const KnobValues& knobs, size_t side) const {
    return prepared_ && prepared_->side() == side && prepared_->fits(strip(knobs, side));
  }

  /// A vector of rows must stay within a strip.
  int64_t vector(const KnobValues& knobs, size_t side) const {
    return side == 0 && !along_k_[0] ? widest_dividing(knobs["micro_rows"], vectors_[0]) : vectors_[side];
  }

  int64_t width_;
  std::optional<PreparedPanels> prepared_;
  std::array<bool, 2> along_k_{};
  Pair vectors_{};
};

}  // namespace

void offer_cpu_gemm(const ContractionProblem& posed, Families& families) {
  if (posed.problem.model.is_cpu()) families.push_back(std::make_unique<CpuGemm>(posed));
}

}  // namespace kernmill::compiler
