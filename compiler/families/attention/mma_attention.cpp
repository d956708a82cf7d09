// The host's side of kernels/attention/mma_attention.cu and join_splits.cu.

#include <algorithm>

#include "compiler/families/attention/operand_tiles.hpp"
#include "compiler/families/attention/pairs_config.hpp"
#include "compiler/families/fitted_rates.hpp"

namespace kernmill::compiler {
namespace {

using Operand = Attention::Operand;
using Result = Attention::Result;

constexpr int64_t kMostWarps = 8;
constexpr int64_t kJoinLanes = 8;
constexpr int64_t kJoinThreads = 128;

/// A configuration's knobs.
struct Arrangement {
  explicit Arrangement(const KnobValues& knobs)
      : row_warps(knobs["row_warps"]),
        strips(knobs["strips"]),
        key_warps(knobs["key_warps"]),
        warp_keys(knobs["warp_keys"]),
        stages(knobs["stages"]),
        cluster(knobs["cluster"]),
        splits(knobs["splits"]) {}

  int64_t warps() const { return row_warps * key_warps; }
  int64_t tile_rows() const { return 16 * strips * row_warps; }
  int64_t tile_keys() const { return warp_keys * key_warps; }

  int64_t row_warps;
  int64_t strips;  ///< Of 16 rows, in a warp.
  int64_t key_warps;
  int64_t warp_keys;
  int64_t stages;
  int64_t cluster;
  int64_t splits;
};

class MmaAttention final : public Family {
 public:
  explicit MmaAttention(OperandTiles tiles)
      : tiles_(std::move(tiles)),
        problem_(tiles_.problem()),
        attention_(tiles_.attention()),
        size_(OperandTiles::padded(attention_.size)),
        value_size_(OperandTiles::padded(attention_.value_size)),
        groups_(tiles_.groups().high()),
        rows_(tiles_.rows().high()),
        keys_(attention_.keys.high()) {}

  std::string_view name() const override { return "mma_attention"; }

  std::vector<Knob> knobs() const override {
    return {{"row_warps", powers_of_two(1, kMostWarps)},
            {"strips", {1, 2}},
            {"key_warps", powers_of_two(1, kMostWarps)},
            {"warp_keys", {16, 32, 64}},
            {"stages", {2, 3, 4}},
            cluster_knob(problem_.model),
            {"splits", {1, 2, 3, 4, 6, 8, 11, 16, 22, 32, 64, 128}, true}};
  }

  bool is_promising(const KnobValues& knobs) const override {
    constexpr int64_t kManyBlocks = 8;
    const Arrangement block(knobs);
    const int64_t sharers = block.cluster * block.splits;
    if (block.warps() < 2 || block.warps() > kMostWarps ||
        block.tile_rows() >= 2 * std::max<int64_t>(rows_, 16))
      return false;
    // A cluster gains nothing if there is a second launch anyway.
    if (block.cluster > 1 && block.splits > 1) return false;
    return sharers == 1 || ((sharers - 1) * block.tile_keys() < keys_ &&
                            blocks(block) < kManyBlocks * problem_.model.limits().units);
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const Arrangement block(knobs);
    if (block.warps() > kMostWarps) return "a block has at most eight warps";
    if (registers(block, false) > kMostRegisters) return "the sums do not fit in registers";
    if (shared_bytes(block) > problem_.model.limits().max_shared_bytes)
      return "the tiles do not fit in shared memory";
    const double time = tiles_.time_us(usage(block), loop(block));
    if (block.splits == 1) return time;
    if (partial_floats(block.splits).high() > problem_.scratch_allowance() / size_of(DType::float32))
      return "the splits' results take too much scratch";
    const auto bytes = static_cast<double>(partial_floats(block.splits).high() * size_of(DType::float32));
    return time + rates::kGpuLaunchUs + (bytes / rates::kAttentionPartialBytesPerUs);
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Arrangement block(knobs);
    const Size splits = splits_size(block.splits);
    const Memory partials = problem_.scratch("partials", DType::float32, partial_floats(splits));
    const Size grid = tiles_.groups() * ceil_div(tiles_.rows(), block.tile_rows()) * splits * block.cluster;
    const ResourceUsage launch = usage(block);

    KernelWriter writer(problem_, grid);
    // A survey goes 32 tiles past the last.
    writer.extend_reach(max(attention_.keys, tiles_.rows()) +
                        splits * (33 * block.cluster * block.tile_keys()));
    AttentionCode code(writer, problem_.region, tiles_.vector());
    tiles_.configure(writer, code, {Operand::q, Operand::k, Operand::v}, launch, block.tile_keys(),
                     surveys_keys(block));
    code.define_stores(splits.is(1) ? std::vector{Result::out, Result::lse} : std::vector<Result>());
    ConfigStruct& config = writer.config();
    for (const char* knob : {"row_warps", "strips", "key_warps", "warp_keys", "stages"})
      config.add_int(knob, knobs[knob]);
    config.add_int("most_rows", most_rows(block));
    config.add_bool("holds_queries", holds_queries(block));
    config.add_bool("is_split", !splits.is(1));
    config.add_size("splits", writer.code(splits));
    if (!splits.is(1)) config.add_function({"float*", "partials", "Args args", writer.write(partials)});
    candidate.steps.push_back(
        std::move(writer).instantiate("attention/mma_attention.cu", "MmaAttention", grid, launch));
    if (splits.is(1)) return;
    candidate.steps.push_back(join_step(partials, splits));
    candidate.buffers.push_back(scratch_buffer(partials));
  }

