// The host's side of kernels/thin/packed_gemv.cl.

#include <algorithm>

#include <fmt/core.h>

#include "compiler/families/team.hpp"
#include "compiler/families/thin/layer.hpp"

namespace kernmill::compiler {
namespace {

constexpr int64_t kLeastBytes = 4;

class PackedGemv final : public Family {
 public:
  PackedGemv(std::shared_ptr<const Layer> layer, const Access& x, int64_t most_bytes)
      : layer_(std::move(layer)),
        weights_(layer_->packed.value()),
        x_(x),
        fields_(8 / weights_.fields.bits),
        most_bytes_(most_bytes),
        epilogue_instructions_(Epilogue(layer_->problem.region).instructions(1)) {}

  std::string_view name() const override { return "packed_gemv"; }

  std::vector<Knob> knobs() const override {
    const std::vector<int64_t> threads = block_sizes(model(), 128, model().is_cpu() ? 16 : 256);
    return {{"threads", threads},
            {"lanes", powers_of_two(1, model().is_cpu() ? 1 : threads.back())},
            {"team_rows", {1, 2, 4}},
            {"team_columns", {1, 2, 4, 8}},
            {"bytes", powers_of_two(kLeastBytes, most_bytes_)},
            {"unroll", powers_of_two(1, model().is_cpu() ? 1 : 4)}};
  }

  bool is_promising(const KnobValues& knobs) const override {
    return knobs["team_rows"] < 2 * layer_->rows.high();
  }

  Estimate estimate(const KnobValues& knobs) const override {
    if (knobs["lanes"] > knobs["threads"]) return "a team is larger than the block";
    const Team layout = team(knobs);
    const int64_t rows = knobs["team_rows"];
    const int64_t columns = knobs["team_columns"];
    const int64_t bytes = knobs["bytes"];
    const int64_t staged = layout.unroll * ((rows * bytes * fields_) + (columns * (1 + (bytes / 4))));
    if (model().is_cpu() ? rows * columns > 8 : rows * columns + staged > 160) return "too many registers";
    if (layout.shared_bytes(rows * columns) > model().static_shared_bytes())
      return "too little shared memory";

    const auto steps = static_cast<double>(layout.steps.value());
    const auto x_bytes = static_cast<double>(bytes * fields_ * x_.memory.element_bytes());
    const double row_bytes = static_cast<double>(layer_->k) / static_cast<double>(fields_);
    const double step_cycles =
        (static_cast<double>(rows) * std::max(1.0, x_bytes / 16) * warp_access_cycles(x_bytes, 0)) +
        (static_cast<double>(columns) * (static_cast<double>(weights_.steps.size()) +
                                         layout.load_cycles(static_cast<double>(bytes), row_bytes)));
    return model().time_us(
        {.blocks = blocks(knobs).high(),
         .threads = layout.threads,
         .registers = 24 + (2 * rows * columns) + staged,
         .shared_bytes = layout.shared_bytes(rows * columns),
         .instructions = 40 + (steps * step_instructions(knobs)) +
                         layout.combining_instructions(rows * columns) +
                         (static_cast<double>(rows * columns) * (8 + epilogue_instructions_)),
         .round_trips = steps / static_cast<double>(layout.unroll),
         .l1_cycles = steps * step_cycles * static_cast<double>(layout.threads) / 32,
         .cache_bytes = layer_->bytes * static_cast<double>(ceil_div(layer_->rows.high(), rows)),
         .memory_bytes = layer_->bytes});
  }

  double build_seconds(const KnobValues& knobs) const override {
    return 0.1 + (3e-4 * step_instructions(knobs) * static_cast<double>(knobs["unroll"]));
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Team layout = team(knobs);
    KernelWriter writer(layer_->problem, layer_->problem.region.rows() + layer_->k);
    layout.define(writer);
    writer.define("ROWS", layer_->rows);
    writer.define("COLUMNS", layer_->columns);
    writer.define("K", layer_->k);
    writer.define("TEAM_ROWS", knobs["team_rows"]);
    writer.define("TEAM_COLUMNS", knobs["team_columns"]);
    writer.define("BYTES", knobs["bytes"]);
    writer.define("X_START(row)", layer_->start_code(writer, x_, layer_->product.rows, "row"));
    writer.define("LOAD_X", writer.loader(x_.memory.dtype));
    describe_weights(writer);
    Epilogue(layer_->problem.region).define(writer, 1);
    candidate.steps.push_back(std::move(writer).finish("thin/packed_gemv.cl", blocks(knobs), layout.threads));
  }

