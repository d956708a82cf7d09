// The host's side of kernels/attention/mma_gradient.cu and row_statistics.cu.

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "compiler/families/attention/operand_tiles.hpp"

namespace kernmill::compiler {
namespace {

using Operand = Attention::Operand;
using Result = Attention::Result;

constexpr int64_t kStages = 2;
constexpr int64_t kStatisticsLanes = 8;
constexpr int64_t kStatisticsThreads = 128;

/// One launch of mma_gradient.cu.
struct Pass {
  bool holds_keys;
  bool wants_first;  ///< The gradient of what it holds of q and k.
  bool wants_dv;
  int64_t warps;
  int64_t strips;  ///< Of 16 held vectors, in a warp.
  int64_t streamed;

  int64_t held() const { return 16 * strips * warps; }
};

/// The probabilities of a long row are subnormal in float16, so they are moved to the top of its range.
int64_t weight_shift(const Attention& attention) {
  if (attention.operands[Operand::dy].memory.dtype != DType::float16) return 0;
  double largest = 1;
  for (const Expression& node : nodes_of(attention.dropout)) {
    if (node.op() == Op::constant && node.type() == ValueType::real) largest = std::max(largest, node.real());
  }
  return std::max(0, 15 - static_cast<int>(std::ceil(std::log2(largest))));
}

class MmaAttentionGradient final : public Family {
 public:
  explicit MmaAttentionGradient(OperandTiles tiles)
      : tiles_(std::move(tiles)),
        problem_(tiles_.problem()),
        attention_(tiles_.attention()),
        size_(OperandTiles::padded(attention_.size)),
        value_size_(OperandTiles::padded(attention_.value_size)) {}

  std::string_view name() const override { return "mma_attention_gradient"; }

  /// The launch for dq streams `keys` at a time, and that for dk and dv `rows`.
  std::vector<Knob> knobs() const override {
    const auto unless_unused = [](bool is_used, std::vector<int64_t> values) {
      values.resize(is_used ? values.size() : 1);
      return values;
    };
    const bool holds_rows = attention_.wants(Result::dq);
    const bool holds_keys = attention_.wants(Result::dk) || attention_.wants(Result::dv);
    return {{"warps", {2, 4, 8}},
            {"row_strips", unless_unused(holds_rows, {1, 2})},
            {"keys", unless_unused(holds_rows, {16, 32, 64})},
            {"key_strips", unless_unused(holds_keys, {1, 2})},
            {"rows", unless_unused(holds_keys, {16, 32, 64})}};
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const CostModel& model = problem_.model;
    if (statistics_floats().high() > problem_.scratch_allowance() / size_of(DType::float32))
      return "the rows' statistics take too much scratch";
    const auto rows = static_cast<double>((tiles_.groups() * tiles_.rows()).value());
    double time = model.time_us({.blocks = statistics_blocks().value(),
                                 .threads = kStatisticsThreads,
                                 .instructions = 40 + (static_cast<double>(value_size_) / 2),
                                 .memory_bytes = 4 * rows * static_cast<double>(value_size_)});
    for (const Pass& pass : passes(knobs)) {
      if (registers(pass) > kMostRegisters) return "the sums do not fit in registers";
      if (shared_bytes(pass) > model.limits().max_shared_bytes)
        return "the tiles do not fit in shared memory";
      time += tiles_.time_us(usage(pass), loop(pass));
    }
    return time;
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Memory statistics = problem_.scratch("statistics", DType::float32, statistics_floats());
    candidate.buffers.push_back(scratch_buffer(statistics));
    candidate.steps.push_back(statistics_step(statistics));
    for (const Pass& pass : passes(knobs)) candidate.steps.push_back(step_of(pass, statistics));
  }

 private:
  std::vector<Pass> passes(const KnobValues& knobs) const {
    std::vector<Pass> passes;
    const int64_t warps = knobs["warps"];
    if (attention_.wants(Result::dq))
      passes.push_back({false, true, false, warps, knobs["row_strips"], knobs["keys"]});
    const auto of_keys = [&](bool wants_dk, bool wants_dv) {
      if (wants_dk || wants_dv)
        passes.push_back({true, wants_dk, wants_dv, warps, knobs["key_strips"], knobs["rows"]});
    };
    // The sums of the largest heads do not fit in registers together.
    if (size_ + value_size_ > 320) {
      of_keys(attention_.wants(Result::dk), false);
      of_keys(false, attention_.wants(Result::dv));
    } else {
      of_keys(attention_.wants(Result::dk), attention_.wants(Result::dv));
    }
    return passes;
  }

  Size blocks(const Pass& pass) const {
    return tiles_.groups() * ceil_div(pass.holds_keys ? attention_.keys : tiles_.rows(), pass.held());
  }
  int64_t streamed_tiles(const Pass& pass) const {
    return ceil_div((pass.holds_keys ? tiles_.rows() : attention_.keys).high(), pass.streamed);
  }
  bool surveys_keys(const Pass& pass) const {
    return !pass.holds_keys && tiles_.surveys_keys(streamed_tiles(pass));
  }
  /// The elements of a held vector's results.
  int64_t summed(const Pass& pass) const {
    return (pass.wants_first ? size_ : 0) + (pass.wants_dv ? value_size_ : 0);
  }

