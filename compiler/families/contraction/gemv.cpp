// The host's side of kernels/contraction/gemv.cl.

#include <algorithm>

#include "compiler/families/contraction/main_loop.hpp"

namespace kernmill::compiler {
namespace {

class Gemv final : public MainLoop {
 public:
  explicit Gemv(const ContractionProblem& posed)
      : MainLoop(posed, 1),
        vector_(std::min(operands()[0].vector(true, operands()[0].chunk()),
                         operands()[1].vector(true, operands()[1].chunk()))),
        lanes_adjacent_(operands()[is_taller() ? 0 : 1].along_k()) {}

  std::string_view name() const override { return "gemv"; }

  std::vector<Knob> knobs() const override {
    const std::vector<int64_t> threads = block_sizes(model(), 128, model().is_cpu() ? 16 : 256);
    return {{"threads", threads},        {"lanes", powers_of_two(1, threads.back())},
            {"team_rows", {1, 2, 4, 8}}, {"team_columns", {1, 2, 4, 9}},
            {"unroll", {1, 2, 4}},       {"split_k", {1, 2, 4, 8, 16, 44, 132, 528}, true}};
  }

  bool is_promising(const KnobValues& knobs) const override {
    const int64_t splits = knobs["split_k"];
    return knobs["lanes"] <= knobs["threads"] && !overhangs(rows(), knobs["team_rows"], 1) &&
           !overhangs(columns(), knobs["team_columns"], 1) &&
           !oversplit(blocks(knobs) / splits, splits, knobs["lanes"] * vector_);
  }

  Estimate estimate(const KnobValues& knobs) const override {
    if (knobs["lanes"] > knobs["threads"]) return "a team is larger than the block";
    const std::array sides{knobs["team_rows"], knobs["team_columns"]};
    const int64_t results = sides[0] * sides[1];
    const int64_t splits = knobs["split_k"];
    const Team layout = team(knobs, k_extent());
    const int64_t staged = (sides[0] + sides[1]) * vector_ * layout.unroll;
    if (results > 36 || results + staged > (model().is_cpu() ? 48 : 160)) return "too many registers";
    if (layout.shared_bytes(results) > model().static_shared_bytes()) return "too little shared memory";

    const auto width = static_cast<double>(vector_);
    double step_instructions = static_cast<double>(results) * (width + (has_scales() ? 6 : 0));
    double step_cycles = 0;
    const size_t varying = varying_side(knobs);
    for (size_t side = 0; side < 2; ++side) {
      const GemmOperand& operand = operands()[side];
      const auto loads = static_cast<double>(sides[side]);
      step_instructions +=
          (4 * static_cast<double>(operand.k.size())) +
          (loads * (3 + (operand.is_padded() ? 4 : 0) + (operand.element_bytes() < 4 ? width : 0)));
      step_cycles += loads * load_cycles(layout, side, side == varying);
    }
    const auto steps = static_cast<double>(layout.steps.value());
    const auto block_steps = steps * static_cast<double>(layout.threads);
    // The teams of a block share one operand through L1.
    const double fresh_bytes =
        static_cast<double>(sides[varying] * operands()[varying].element_bytes()) +
        (static_cast<double>(sides[1 - varying] * operands()[1 - varying].element_bytes()) /
         static_cast<double>(layout.teams()));
    return split_k().estimate(splits) +
           model().time_us(
               {.blocks = blocks(knobs),
                .threads = layout.threads,
                .registers = 24 + (2 * results) + staged,
                .shared_bytes = layout.shared_bytes(results),
                .instructions = 60 + (steps * step_instructions) + layout.combining_instructions(results) +
                                (static_cast<double>(results) * result_instructions(splits)),
                .round_trips = steps / static_cast<double>(layout.unroll),
                .l1_cycles = block_steps / 32 * step_cycles,
                .cache_bytes = static_cast<double>(blocks(knobs)) * block_steps * fresh_bytes * width,
                .memory_bytes = memory_bytes(splits)});
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const int64_t splits = knobs["split_k"];
    const Team layout = team(knobs, extent_of(contraction().k));
    const Size teams = splits * launched_tiles(knobs["team_rows"], knobs["team_columns"]);
    KernelWriter writer = start_portable(
        splits, std::max(all_teams(knobs), splits * layout.steps.high() * layout.lanes * vector_));
    layout.define(writer);
    writer.define("TEAM_ROWS", knobs["team_rows"]);
    writer.define("TEAM_COLUMNS", knobs["team_columns"]);
    writer.define("VECTOR", vector_);
    writer.define("ALL_TEAMS", teams.as_argument());
    candidate.steps.push_back(
        std::move(writer).finish("contraction/gemv.cl", ceil_div(teams, layout.teams()), layout.threads));
    split_k().emit(splits, candidate);
  }

 private:
  /// Whether `a` is the larger operand, judged without the batch's size so that all batches agree.
  bool is_taller() const {
    const Size height = extent_of(contraction().rows);
    const Size width = extent_of(contraction().columns);
    constexpr int64_t kFew = 32;
    if (height.varies() != width.varies())
      return height.varies() ? width.value() < kFew : height.value() >= kFew;
    return height.value() > width.value();
  }

  /// The operand in which neighbouring teams differ.
  size_t varying_side(const KnobValues& knobs) const { return columns() > knobs["team_columns"] ? 1 : 0; }

  double load_cycles(const Team& layout, size_t side, bool varies) const {
    const GemmOperand& operand = operands()[side];
    const auto element = static_cast<double>(operand.element_bytes());
    const double bytes = element * static_cast<double>(vector_);
    const auto lanes = static_cast<double>(lanes_adjacent_ ? std::min<int64_t>(32, layout.lanes)
                                                           : std::max<int64_t>(1, 32 / layout.teams()));
    const auto lines = [&](double count, double stride) {
      return 1 + ((count - 1) * std::min(stride, 128.0) / 128);
    };
    const double team_stride = varies ? element * static_cast<double>(operand.stride(false)) : 0;
    return std::max(bytes / 4,
                    std::min(32.0, lines(lanes, bytes * static_cast<double>(operand.stride(true))) *
                                       lines(32 / lanes, team_stride)));
  }

  Team team(const KnobValues& knobs, const Size& k) const {
    Team layout{knobs["threads"], knobs["lanes"], lanes_adjacent_, knobs["unroll"]};
    layout.cover(ceil_div(ceil_div(k, vector_), splits_size(knobs["split_k"])));
    return layout;
  }

  int64_t all_teams(const KnobValues& knobs) const {
    return knobs["split_k"] * tiles(knobs["team_rows"], knobs["team_columns"]);
  }
  int64_t blocks(const KnobValues& knobs) const {
    return ceil_div(all_teams(knobs), knobs["threads"] / knobs["lanes"]);
  }

  int64_t vector_;
  bool lanes_adjacent_;
};

}  // namespace

void offer_gemv(const ContractionProblem& posed, Families& families) {
  if (posed.problem.region.reductions.front().type() == ValueType::real)
    families.push_back(std::make_unique<Gemv>(posed));
}

}  // namespace kernmill::compiler