 private:
  int64_t blocks(const Arrangement& block) const {
    return groups_ * ceil_div(rows_, block.tile_rows()) * block.cluster * block.splits;
  }
  int64_t most_rows(const Arrangement& block) const { return std::min(block.tile_rows(), rows_); }
  /// Whatever the splits are, as those do not change the code.
  bool surveys_keys(const Arrangement& block) const {
    return tiles_.surveys_keys(ceil_div(keys_, block.cluster * block.tile_keys()));
  }

  int64_t registers(const Arrangement& block, bool with_queries) const {
    return tiles_.spare_registers() +
           (block.strips * (((value_size_ + block.warp_keys) / 2) + (with_queries ? size_ / 4 : 0)));
  }
  bool holds_queries(const Arrangement& block) const { return registers(block, true) <= 224; }

  int64_t shared_bytes(const Arrangement& block) const {
    const int64_t stage = OperandTiles::tile_bytes(block.tile_keys(), size_) +
                          OperandTiles::tile_bytes(block.tile_keys(), value_size_);
    const int64_t operands = OperandTiles::tile_bytes(block.tile_rows(), size_) + (block.stages * stage);
    const int64_t results = 4 * block.key_warps * most_rows(block) * OperandTiles::result_pitch(value_size_);
    const int64_t messages =
        round_up(most_rows(block) * attention_.value_size / tiles_.vector(), block.cluster);
    const int64_t inbox = block.cluster > 1 ? 16 + (4 * messages * round_up(tiles_.vector() + 2, 4)) : 0;
    return std::max(operands, results) + inbox + (surveys_keys(block) ? 4 * block.warps() : 0);
  }

  ResourceUsage usage(const Arrangement& block) const {
    return {.blocks = blocks(block),
            .cluster = block.cluster,
            .threads = 32 * block.warps(),
            .registers = registers(block, holds_queries(block)),
            .shared_bytes = shared_bytes(block)};
  }

  OperandTiles::Loop loop(const Arrangement& block) const {
    const int64_t items = ceil_div(most_rows(block) * value_size_, 8 * 32 * block.warps());
    return {
        .held = block.tile_rows(),
        .streamed = block.tile_keys(),
        .sharers = block.cluster * block.splits,
        .stages = block.stages,
        .surveys_keys = surveys_keys(block),
        .strips = block.strips,
        .streamed_squares = block.warp_keys * (size_ + value_size_) / 256,
        .held_squares = holds_queries(block) ? 0 : block.strips * size_ / 16,
        .pairs = 16 * block.strips * block.warp_keys,
        .instructions = 50 + (block.strips * (30 + ((value_size_ + (5 * block.warp_keys)) / 2))),
        .end_instructions = 300 + (block.strips * value_size_ / 2) + (items * (40 + (20 * block.key_warps)))};
  }

  Size partial_floats(const Size& splits) const {
    return tiles_.groups() * tiles_.rows() * splits * OperandTiles::result_pitch(value_size_);
  }
  Size join_blocks() const {
    return ceil_div(tiles_.groups() * tiles_.rows() * (attention_.value_size / tiles_.vector()),
                    kJoinThreads / kJoinLanes);
  }

  Step join_step(const Memory& partials, const Size& splits) const {
    KernelWriter writer(problem_, join_blocks() * kJoinThreads);
    AttentionCode(writer, problem_.region, tiles_.vector()).define_stores({Result::out, Result::lse});
    tiles_.add_sizes(writer);
    ConfigStruct& config = writer.config();
    config.nested("Pairs").add_bool("has_score", !plain_scale(attention_));
    config.add_int("lanes", kJoinLanes);
    config.add_size("splits", writer.code(splits));
    config.add_function({"const float*", "partials", "Args args", writer.read(partials)});
    return std::move(writer).instantiate("attention/join_splits.cu", "JoinSplits", join_blocks(),
                                         {.threads = kJoinThreads});
  }

  OperandTiles tiles_;
  const Problem& problem_;
  const Attention& attention_;
  int64_t size_;  ///< Padded, as is the next.
  int64_t value_size_;
  int64_t groups_;  ///< These three at their largest.
  int64_t rows_;
  int64_t keys_;
};

}  // namespace

void offer_mma_attention(const Problem& problem, Families& families) {
  if (auto tiles = OperandTiles::of(problem))
    families.push_back(std::make_unique<MmaAttention>(*std::move(tiles)));
}

}  // namespace kernmill::compiler