  int64_t registers(const Pass& pass) const {
    return tiles_.spare_registers() +
           (pass.strips * (summed(pass) + ((pass.wants_first ? 2 : 1) * pass.streamed)) / 2);
  }

  int64_t shared_bytes(const Pass& pass) const {
    const auto bytes = OperandTiles::tile_bytes;
    const int64_t held = bytes(pass.held(), size_) + (pass.wants_first ? bytes(pass.held(), value_size_) : 0);
    const int64_t stage = bytes(pass.streamed, size_) + bytes(pass.streamed, value_size_) +
                          (pass.holds_keys ? 8 * pass.streamed : 0);
    const int64_t widest = std::max(pass.wants_first ? size_ : 0, pass.wants_dv ? value_size_ : 0);
    const int64_t results = 16 * pass.warps * OperandTiles::result_pitch(widest) * 4;
    return std::max(held + (kStages * stage), results) + (surveys_keys(pass) ? 4 * pass.warps : 0);
  }

  ResourceUsage usage(const Pass& pass) const {
    return {.blocks = blocks(pass).high(),
            .threads = 32 * pass.warps,
            .registers = registers(pass),
            .shared_bytes = shared_bytes(pass)};
  }

  OperandTiles::Loop loop(const Pass& pass) const {
    const int64_t multiplied = size_ + (pass.wants_first ? value_size_ : 0);
    return {.holds_keys = pass.holds_keys,
            .held = pass.held(),
            .streamed = pass.streamed,
            .stages = kStages,
            .surveys_keys = surveys_keys(pass),
            .strips = pass.strips,
            .streamed_squares = pass.streamed * (multiplied + summed(pass)) / 256,
            .held_squares = pass.strips * multiplied / 16,
            .pairs = 16 * pass.strips * pass.streamed,
            .instructions = 60 + (5 * pass.strips * pass.streamed),
            .end_instructions = 300 + (3 * pass.strips * summed(pass))};
  }

  /// Two for each row. Each group's begin where cp.async can copy them.
  Size group_floats() const { return ceil_div(tiles_.rows(), 2) * 4; }
  Size statistics_floats() const { return tiles_.groups() * group_floats(); }
  Size statistics_blocks() const {
    return ceil_div(tiles_.groups() * tiles_.rows(), kStatisticsThreads / kStatisticsLanes);
  }

  void add_statistics(KernelWriter& writer, const std::string& buffer) const {
    writer.config().add_function({"auto", "statistics_of", "Args args, index_t group",
                                  fmt::format("{} + group * {}", buffer, writer.code(group_floats()))});
  }

  Step statistics_step(const Memory& statistics) const {
    KernelWriter writer(problem_, statistics_blocks() * kStatisticsThreads);
    AttentionCode(writer, problem_.region, tiles_.vector())
        .define_loads({Operand::y, Operand::lse, Operand::dy});
    tiles_.add_sizes(writer);
    writer.config().add_int("lanes", kStatisticsLanes);
    add_statistics(writer, writer.write(statistics));
    return std::move(writer).instantiate("attention/row_statistics.cu", "RowStatistics", statistics_blocks(),
                                         {.threads = kStatisticsThreads});
  }

  Step step_of(const Pass& pass, const Memory& statistics) const {
    const ResourceUsage launch = usage(pass);
    KernelWriter writer(problem_, blocks(pass));
    writer.extend_reach(max(attention_.keys, tiles_.rows()));
    AttentionCode code(writer, problem_.region, tiles_.vector());
    tiles_.configure(writer, code, {Operand::q, Operand::k, Operand::v, Operand::dy}, launch, pass.streamed,
                     surveys_keys(pass));
    std::vector<Result> results;
    if (pass.wants_first) results.push_back(pass.holds_keys ? Result::dk : Result::dq);
    if (pass.wants_dv) results.push_back(Result::dv);
    code.define_stores(results);
    add_statistics(writer, writer.read(statistics));
    ConfigStruct& config = writer.config();
    config.add_size("keys", "KEYS");
    config.add_bool("holds_keys", pass.holds_keys);
    config.add_bool("wants_first", pass.wants_first);
    config.add_bool("wants_dv", pass.wants_dv);
    config.add_int("strips", pass.strips);
    config.add_int("streamed", pass.streamed);
    config.add_int("stages", kStages);
    config.add_int("weight_shift", weight_shift(attention_));
    return std::move(writer).instantiate("attention/mma_gradient.cu", "MmaGradient", blocks(pass), launch);
  }

  OperandTiles tiles_;
  const Problem& problem_;
  const Attention& attention_;
  int64_t size_;  ///< Padded, as is the next.
  int64_t value_size_;
};

}  // namespace

void offer_mma_attention_gradient(const Problem& problem, Families& families) {
  if (auto tiles = OperandTiles::of(problem))
    families.push_back(std::make_unique<MmaAttentionGradient>(*std::move(tiles)));
}

}  // namespace kernmill::compiler
