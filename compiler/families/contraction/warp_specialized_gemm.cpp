// The host's side of kernels/contraction/warp_specialized_gemm.cu.

#include <algorithm>

#include "compiler/families/contraction/gathering_loop.hpp"
#include "compiler/families/fitted_rates.hpp"

namespace kernmill::compiler {
namespace {

constexpr int64_t kGroupThreads = 128;

class WarpSpecializedGemm final : public GatheringLoop {
 public:
  using GatheringLoop::GatheringLoop;

  std::string_view name() const override { return "warp_specialized_gemm"; }

  std::vector<Knob> knobs() const override {
    std::vector<Knob> knobs = tile_knobs(model());
    knobs.push_back({"producers", {1, 2, 3, 4}});
    return knobs;
  }

  bool is_promising(const KnobValues& knobs) const override {
    const int64_t spare_stages = knobs["stages"] - knobs["producers"];
    return spare_stages >= 0 && spare_stages <= 2 && GatheringLoop::is_promising(knobs);
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const Tiling tiling = tiling_of(knobs);
    if (const auto reason = objection(tiling, outer_major())) return *reason;
    // A barrier's parity tells only one phase from the next.
    if (knobs["producers"] > tiling.stages) return "there are more producer warpgroups than stages";
    const ResourceUsage usage = usage_for(tiling, knobs["producers"]);
    if (std::max(consumer_registers(tiling), producer_registers(tiling)) > 232 ||
        usage.registers * usage.threads > model().unit_registers()) {
      return "too many registers";
    }
    return split_k().estimate(tiling.splits) + model().time_us(usage);
  }

  double build_seconds(const KnobValues& knobs) const override {
    const Tiling tiling = tiling_of(knobs);
    return base_build_seconds(tiling) + loading(tiling, kGroupThreads).build_seconds();
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Tiling tiling = tiling_of(knobs);
    const int64_t groups = knobs["producers"];
    const ResourceUsage usage = usage_for(tiling, groups);
    // Where an equal share is too little for one side, the consumers take theirs and the producers the rest.
    const auto share = [](int64_t registers, int64_t threads) {
      return std::min<int64_t>(248, registers / threads / 8 * 8);
    };
    const int64_t equal = share(model().unit_registers() / model().resident_blocks(usage), usage.threads);
    const bool enough = std::max(consumer_registers(tiling), producer_registers(tiling)) <= equal;
    const int64_t consumer = enough ? equal : consumer_registers(tiling);

    KernelWriter writer = start_gathering(tiling);
    ConfigStruct& config = writer.config();
    config.add_int("producers", groups);
    config.add_int("launch_registers", equal);
    config.add_int("consumer_registers", consumer);
    config.add_int("producer_registers",
                   share((equal * usage.threads) - (consumer * tiling.consumers()), kGroupThreads * groups));
    finish(std::move(writer), "contraction/warp_specialized_gemm.cu", "WarpSpecializedGemm", tiling,
           launched_blocks(tiling), usage, candidate);
  }

 private:
  /// The assembler wants this many of the launch's share too, for wgmma's operands.
  static int64_t fewest_registers(const Tiling& tiling) { return round_up(32 + tiling.accumulators(), 8); }

  int64_t consumer_registers(const Tiling& tiling) const {
    return std::max({int64_t{56}, fewest_registers(tiling), round_up(24 + accumulator_registers(tiling), 8)});
  }

  int64_t producer_registers(const Tiling& tiling) const {
    return std::max<int64_t>(
        56, round_up(36 + static_cast<int64_t>(loading(tiling, kGroupThreads).registers), 8));
  }

  ResourceUsage usage_for(const Tiling& tiling, int64_t groups) const {
    const int64_t producers = kGroupThreads * groups;
    const int64_t threads = tiling.consumers() + producers;
    const Loading load = loading(tiling, kGroupThreads);
    const double turn = (rates::kProducerIssueShare * lone_warp_cycles(load.step_instructions)) +
                        (rates::kProducerLatencyShare * latency_cycles(tiling));

    Cost each = multiplying(tiling);
    each.instructions += load.step_instructions * kGroupThreads;
    each.l1_cycles += load.step_l1_cycles;
    // A stage is out of the producers' reach for two steps, and copies start only once it is free.
    const double refill = (routes()[0].copied || routes()[1].copied ? 1 : rates::kProducerRefillShare) * turn;
    each.waiting_cycles = std::max(turn / static_cast<double>(groups),
                                   (each.tensor_cycles + refill) / static_cast<double>(tiling.stages));
    const Cost start{
        .instructions = load.setup_instructions * static_cast<double>(producers),
        .waiting_cycles = rates::kProducerStartCycles + lone_warp_cycles(load.setup_instructions) + turn};

    ResourceUsage usage = block_usage(tiling, threads, start + staging(tiling) + storing(tiling, threads),
                                      each, mean_steps(step(), tiling.splits * tiling.cluster));
    const int64_t registers =
        (consumer_registers(tiling) * tiling.consumers()) + (producer_registers(tiling) * producers);
    usage.registers = std::max(fewest_registers(tiling), round_up(ceil_div(registers, threads), 8));
    return usage;
  }
};

}  // namespace

void offer_warp_specialized_gemm(const ContractionProblem& posed, Families& families) {
  if (posed.problem.model.cuda_capability() == 90)
    families.push_back(std::make_unique<WarpSpecializedGemm>(posed));
}

}  // namespace kernmill::compiler
