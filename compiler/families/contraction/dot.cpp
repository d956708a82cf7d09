// The host's side of kernels/contraction/dot.cl.

#include <algorithm>

#include "compiler/families/contraction/main_loop.hpp"

namespace kernmill::compiler {
namespace {

class Dot final : public MainLoop {
 public:
  Dot(const Problem& problem, const Contraction& contraction)
      : MainLoop(problem, contraction),
        vector_(std::min(factors()[0].vector(true, problem.widest_vector()),
                         factors()[1].vector(true, problem.widest_vector()))),
        lanes_adjacent_(factors()[is_taller() ? 0 : 1].along_depth()) {}

  std::string_view name() const override { return "dot"; }

  std::vector<Knob> knobs() const override {
    const std::vector<int64_t> threads = block_sizes(machine(), 128, machine().is_cpu() ? 16 : 256);
    return {{"threads", threads},        {"lanes", powers_of_two(1, threads.back())},
            {"team_rows", {1, 2, 4, 8}}, {"team_columns", {1, 2, 4, 9}},
            {"unroll", {1, 2, 4}},       {"splits", {1, 2, 4, 8, 16, 44, 132, 528}, true}};
  }

  bool is_promising(const Setting& setting) const override {
    const int64_t splits = setting["splits"];
    return setting["lanes"] <= setting["threads"] && !overhangs(rows(), setting["team_rows"], 1) &&
           !overhangs(columns(), setting["team_columns"], 1) &&
           !oversplit(blocks(setting) / splits, splits, setting["lanes"] * vector_);
  }

  Estimate estimate(const Setting& setting) const override {
    if (setting["lanes"] > setting["threads"]) return "a team is larger than the block";
    const std::array sides{setting["team_rows"], setting["team_columns"]};
    const int64_t results = sides[0] * sides[1];
    const int64_t splits = setting["splits"];
    const Team layout = team(setting);
    const int64_t staged = (sides[0] + sides[1]) * vector_ * layout.unroll;
    if (results > 36 || results + staged > (machine().is_cpu() ? 48 : 160)) return "too many registers";
    if (layout.shared_bytes(results) > machine().static_shared_bytes()) return "too little shared memory";

    const auto element = static_cast<double>(problem().element_bytes());
    const auto width = static_cast<double>(vector_);
    double step_instructions = static_cast<double>(results) * width;
    double step_cycles = 0;
    const size_t varying = varying_side(setting);
    for (size_t side = 0; side < 2; ++side) {
      const Factor& factor = factors()[side];
      const auto loads = static_cast<double>(sides[side]);
      step_instructions += (4 * static_cast<double>(factor.depth.size())) +
                           (loads * (3 + (factor.is_padded() ? 4 : 0) + (element < 4 ? width : 0)));
      step_cycles += loads * load_cycles(layout, side, side == varying);
    }
    const auto steps = static_cast<double>(layout.steps.value());
    const auto block_steps = steps * static_cast<double>(layout.threads);
    // The teams of a block share one factor through L1.
    const double fresh_loads =
        static_cast<double>(sides[varying]) +
        (static_cast<double>(sides[1 - varying]) / static_cast<double>(layout.teams()));
    return split_sums().estimate(splits) +
           machine().time_us(
               {.blocks = blocks(setting),
                .threads = layout.threads,
                .registers = 24 + (2 * results) + staged,
                .shared_bytes = layout.shared_bytes(results),
                .instructions = 60 + (steps * step_instructions) + layout.combining_instructions(results) +
                                (static_cast<double>(results) * result_instructions(1, splits)),
                .round_trips = steps / static_cast<double>(layout.unroll),
                .l1_cycles = block_steps / 32 * step_cycles,
                .cache_bytes =
                    static_cast<double>(blocks(setting)) * block_steps * fresh_loads * width * element,
                .memory_bytes = memory_bytes(splits)});
  }

  void emit(const Setting& setting, Candidate& candidate) const override {
    const int64_t splits = setting["splits"];
    const Team layout = team(setting);
    KernelWriter writer = start(
        splits, 1, std::max(all_teams(setting), splits * layout.steps.value() * layout.lanes * vector_));
    layout.define(writer);
    writer.define("TEAM_ROWS", setting["team_rows"]);
    writer.define("TEAM_COLUMNS", setting["team_columns"]);
    writer.define("VECTOR", vector_);
    writer.define("ALL_TEAMS", Size::varying(all_teams(setting)));
    candidate.steps.push_back(
        std::move(writer).finish("contraction/dot.cl", blocks(setting), layout.threads));
    split_sums().emit(splits, candidate);
  }

 private:
  /// Whether `a` is the larger factor, judged without the batch's size so that all batches agree.
  bool is_taller() const {
    const Size height = extent_of(contraction().rows);
    const Size width = extent_of(contraction().columns);
    constexpr int64_t kFew = 32;
    if (height.varies() != width.varies())
      return height.varies() ? width.value() < kFew : height.value() >= kFew;
    return height.value() > width.value();
  }

  /// The factor in which neighbouring teams differ.
  size_t varying_side(const Setting& setting) const { return columns() > setting["team_columns"] ? 1 : 0; }

  double load_cycles(const Team& layout, size_t side, bool varies) const {
    const Factor& factor = factors()[side];
    const auto element = static_cast<double>(problem().element_bytes());
    const double bytes = element * static_cast<double>(vector_);
    const auto lanes = static_cast<double>(lanes_adjacent_ ? std::min<int64_t>(32, layout.lanes)
                                                           : std::max<int64_t>(1, 32 / layout.teams()));
    const auto lines = [&](double count, double stride) {
      return 1 + ((count - 1) * std::min(stride, 128.0) / 128);
    };
    const double team_stride = varies ? element * static_cast<double>(factor.stride(false)) : 0;
    return std::max(bytes / 4, std::min(32.0, lines(lanes, bytes * static_cast<double>(factor.stride(true))) *
                                                  lines(32 / lanes, team_stride)));
  }

  Team team(const Setting& setting) const {
    Team layout{setting["threads"], setting["lanes"], lanes_adjacent_, setting["unroll"]};
    layout.cover(ceil_div(ceil_div(extent_of(contraction().depth), vector_), splits_size(setting["splits"])));
    return layout;
  }

  int64_t all_teams(const Setting& setting) const {
    return setting["splits"] * tiles(setting["team_rows"], setting["team_columns"]);
  }
  int64_t blocks(const Setting& setting) const {
    return ceil_div(all_teams(setting), setting["threads"] / setting["lanes"]);
  }

  int64_t vector_;
  bool lanes_adjacent_;
};

}  // namespace

void offer_dot(const Problem& problem, const Contraction& contraction, Families& families) {
  families.push_back(std::make_unique<Dot>(problem, contraction));
}

}  // namespace kernmill::compiler
