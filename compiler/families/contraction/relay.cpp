// The host's side of kernels/contraction/relay.cu.

#include <algorithm>

#include "compiler/families/contraction/gathering_loop.hpp"

namespace kernmill::compiler {
namespace {

// Fitted like those of machine.cpp.
constexpr double kRelayStartCycles = 95;
constexpr double kRelayLatencyShare = 1.4;
constexpr double kRelayIssueShare = 0.67;
constexpr double kRelayRefillShare = 0.3;
constexpr int64_t kGroupThreads = 128;

class Relay final : public GatheringLoop {
 public:
  using GatheringLoop::GatheringLoop;

  std::string_view name() const override { return "relay"; }

  std::vector<Knob> knobs() const override {
    std::vector<Knob> knobs = tile_knobs(machine());
    knobs.push_back({"loaders", {1, 2, 3, 4}});
    return knobs;
  }

  bool is_promising(const Setting& setting) const override {
    const int64_t spare_stages = setting["stages"] - setting["loaders"];
    return spare_stages >= 0 && spare_stages <= 2 && GatheringLoop::is_promising(setting);
  }

  Estimate estimate(const Setting& setting) const override {
    const Tiling tiling = tiling_of(setting);
    if (const auto reason = objection(tiling, outer_major())) return *reason;
    // A barrier's parity tells only one lap from the next.
    if (setting["loaders"] > tiling.stages) return "there are more loaders than stages";
    const Demand asked = demand(tiling, setting["loaders"]);
    if (std::max(multiplier_registers(tiling), loader_registers(tiling)) > 232 ||
        asked.registers * asked.threads > machine().unit_registers()) {
      return "too many registers";
    }
    return split_sums().estimate(tiling.splits) + machine().time_us(asked);
  }

  double build_seconds(const Setting& setting) const override {
    const Tiling tiling = tiling_of(setting);
    return base_build_seconds(tiling) + loading(tiling, kGroupThreads).build_seconds();
  }

  void emit(const Setting& setting, Candidate& candidate) const override {
    const Tiling tiling = tiling_of(setting);
    const int64_t groups = setting["loaders"];
    const Demand asked = demand(tiling, groups);
    // Where an equal share is too little for one side, the multipliers take theirs and the loaders the rest.
    const auto share = [](int64_t registers, int64_t threads) {
      return std::min<int64_t>(248, registers / threads / 8 * 8);
    };
    const int64_t equal = share(machine().unit_registers() / machine().resident_blocks(asked), asked.threads);
    const bool enough = std::max(multiplier_registers(tiling), loader_registers(tiling)) <= equal;
    const int64_t multiplier = enough ? equal : multiplier_registers(tiling);

    KernelWriter writer = start_gathering(tiling);
    writer.define("LOADER_GROUPS", groups);
    writer.define("LAUNCH_REGISTERS", equal);
    writer.define("MULTIPLIER_REGISTERS", multiplier);
    writer.define("LOADER_REGISTERS", share((equal * asked.threads) - (multiplier * tiling.multipliers()),
                                            kGroupThreads * groups));
    finish(std::move(writer), "contraction/relay.cu", tiling, asked, candidate);
  }

 private:
  /// The assembler wants this many of the launch's share too, for wgmma's operands.
  static int64_t fewest_registers(const Tiling& tiling) { return round_up(32 + tiling.sums(), 8); }

  int64_t multiplier_registers(const Tiling& tiling) const {
    return std::max({int64_t{56}, fewest_registers(tiling), round_up(24 + sum_registers(tiling), 8)});
  }

  int64_t loader_registers(const Tiling& tiling) const {
    return std::max<int64_t>(
        56, round_up(36 + static_cast<int64_t>(loading(tiling, kGroupThreads).registers), 8));
  }

  Demand demand(const Tiling& tiling, int64_t groups) const {
    const int64_t loaders = kGroupThreads * groups;
    const int64_t threads = tiling.multipliers() + loaders;
    const Loading load = loading(tiling, kGroupThreads);
    const double turn = (kRelayIssueShare * lone_warp_cycles(load.step_instructions)) +
                        (kRelayLatencyShare * latency_cycles(tiling));

    Phase each = multiplying(tiling);
    each.instructions += load.step_instructions * kGroupThreads;
    each.l1_cycles += load.step_l1_cycles;
    // A stage is out of the loaders' reach for two steps, and copies start only once it is free.
    const double refill = (routes()[0].copied || routes()[1].copied ? 1 : kRelayRefillShare) * turn;
    each.waiting_cycles = std::max(turn / static_cast<double>(groups),
                                   (each.tensor_cycles + refill) / static_cast<double>(tiling.stages));
    const Phase start{.instructions = load.setup_instructions * static_cast<double>(loaders),
                      .waiting_cycles = kRelayStartCycles + lone_warp_cycles(load.setup_instructions) + turn};

    Demand demand = demand_of(tiling, threads, start + staging(tiling) + storing(tiling, threads), each,
                              mean_steps(step(), tiling.splits * tiling.cluster));
    const int64_t registers =
        (multiplier_registers(tiling) * tiling.multipliers()) + (loader_registers(tiling) * loaders);
    demand.registers = std::max(fewest_registers(tiling), round_up(ceil_div(registers, threads), 8));
    return demand;
  }
};

}  // namespace

void offer_relay(const Problem& problem, const Contraction& contraction, Families& families) {
  if (problem.machine.cuda_capability() == 90)
    families.push_back(std::make_unique<Relay>(problem, contraction));
}

}  // namespace kernmill::compiler
