// The host's side of kernels/contraction/panel.cl.

#include <algorithm>

#include "compiler/families/contraction/main_loop.hpp"

namespace kernmill::compiler {
namespace {

class Panel final : public MainLoop {
 public:
  Panel(const Problem& problem, const Contraction& contraction)
      : MainLoop(problem, contraction),
        width_(widest_dividing(std::max<int64_t>(4, machine().limits().vector_width), 16)),
        out_vector_(result_vector(contraction, width_)) {
    for (size_t side = 0; side < 2; ++side) {
      along_depth_[side] = factors()[side].along_depth();
      vectors_[side] = factors()[side].vector(along_depth_[side], width_);
    }
  }

  std::string_view name() const override { return "panel"; }

  std::vector<Knob> knobs() const override {
    return {{"micro_rows", {4, 6, 8, 12}},
            {"micro_vectors", {1, 2, 4}},
            {"row_strips", {1, 2, 4, 8, 16, 32, 64}},
            {"column_strips", {1, 2, 4, 8, 16}},
            {"tile_depth", {32, 128, 256}},
            {"splits", {1, 2, 4, 8, 16, 44, 132}, true}};
  }

  Estimate estimate(const Setting& setting) const override {
    const int64_t micro_rows = setting["micro_rows"];
    const int64_t vectors = setting["micro_vectors"];
    const int64_t step = setting["tile_depth"];
    const int64_t splits = setting["splits"];
    const Pair tile = tile_of(setting);
    // AVX-512 and NEON have 32 vector registers; the others have 16.
    if ((micro_rows + 1) * vectors + 1 > (width_ == 8 ? 16 : 32))
      return "the micro-tile does not fit in registers";
    const int64_t panel_bytes = 4 * ((tile[0] * (step + 16)) + (tile[1] * step) + (tile[0] * tile[1]));
    constexpr int64_t kCoreCacheBytes = 768 << 10;
    if (panel_bytes > std::min(kCoreCacheBytes, machine().static_shared_bytes()))
      return "the panels do not fit in local memory";

    // Edge tiles do only the strips that they have.
    const auto filled = [](int64_t extent, int64_t strip, int64_t whole) {
      return static_cast<double>(round_up(extent, strip)) / static_cast<double>(ceil_div(extent, whole));
    };
    const std::array sides{filled(rows(), micro_rows, tile[0]), filled(columns(), vectors * width_, tile[1])};
    const double terms = contraction().mean_depth() / static_cast<double>(splits);
    const auto products = static_cast<double>(micro_rows * vectors);
    // A multiply-add takes four cycles, so fewer than eight in flight leave units idle.
    const double sweep = std::max({products, 8.0, 1.3 * static_cast<double>(micro_rows + vectors)}) + 1 +
                         (4 * products / static_cast<double>(step)) +
                         (step * vectors * width_ > 4096 ? 0.05 * products : 0);
    double instructions = terms * sides[0] * sides[1] / static_cast<double>(width_) * sweep / products;
    for (size_t side = 0; side < 2; ++side) {
      const bool turns = along_depth_[side] != (side == 0);
      instructions += terms * sides[side] *
                      ((turns ? 3 : 1) +
                       ((factors()[side].is_padded() ? 6 : 3) / static_cast<double>(vector(setting, side))));
    }
    instructions += sides[0] * (sides[1] * result_instructions(out_vector_, splits) +
                                static_cast<double>(setting["column_strips"] * vectors));
    return split_sums().estimate(splits) + machine().time_us({.blocks = splits * tiles(tile[0], tile[1]),
                                                              .instructions = instructions,
                                                              .memory_bytes = memory_bytes(splits)});
  }

  void emit(const Setting& setting, Candidate& candidate) const override {
    const int64_t splits = setting["splits"];
    const Pair tile = tile_of(setting);
    KernelWriter writer = start(splits, out_vector_);
    for (size_t side = 0; side < 2; ++side) {
      define_tile(writer, factors()[side], tile[side], along_depth_[side], vector(setting, side));
    }
    writer.define("TILE_DEPTH", setting["tile_depth"]);
    writer.define("WIDTH", width_);
    writer.define("MICRO_ROWS", setting["micro_rows"]);
    writer.define("MICRO_VECTORS", setting["micro_vectors"]);
    candidate.steps.push_back(
        std::move(writer).finish("contraction/panel.cl", splits * tiles(tile[0], tile[1]), 1));
    split_sums().emit(splits, candidate);
  }

 private:
  Pair tile_of(const Setting& setting) const {
    return {setting["row_strips"] * setting["micro_rows"],
            setting["column_strips"] * setting["micro_vectors"] * width_};
  }

  /// A vector of rows must stay within a strip.
  int64_t vector(const Setting& setting, size_t side) const {
    return side == 0 && !along_depth_[0] ? widest_dividing(setting["micro_rows"], vectors_[0])
                                         : vectors_[side];
  }

  int64_t width_;
  int64_t out_vector_;
  std::array<bool, 2> along_depth_{};
  Pair vectors_{};
};

}  // namespace

void offer_panel(const Problem& problem, const Contraction& contraction, Families& families) {
  if (problem.machine.is_cpu()) families.push_back(std::make_unique<Panel>(problem, contraction));
}

}  // namespace kernmill::compiler
