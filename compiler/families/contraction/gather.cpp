// The host's side of kernels/contraction/gather.cu.

#include <algorithm>

#include "compiler/families/contraction/gathering_loop.hpp"

namespace kernmill::compiler {
namespace {

// Fitted like those of machine.cpp.
constexpr double kGatherBarrierCycles = 77;
constexpr double kGatherLatencyShare = 0.74;
constexpr double kGatherSerialShare = 0.42;

class Gather final : public GatheringLoop {
 public:
  using GatheringLoop::GatheringLoop;

  std::string_view name() const override { return "gather"; }

  std::vector<Knob> knobs() const override {
    std::vector<Knob> knobs = tile_knobs(machine());
    knobs.push_back(
        {"wgmma", machine().cuda_capability() == 90 ? std::vector<int64_t>{0, 1} : std::vector<int64_t>{0}});
    return knobs;
  }

  bool is_promising(const Setting& setting) const override {
    // Only copies use a third stage.
    return (setting["stages"] == 2 || routes()[0].copied || routes()[1].copied) &&
           (setting["wgmma"] != 0 || machine().cuda_capability() != 90) &&
           GatheringLoop::is_promising(setting);
  }

  Estimate estimate(const Setting& setting) const override {
    const Tiling tiling = tiling_for(setting);
    if (const auto reason = objection(tiling, outer_major())) return *reason;
    const Demand asked = demand(tiling);
    if (asked.registers > 248) return "too many registers";
    return split_sums().estimate(tiling.splits) + machine().time_us(asked);
  }

  double build_seconds(const Setting& setting) const override {
    const Tiling tiling = tiling_for(setting);
    // The loader appears twice: before the main loop and in it.
    return base_build_seconds(tiling) + (1.6 * loading(tiling, tiling.multipliers()).build_seconds());
  }

  void emit(const Setting& setting, Candidate& candidate) const override {
    const Tiling tiling = tiling_for(setting);
    KernelWriter writer = start_gathering(tiling);
    writer.define("WGMMA", tiling.wgmma ? 1 : 0);
    finish(std::move(writer), "contraction/gather.cu", tiling, demand(tiling), candidate);
  }

 private:
  static Tiling tiling_for(const Setting& setting) {
    Tiling tiling = tiling_of(setting);
    tiling.wgmma = setting["wgmma"] != 0;
    return tiling;
  }

  Demand demand(const Tiling& tiling) const {
    const int64_t threads = tiling.multipliers();
    const Loading load = loading(tiling, threads);
    const double latency = latency_cycles(tiling);
    const auto ahead = static_cast<double>(routes()[0].copied && routes()[1].copied ? tiling.stages - 1 : 1);

    Phase each = multiplying(tiling);
    const double issuing = lone_warp_cycles(load.step_instructions);
    each.instructions += load.step_instructions * static_cast<double>(threads);
    each.l1_cycles += load.step_l1_cycles;
    each.waiting_cycles =
        kGatherBarrierCycles +
        std::max(issuing + (kGatherLatencyShare * latency / ahead),
                 each.tensor_cycles + (kGatherSerialShare * (issuing + load.step_l1_cycles)));
    const Phase start{.instructions = load.setup_instructions * static_cast<double>(threads),
                      .waiting_cycles = lone_warp_cycles(load.setup_instructions) + issuing + latency};

    Demand demand = demand_of(tiling, threads, start + staging(tiling) + storing(tiling, threads), each,
                              mean_steps(step(), tiling.splits * tiling.cluster));
    demand.registers = (tiling.wgmma      ? 36
                        : splits_floats() ? 76
                                          : 60) +
                       sum_registers(tiling) + static_cast<int64_t>(load.registers);
    return demand;
  }
};

}  // namespace

void offer_gather(const Problem& problem, const Contraction& contraction, Families& families) {
  if (problem.machine.cuda_capability() >= 80)
    families.push_back(std::make_unique<Gather>(problem, contraction));
}

}  // namespace kernmill::compiler
