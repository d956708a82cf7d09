// The portable families of attention and of its gradient, which multiply on the float32 units.

#include <algorithm>

#include "compiler/families/attention/hopper_pass.hpp"
#include "compiler/families/attention/operand_tiles.hpp"
#include "compiler/families/attention/tiling.hpp"

namespace kernmill::compiler {
namespace {

using Operand = Attention::Operand;
using Result = Attention::Result;

double tiles_in(const Size& extent, int64_t tile) {
  return static_cast<double>(ceil_div(extent.value(), tile));
}

class SimtFamily : public Family {
 public:
  explicit SimtFamily(const Problem& problem) : problem_(problem) {}

 protected:
  const Problem& problem() const { return problem_; }
  const Attention& attention() const { return *problem_.region.attention; }
  Size groups() const { return attention().batches * attention().kv_heads; }

  /// Of a small launch with a thread for each item, which takes so many instructions.
  Estimate estimate_items(const Size& items, double instructions) const {
    return problem_.model.time_us({.blocks = ceil_div(items.value(), item_threads()),
                                   .threads = item_threads(),
                                   .instructions = instructions,
                                   .round_trips = 2});
  }

  Step finish_items(KernelWriter writer, std::string_view file, const Size& items) const {
    writer.extend_reach(items + item_threads());
    writer.define("GROUPS", groups());
    return std::move(writer).finish(file, ceil_div(items, item_threads()), item_threads());
  }

 private:
  int64_t item_threads() const { return block_sizes(problem_.model, 128, 128).back(); }

  const Problem& problem_;
};

/// kernels/attention/forward.cl, and merge.cl where the keys are split.
class SimtAttention final : public SimtFamily {
 public:
  using SimtFamily::SimtFamily;

  std::string_view name() const override { return "simt_attention"; }

  std::vector<Knob> knobs() const override {
    std::vector<Knob> knobs = Tiling::knobs(problem());
    knobs.push_back({"splits", powers_of_two(1, 128), true});
    return knobs;
  }

  /// Splits cost scratch and a launch, and gain nothing once each unit has many blocks.
  bool is_promising(const KnobValues& knobs) const override {
    constexpr int64_t kManyBlocks = 16;
    const int64_t splits = knobs["splits"];
    return splits == 1 || blocks(Tiling(problem(), knobs), splits / 2).value() <
                              kManyBlocks * problem().model.limits().units;
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const Tiling tiling(problem(), knobs);
    if (const auto flaw = tiling.flaw()) return *flaw;
    const int64_t splits = knobs["splits"];
    Estimate time = tiling.estimate(work_of(tiling, splits));
    if (splits == 1) return time;
    if (partial_floats(splits).high() > problem().scratch_allowance() / size_of(DType::float32))
      return "the splits' results take too much scratch";
    return time + estimate_items(pieces(tiling), static_cast<double>(50 + (splits * (25 + tiling.vector()))));
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Tiling tiling(problem(), knobs);
    const Size splits = splits_size(knobs["splits"]);
    const Memory partials = problem().scratch("partials", DType::float32, partial_floats(splits));
    const std::vector results{Result::out, Result::lse};

    const Tiling::Work work = work_of(tiling, splits);
    KernelWriter writer = tiling.writer(work, false);
    writer.extend_reach(attention().keys + splits * tiling.streamed());
    AttentionCode code(writer, problem().region, tiling.vector());
    code.define_loads({Operand::q, Operand::k, Operand::v});
    code.define_pairs();
    code.define_stores(splits.is(1) ? results : std::vector<Result>());
    writer.define("SPLITS", splits);
    if (!splits.is(1)) writer.define("PARTIALS", writer.write(partials));
    candidate.steps.push_back(
        std::move(writer).finish("attention/forward.cl", work.blocks, tiling.threads()));
    if (splits.is(1)) return;

    KernelWriter merger(problem(), 0);
    AttentionCode(merger, problem().region, tiling.vector()).define_stores(results);
    merger.define("SPLITS", splits);
    merger.define("PARTIALS", merger.read(partials));
    candidate.steps.push_back(finish_items(std::move(merger), "attention/merge.cl", pieces(tiling)));
    candidate.buffers.push_back(scratch_buffer(partials));
  }

