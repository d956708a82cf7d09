// The host's side of kernels/contraction/multistage_gemm.cu.

#include <algorithm>

#include "compiler/families/contraction/gathering_loop.hpp"
#include "compiler/families/fitted_rates.hpp"

namespace kernmill::compiler {
namespace {

class MultistageGemm final : public GatheringLoop {
 public:
  using GatheringLoop::GatheringLoop;

  std::string_view name() const override { return "multistage_gemm"; }

  std::vector<Knob> knobs() const override {
    std::vector<Knob> knobs = tile_knobs(model());
    knobs.push_back(
        {"wgmma", model().cuda_capability() == 90 ? std::vector<int64_t>{0, 1} : std::vector<int64_t>{0}});
    return knobs;
  }

  bool is_promising(const KnobValues& knobs) const override {
    // Only copies use a third stage.
    return (knobs["stages"] == 2 || routes()[0].copied || routes()[1].copied) &&
           (knobs["wgmma"] != 0 || model().cuda_capability() != 90) && GatheringLoop::is_promising(knobs);
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const Tiling tiling = tiling_for(knobs);
    if (const auto reason = objection(tiling, outer_major())) return *reason;
    const ResourceUsage usage = usage_for(tiling);
    if (usage.registers > 248) return "too many registers";
    return split_k().estimate(tiling.splits) + model().time_us(usage);
  }

  double build_seconds(const KnobValues& knobs) const override {
    const Tiling tiling = tiling_for(knobs);
    // The loader appears twice: before the main loop and in it.
    return base_build_seconds(tiling) + (1.6 * loading(tiling, tiling.consumers()).build_seconds());
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Tiling tiling = tiling_for(knobs);
    KernelWriter writer = start_gathering(tiling);
    writer.config().add_bool("wgmma", tiling.wgmma);
    finish(std::move(writer), "contraction/multistage_gemm.cu", "MultistageGemm", tiling,
           launched_blocks(tiling), usage_for(tiling), candidate);
  }

 private:
  static Tiling tiling_for(const KnobValues& knobs) {
    Tiling tiling = tiling_of(knobs);
    tiling.wgmma = knobs["wgmma"] != 0;
    return tiling;
  }

  ResourceUsage usage_for(const Tiling& tiling) const {
    const int64_t threads = tiling.consumers();
    const Loading load = loading(tiling, threads);
    const double latency = latency_cycles(tiling);
    const auto ahead = static_cast<double>(routes()[0].copied && routes()[1].copied ? tiling.stages - 1 : 1);

    Cost each = multiplying(tiling);
    const double issuing = lone_warp_cycles(load.step_instructions);
    each.instructions += load.step_instructions * static_cast<double>(threads);
    each.l1_cycles += load.step_l1_cycles;
    each.waiting_cycles =
        rates::kMultistageBarrierCycles +
        std::max(issuing + (rates::kMultistageLatencyShare * latency / ahead),
                 each.tensor_cycles + (rates::kMultistageSerialShare * (issuing + load.step_l1_cycles)));
    const Cost start{.instructions = load.setup_instructions * static_cast<double>(threads),
                     .waiting_cycles = lone_warp_cycles(load.setup_instructions) + issuing + latency};

    ResourceUsage usage = block_usage(tiling, threads, start + staging(tiling) + storing(tiling, threads),
                                      each, mean_steps(step(), tiling.splits * tiling.cluster));
    usage.registers = (tiling.wgmma      ? 36
                       : splits_floats() ? 76
                                         : 60) +
                      accumulator_registers(tiling) + static_cast<int64_t>(load.registers);
    return usage;
  }
};

}  // namespace

void offer_multistage_gemm(const ContractionProblem& posed, Families& families) {
  if (posed.problem.model.cuda_capability() >= 80)
    families.push_back(std::make_unique<MultistageGemm>(posed));
}

}  // namespace kernmill::compiler