 private:
  const CostModel& model() const { return layer_->problem.model; }

  Team team(const KnobValues& knobs) const {
    Team layout{knobs["threads"], knobs["lanes"], true, knobs["unroll"]};
    layout.cover(layer_->k / (knobs["bytes"] * fields_));
    return layout;
  }

  Size blocks(const KnobValues& knobs) const {
    const Size teams =
        ceil_div(layer_->rows, knobs["team_rows"]) * ceil_div(layer_->columns, knobs["team_columns"]);
    return ceil_div(teams, knobs["threads"] / knobs["lanes"]);
  }

  double step_instructions(const KnobValues& knobs) const {
    const int64_t rows = knobs["team_rows"];
    const int64_t rounding = layer_->dtype == DType::float32 ? 0 : (model().cuda_capability() > 0 ? 2 : 5);
    const int64_t of_weight = 3 + rows + (std::ssize(weights_.steps) * (1 + rounding));
    const int64_t vectors =
        fields_ *
        ceil_div(knobs["bytes"], model().is_cpu() ? std::max<int64_t>(1, model().limits().vector_width) : 1);
    const int64_t of_column = 2 + (4 * std::ssize(weights_.steps)) + (vectors * of_weight);
    return static_cast<double>(6 + (rows * (2 + vectors)) + (knobs["team_columns"] * of_column));
  }

  void describe_weights(KernelWriter& writer) const {
    writer.define("W_START(column)",
                  layer_->start_code(writer, weights_.bytes, layer_->product.columns, "column"));
    writer.define("LOAD_W", writer.loader(weights_.bytes.memory.dtype));
    writer.define("BITS", weights_.fields.bits);
    writer.define("HIGH_FIRST", weights_.fields.high_first ? 1 : 0);
    writer.define("IS_SIGNED", weights_.fields.is_signed ? 1 : 0);
    writer.define("ZERO", weights_.fields.zero);
    writer.define("OPERANDS", std::ssize(weights_.steps));
    layer_->define_operands(writer);
    std::string value = "value";
    for (size_t s = 0; s < weights_.steps.size(); ++s) {
      const PackedWeights::Step& step = weights_.steps[s];
      const bool rounds = step.rounds && layer_->dtype != DType::float32;
      value = fmt::format("{}({} {} of_group[{}])",
                          rounds ? fmt::format("rounded_to_{}", to_string(layer_->dtype)) : "", value,
                          step.multiplies ? '*' : '+', s);
    }
    writer.define("SCALED(value, of_group)", value);
  }

  std::shared_ptr<const Layer> layer_;
  const PackedWeights& weights_;
  const Access& x_;
  int64_t fields_;  ///< In a byte.
  int64_t most_bytes_;
  double epilogue_instructions_;
};

}  // namespace

void offer_packed_gemv(const std::shared_ptr<const Layer>& layer, Families& families) {
  const Access* x = layer->contiguous_activations();
  if (!layer->packed || x == nullptr) return;
  const auto suits = [&](int64_t count) {
    const int64_t weights = 8 * count / layer->packed->fields.bits;
    return layer->packed->group % weights == 0 &&
           layer->starts_are_aligned(layer->packed->bytes, layer->product.columns, count);
  };
  int64_t most_bytes = kFullAlignment;
  while (most_bytes >= kLeastBytes && !suits(most_bytes)) most_bytes /= 2;
  if (most_bytes >= kLeastBytes) families.push_back(std::make_unique<PackedGemv>(layer, *x, most_bytes));
}

}  // namespace kernmill::compiler