 private:
  Size blocks(const Tiling& tiling, const Size& splits) const {
    return groups() * ceil_div(attention().rows(), tiling.held()) * splits;
  }
  Tiling::Work work_of(const Tiling& tiling, const Size& splits) const {
    const int64_t larger = std::max(attention().size, attention().value_size);
    return {.blocks = blocks(tiling, splits),
            .tiles = tiles_in(attention().keys, tiling.streamed() * splits.value()),
            .multiplied = {attention().size},
            .summed = {attention().value_size},
            .shared_floats = tiling.held_floats(larger) + tiling.streamed_floats(larger) +
                             tiling.pair_floats() + tiling.exchange_floats()};
  }
  Size pieces(const Tiling& tiling) const {
    return groups() * attention().rows() * (attention().value_size / tiling.vector());
  }
  Size partial_floats(const Size& splits) const {
    return groups() * attention().rows() * splits * (attention().value_size + 2);
  }
};

/// kernels/attention/means.cl, and backward.cl once for the queries and once for the keys.
class SimtAttentionGradient final : public SimtFamily {
 public:
  using SimtFamily::SimtFamily;

  std::string_view name() const override { return "simt_attention_gradient"; }
  std::vector<Knob> knobs() const override { return Tiling::knobs(problem()); }

  Estimate estimate(const KnobValues& knobs) const override {
    const Tiling tiling(problem(), knobs);
    if (const auto flaw = tiling.flaw()) return *flaw;
    Estimate time =
        needs_means() ? estimate_items(all_rows(), static_cast<double>(attention().value_size)) : 0.0;
    for (const Pass& pass : passes()) time = time + tiling.estimate(work_of(tiling, pass));
    return time;
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Tiling tiling(problem(), knobs);
    const Memory means = problem().scratch("means", DType::float32, all_rows());
    if (needs_means()) {
      KernelWriter writer(problem(), 0);
      AttentionCode(writer, problem().region, tiling.vector()).define_loads({Operand::y, Operand::dy});
      writer.define("MEANS", writer.write(means));
      candidate.steps.push_back(finish_items(std::move(writer), "attention/means.cl", all_rows()));
      candidate.buffers.push_back(scratch_buffer(means));
    }
    for (const Pass& pass : passes()) {
      const Tiling::Work work = work_of(tiling, pass);
      KernelWriter writer = tiling.writer(work, pass.holds_keys);
      AttentionCode code(writer, problem().region, tiling.vector());
      code.define_loads({Operand::q, Operand::k, Operand::v, Operand::lse, Operand::dy});
      code.define_pairs();
      code.define_stores(pass.holds_keys ? std::vector{Result::dk, Result::dv} : std::vector{Result::dq});
      if (pass.wants_first) writer.define("MEANS", writer.read(means));
      writer.define("WANTS_DV", pass.wants_dv ? 1 : 0);
      candidate.steps.push_back(
          std::move(writer).finish("attention/backward.cl", work.blocks, tiling.threads()));
    }
  }

 private:
  struct Pass {
    bool holds_keys;
    bool wants_first;  ///< The gradient of what it holds of q and k.
    bool wants_dv;
  };

  Size all_rows() const { return groups() * attention().rows(); }
  bool needs_means() const { return attention().wants(Result::dq) || attention().wants(Result::dk); }

  std::vector<Pass> passes() const {
    std::vector<Pass> passes;
    if (attention().wants(Result::dq)) passes.push_back({false, true, false});
    const Pass keys{true, attention().wants(Result::dk), attention().wants(Result::dv)};
    if (keys.wants_first || keys.wants_dv) passes.push_back(keys);
    return passes;
  }

  Tiling::Work work_of(const Tiling& tiling, const Pass& pass) const {
    const int64_t size = attention().size;
    const int64_t value_size = attention().value_size;
    const Size rows = attention().rows();
    Tiling::Work work{
        .blocks = groups() * ceil_div(pass.holds_keys ? attention().keys : rows, tiling.held()),
        .tiles = tiles_in(pass.holds_keys ? rows : attention().keys, tiling.streamed()),
        .multiplied = {size},
        .shared_floats = 2 * (tiling.pair_floats() + std::max(tiling.held(), tiling.streamed()))};
    for (const int64_t each : {size, value_size})
      work.shared_floats += tiling.held_floats(each) + tiling.streamed_floats(each);
    if (pass.wants_first) {
      work.multiplied.push_back(value_size);
      work.summed.push_back(size);
    }
    if (pass.wants_dv) work.summed.push_back(value_size);
    return work;
  }
};

}  // namespace

void offer_attention(const Problem& problem, Families& families) {
  const auto& attention = problem.region.attention;
  if (!attention) return;
  offer_wgmma_attention(problem, families);
  if (attention->is_gradient()) {
    families.push_back(std::make_unique<SimtAttentionGradient>(problem));
    offer_mma_attention_gradient(problem, families);
  } else {
    families.push_back(std::make_unique<SimtAttention>(problem));
    offer_mma_attention(problem, families);
  }
}

}  // namespace kernmill::compiler
