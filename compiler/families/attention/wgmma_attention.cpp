// The families of attention and of its gradient for Hopper, whose kernels are in kernels/attention/hopper.

#include <algorithm>

#include "compiler/families/attention/hopper_pass.hpp"

namespace kernmill::compiler {
namespace {

using Operand = Attention::Operand;
using Result = Attention::Result;

class WgmmaFamily : public Family {
 public:
  explicit WgmmaFamily(const Problem& problem)
      : problem_(problem), profile_(MaskProfile::of(problem.region)) {}

 protected:
  const Problem& problem() const { return problem_; }
  const Attention& attention() const { return *problem_.region.attention; }
  Knob mask_knob() const {
    return {"packs_mask", profile_.is_opaque ? std::vector<int64_t>{0, 1} : std::vector<int64_t>{0}};
  }
  HopperPass pass(const HopperPass::Work& work, HopperPass::Tiling tiling) const {
    return {problem_, profile_, work, tiling};
  }

 private:
  const Problem& problem_;
  MaskProfile profile_;
};

class WgmmaAttention final : public WgmmaFamily {
 public:
  using WgmmaFamily::WgmmaFamily;

  std::string_view name() const override { return "wgmma_attention"; }

  std::vector<Knob> knobs() const override {
    return {{"warpgroups", {1, 2, 3, 4}},
            {"streamed", {32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208}},
            {"buffers", {1, 2}},
            mask_knob()};
  }

  Estimate estimate(const KnobValues& knobs) const override { return pass_for(knobs).estimate(); }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const HopperPass pass = pass_for(knobs);
    pass.finish(pass.start({}, {Result::out, Result::lse}, candidate), "attention/hopper/wgmma_attention.cu",
                "WgmmaAttention", candidate);
  }

 private:
  HopperPass pass_for(const KnobValues& knobs) const {
    return pass(work_, {knobs["warpgroups"], knobs["streamed"], knobs["buffers"], knobs["packs_mask"] == 1});
  }

  HopperPass::Work work_{.held = {Operand::q},
                         .streamed = {Operand::k, Operand::v},
                         .multiplied = {attention().size},
                         .summed = {attention().value_size},
                         .pair_registers = 1.5,
                         .pair_instructions = 5};
};

class WgmmaAttentionGradient final : public WgmmaFamily {
 public:
  explicit WgmmaAttentionGradient(const Problem& problem) : WgmmaFamily(problem) {
    add_launch(false, attention().wants(Result::dq), false);
    const bool wants_dk = attention().wants(Result::dk);
    const bool wants_dv = attention().wants(Result::dv);
    // Beyond this, both sums leave a thread too few registers for its pairs.
    constexpr int64_t kMostSummed = 320;
    if (wants_dk && wants_dv && attention().size + attention().value_size > kMostSummed) {
      add_launch(true, true, false);
      add_launch(true, false, true);
    } else if (wants_dk || wants_dv) {
      add_launch(true, wants_dk, wants_dv);
    }
  }

  std::string_view name() const override { return "wgmma_attention_gradient"; }

  /// The first three are of the launch that holds queries, and the next three of those that hold keys.
  std::vector<Knob> knobs() const override {
    const std::vector<int64_t> tiles{16, 32, 48, 64, 80, 96, 112, 128};
    return {{"q_warpgroups", {1, 2, 3}},
            {"q_streamed", tiles},
            {"q_buffers", {1, 2}},
            {"k_warpgroups", {1, 2, 3}},
            {"k_streamed", tiles},
            {"k_buffers", {1, 2}},
            mask_knob()};
  }

  Estimate estimate(const KnobValues& knobs) const override {
    Estimate time = 0.0;
    for (const Launch& launch : launches_) time = time + pass_for(launch, knobs).estimate();
    return time;
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    // The launches that hold keys copy whole tiles of statistics, from addresses that are aligned to 16
    // bytes.
    const Size pitch = ceil_div(attention().queries, knobs["k_streamed"]) * knobs["k_streamed"];
    const int64_t heads = attention().kv_heads * attention().group;
    const Memory statistics =
        problem().scratch("statistics", DType::float32, attention().batches * heads * pitch * 2);
    candidate.buffers.push_back(scratch_buffer(statistics));
    for (const Launch& launch : launches_) {
      const bool holds_keys = launch.work.holds_keys;
      const HopperPass pass = pass_for(launch, knobs);
      std::vector<Result> results;
      if (launch.wants_first) results.push_back(holds_keys ? Result::dk : Result::dq);
      if (launch.wants_dv) results.push_back(Result::dv);
      KernelWriter writer =
          pass.start(holds_keys ? std::vector<Operand>() : std::vector{Operand::y, Operand::lse, Operand::dy},
                     results, candidate);
      ConfigStruct& config = writer.config();
      config.add_bool("wants_first", launch.wants_first);
      config.add_bool("wants_dv", launch.wants_dv);
      config.add_int("heads", heads);
      config.add_function({"const float*", "statistics", "Args args",
                           holds_keys ? writer.read(statistics) : writer.write(statistics)});
      config.add_size("statistics_pitch", writer.code(pitch));
      pass.finish(std::move(writer), "attention/hopper/wgmma_attention_gradient.cu", "WgmmaAttentionGradient",
                  candidate);
    }
  }

 private:
  struct Launch {
    bool wants_first;  ///< The gradient of what it holds of q and k.
    bool wants_dv;
    HopperPass::Work work;
  };

  void add_launch(bool holds_keys, bool wants_first, bool wants_dv) {
    HopperPass::Work work{.holds_keys = holds_keys,
                          .streams = wants_first || wants_dv,
                          .held = {Operand::q, Operand::dy},
                          .streamed = {Operand::k, Operand::v},
                          .multiplied = {attention().size},
                          .pair_registers = wants_first ? 2.0 : 1.0,
                          .pair_instructions = holds_keys ? 7.0 : 6.0};
    if (holds_keys) std::swap(work.held, work.streamed);
    if (wants_first) {
      work.multiplied.push_back(attention().value_size);
      work.summed.push_back(attention().size);
    }
    if (wants_dv) work.summed.push_back(attention().value_size);
    launches_.push_back({wants_first, wants_dv, std::move(work)});
  }

  HopperPass pass_for(const Launch& launch, const KnobValues& knobs) const {
    const bool packs_mask = knobs["packs_mask"] == 1 && launch.work.streams;
    if (launch.work.holds_keys)
      return pass(launch.work, {knobs["k_warpgroups"], knobs["k_streamed"], knobs["k_buffers"], packs_mask});
    return pass(launch.work, {knobs["q_warpgroups"], knobs["q_streamed"], knobs["q_buffers"], packs_mask});
  }

  std::vector<Launch> launches_;
};

}  // namespace

void offer_wgmma_attention(const Problem& problem, Families& families) {
  if (!HopperPass::serves(problem)) return;
  if (problem.region.attention->is_gradient()) {
    families.push_back(std::make_unique<WgmmaAttentionGradient>(problem));
  } else {
    families.push_back(std::make_unique<WgmmaAttention>(problem));
  }
}

}  // namespace kernmill::compiler
