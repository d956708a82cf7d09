#include "compiler/families/attention/hopper_pass.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <set>

#include <fmt/format.h>

#include "compiler/families/attention/operand_map.hpp"
#include "compiler/families/attention/pairs_config.hpp"
#include "compiler/families/cuda_template.hpp"
#include "compiler/families/fitted_rates.hpp"
#include "compiler/families/operation_code.hpp"

namespace kernmill::compiler {
namespace {

using Operand = Attention::Operand;

constexpr int64_t kMostStages = 4;
/// A Step counts its tiles and items in 32 bits.
constexpr int64_t kMostTiles = int64_t{1} << 30;

int64_t total(const std::vector<int64_t>& sizes) { return std::reduce(sizes.begin(), sizes.end()); }

double real(int64_t count) { return static_cast<double>(count); }

bool moves_along(const Region& region, const Expression& value, size_t loop) {
  return (region.loops_of(value) & bits_of({loop})) != 0;
}

/// Dropout as the operator spells it: `factor` where Philox's upper 24 bits are at least `least`, and else 0.
struct DropoutRule {
  Expression seed;
  Expression index;
  int64_t least;
  Expression factor;

  static std::optional<DropoutRule> of(const Expression& dropout) {
    if (dropout.op() != Op::where || dropout.operands()[0].op() != Op::greater_equal) return std::nullopt;
    const Expressions& compared = dropout.operands()[0].operands();
    if (compared[0].op() != Op::shift_right || compared[0].operands()[0].op() != Op::philox)
      return std::nullopt;
    const Expressions& drawn = compared[0].operands()[0].operands();
    return DropoutRule{drawn[0], drawn[1], compared[1].size().value(), dropout.operands()[1]};
  }

  /// What kernels/attention/hopper/dropout.cuh takes.
  void add_to(KernelWriter& writer, AttentionCode& code) const {
    code.define_function("dropout_seed", seed);
    code.define_function("dropout_index", index);
    ConfigStruct& config = writer.config().nested("Dropout");
    config.add_function({"int64", "seed", "Args args, Point at", "dropout_seed(args, at)"});
    config.add_function({"int64", "index", "Args args, Point at", "dropout_index(args, at)"});
    config.add_int("least", least);
    config.add_function({"float", "factor", "", operation_code(writer, factor, {})});
  }
};

}  // namespace

bool HopperPass::serves(const Problem& problem) {
  const Attention& attention = *problem.region.attention;
  const DType dtype = attention.operands[Operand::q].memory.dtype;
  const auto is_taken = [&](Operand operand) {
    return attention.operands[operand].memory.dtype == dtype && has_tensor_map(attention, operand);
  };
  return problem.model.cuda_capability() == 90 && problem.constraints.features.contains(kTensorMapFeature) &&
         (dtype == DType::float16 || dtype == DType::bfloat16) && !attention.paging &&
         (attention.dropout.op() == Op::constant || DropoutRule::of(attention.dropout)) &&
         std::ranges::all_of(std::array{Operand::q, Operand::k, Operand::v}, is_taken) &&
         (!attention.is_gradient() || is_taken(Operand::dy));
}

HopperPass::HopperPass(const Problem& problem, const MaskProfile& profile, const Work& work, Tiling tiling)
    : problem_(problem),
      attention_(*problem.region.attention),
      profile_(profile),
      work_(work),
      tiling_(tiling) {}

int64_t HopperPass::launch_registers() const {
  return problem_.model.unit_registers() / (resident() * threads()) / 8 * 8;
}

int64_t HopperPass::consumer_registers() const {
  const int64_t all = launch_registers() * (tiling_.warpgroups + 1);
  const auto beside = [&](int64_t producer) { return (all - producer) / tiling_.warpgroups / 8 * 8; };
  // With the least that setmaxnreg allows, the producer spills a few.
  return needed_registers() + 16 <= beside(32) ? beside(32) : beside(24);
}

int64_t HopperPass::needed_registers() const {
  const int64_t others = profile_.score_instructions > 0 && attention_.is_gradient() ? 44 : 28;
  return others + (total(work_.summed) / 2) + std::llround(work_.pair_registers * real(tiling_.streamed) / 2);
}

int64_t HopperPass::shared_bytes(int64_t stages) const {
  constexpr int64_t kRoomBytes = 4 * 2048;
  constexpr int64_t kStepBytes = 32;
  constexpr int64_t kBarrierBytes = 16;
  const auto row_bytes = [&](const std::vector<Operand>& operands) {
    int64_t bytes = 0;
    for (const Operand operand : operands) bytes += 2 * round_up(vector_size(attention_, operand), 64);
    return bytes;
  };
  const int64_t statistics = work_.holds_keys ? 8 : 0;
  return (tiling_.buffers * ((held() * row_bytes(work_.held)) + kBarrierBytes)) +
         (stages * ((tiling_.streamed * (row_bytes(work_.streamed) + statistics)) + kStepBytes +
                    (2 * kBarrierBytes))) +
         (tiling_.warpgroups * kRoomBytes);
}

int64_t HopperPass::stages() const {
  const DeviceLimits& limits = problem_.model.limits();
  const int64_t room = std::min(limits.max_shared_bytes, (limits.unit_shared_bytes / resident()) - 1024);
  return std::min(kMostStages, (room - shared_bytes(0)) / (shared_bytes(1) - shared_bytes(0)));
}

HopperPass::PackedMask HopperPass::packed_mask() const {
  const Region& region = problem_.region;
  const bool has_batches = has_lengths() || moves_along(region, attention_.visible, Attention::batch);
  const Size batches = has_batches ? attention_.batches : 1;
  const int64_t heads =
      moves_along(region, attention_.visible, Attention::head) ? attention_.kv_heads * attention_.group : 1;
  const Size tiles =
      batches * heads * ceil_div(held_extent(), 64) * ceil_div(streamed_extent(), tiling_.streamed);
  return {batches, heads, tiles, tiles * 128 * ceil_div(tiling_.streamed, 64)};
}

/// Of one step of all warpgroups in a unit.
double HopperPass::step_cycles() const {
  constexpr double kExponentialCycles = 8;
  constexpr double kStepInstructions = 90;
  const double streamed = real(tiling_.streamed);
  const double pairs = streamed / 2;
  // Below 64 columns, reading the held rows from shared memory takes longer than multiplying them.
  double dots = 0;
  for (const int64_t size : work_.multiplied)
    dots += real(ceil_div(size, 16)) * std::max(streamed / 2, 20 + (streamed / 4));
  const double sums = real(total(work_.summed)) * streamed / 32;

  const double seen = std::max(1.0, profile_.share * real(streamed_extent().value()) / streamed);
  const double masked = profile_.is_opaque && !tiling_.packs_mask ? 1 : std::min(1.0, profile_.edges / seen);
  const double each = work_.pair_instructions + profile_.score_instructions +
                      (masked * (2 + (tiling_.packs_mask ? 0 : profile_.mask_instructions)));
  const double arithmetic = kStepInstructions + overlapped({pairs * each, pairs * kExponentialCycles});
  const double lone = rates::kHopperStepCycles + dots + sums + (rates::kHopperLoneSlowdown * arithmetic);
  const double sharing = real(std::min(resident(), ceil_div(items().value(), problem_.model.limits().units)));
  const double groups = sharing * real(tiling_.warpgroups);
  const double loading = sharing * streamed * real(attention_.size + attention_.value_size) * 2 / 40;
  return overlapped(
      {rates::kHopperPipeSlowdown * groups * overlapped({dots + sums, arithmetic}), lone, loading});
}

double HopperPass::packing_us() const {
  const double pairs = real(tiling_.streamed) / 2;
  return problem_.model.time_us(
      {.blocks = packed_mask().tiles.value(),
       .threads = 128,
       .registers = 64,
       .instructions = 60 + (profile_.share * pairs * (2 + profile_.mask_instructions)),
       .round_trips = 2});
}

Estimate HopperPass::estimate() const {
  if (stages() < 2) return "two stages do not fit in shared memory";
  if (needed_registers() > consumer_registers()) return "the sums do not fit in registers";
  // The assembler holds each instruction to the registers of the launch, whatever setmaxnreg adds.
  if (std::ranges::any_of(work_.summed, [&](int64_t size) { return 32 + (size / 2) > launch_registers(); }) ||
      32 + (tiling_.streamed / 2) > launch_registers())
    return "a product is too wide for so many warpgroups";
  if (items().high() > kMostTiles) return "there are too many tiles";
  if (tiling_.packs_mask && packed_mask().words.high() > problem_.scratch_allowance() / 8)
    return "the packed mask takes too much scratch";

  // An edge of the mask crosses the held rows at a slant, and ends within a tile.
  const int64_t extent = streamed_extent().value();
  const double overhang = real(held() + tiling_.streamed - std::gcd(held(), tiling_.streamed)) / 2;
  const auto steps_for = [&](double share) {
    const double all = real(ceil_div(extent, tiling_.streamed));
    const double seen = (share * real(round_up(extent, tiling_.streamed))) + (profile_.edges * overhang);
    return work_.streams
               ? std::min(all, seen / real(tiling_.streamed)) * real(work_.holds_keys ? attention_.group : 1)
               : 0;
  };
  const double ends = rates::kHopperItemCycles + (rates::kHopperCyclesPerColumn * real(total(work_.summed))) +
                      (tiling_.buffers == 1 ? rates::kHopperOneBufferCycles : 0);
  const double mean = ends + (steps_for(profile_.share) * step_cycles());
  const double longest =
      ends + (steps_for(work_.holds_keys ? profile_.busiest_key : profile_.busiest_query) * step_cycles());
  // Short items fill the gaps that long ones leave, but equal items go in whole rounds.
  const double rounds = real(items().value()) / real(slots());
  const double gap = std::max(0.25, 2 - (longest / mean));
  const double cycles = std::max(longest, mean * (rounds + (gap * (std::ceil(rounds) - rounds))));

  double bytes = 0;
  for (const Access& operand : attention_.operands)
    bytes += real(operand.memory.elements.value() * operand.memory.element_bytes());
  const double vectors =
      real((attention_.batches * attention_.kv_heads * (attention_.rows() + attention_.keys)).value());
  bytes = std::min(2 * bytes, vectors * real(attention_.size + attention_.value_size) * 2);
  const double moving = problem_.model.transfer_us({.blocks = slots(), .memory_bytes = bytes});
  return rates::kGpuLaunchUs + rates::kHopperStartUs +
         overlapped({cycles / problem_.model.cycles_per_us(), moving}) +
         (tiling_.packs_mask ? packing_us() : 0);
}

void HopperPass::add_tiles(KernelWriter& writer, AttentionCode& code) const {
  const Region& region = problem_.region;
  const bool shifts = has_lengths() && !work_.holds_keys;
  const Expressions loads =
      loads_in(Expressions{attention_.visible, attention_.score, attention_.slope, attention_.dropout});
  if (!work_.holds_keys) code.load_keys_in_twos();
  add_pairs(writer, code, region);
  ConfigStruct& config = writer.config();
  config.add_bool("holds_keys", work_.holds_keys);
  config.add_int("streamed", tiling_.streamed);
  config.add_int("group", attention_.group);
  config.add_size("held_extent", writer.code(held_extent()));
  config.add_size("streamed_extent", writer.code(streamed_extent()));
  config.add_bool("has_lengths", has_lengths());
  config.add_bool("ragged", shifts || !streamed_extent().multiple_of(tiling_.streamed));
  config.add_bool("shifts", shifts);
  config.add_bool("reads_streamed", std::ranges::any_of(loads, [&](const Expression& load) {
                    return moves_along(region, load, work_.holds_keys ? Attention::query : Attention::key);
                  }));
  config.add_bool("packs_mask", tiling_.packs_mask);
}

void HopperPass::add_mask(KernelWriter& writer, const Memory& words, const Memory& sights,
                          bool writes) const {
  const auto pointer = [&](const Memory& memory) {
    return writes ? writer.write(memory) : writer.read(memory);
  };
  const PackedMask mask = packed_mask();
  ConfigStruct& config = writer.config();
  config.add_function({"unsigned*", "mask_words", "Args args", "(unsigned*)" + pointer(words)});
  config.add_function({"Sight*", "mask_sights", "Args args", "(Sight*)" + pointer(sights)});
  config.add_size("mask_batches", writer.code(mask.batches));
  config.add_int("mask_heads", mask.heads);
}

KernelWriter HopperPass::start(const std::vector<Operand>& loads,
                               const std::vector<Attention::Result>& stores, Candidate& candidate) const {
  KernelWriter writer(problem_, items());
  writer.define("RESIDENT_BLOCKS", resident());
  AttentionCode code(writer, problem_.region, kVector);
  code.define_loads(loads);
  code.define_stores(stores);
  add_tiles(writer, code);
  if (const auto rule = DropoutRule::of(attention_.dropout)) rule->add_to(writer, code);
  if (tiling_.packs_mask) {
    const PackedMask mask = packed_mask();
    const size_t number = candidate.steps.size();
    const Memory words = problem_.scratch(fmt::format("mask_words{}", number), DType::int32, mask.words);
    const Memory sights = problem_.scratch(fmt::format("mask_sights{}", number), DType::uint8, mask.tiles);
    KernelWriter packer(problem_, mask.tiles);
    AttentionCode packer_code(packer, problem_.region, kVector);
    add_tiles(packer, packer_code);
    add_mask(packer, words, sights, true);
    candidate.steps.push_back(std::move(packer).instantiate("attention/hopper/pack_mask.cu", "PackMask",
                                                            mask.tiles, {.threads = 128}));
    for (const Memory* memory : {&words, &sights}) candidate.buffers.push_back(scratch_buffer(*memory));
    add_mask(writer, words, sights, false);
  }

  for (const Operand operand : {Operand::q, Operand::k, Operand::v, Operand::dy}) {
    if (std::ranges::count(work_.held, operand) > 0) add_tensor_map(writer, attention_, operand, held());
    if (std::ranges::count(work_.streamed, operand) > 0)
      add_tensor_map(writer, attention_, operand, tiling_.streamed);
  }
  const DType dtype = attention_.operands[Operand::q].memory.dtype;
  std::set<int64_t> widths(work_.summed.begin(), work_.summed.end());
  widths.insert(tiling_.streamed);
  for (const int64_t width : widths) define_wgmma(writer, width, dtype);

  ConfigStruct& config = writer.config();
  for (const auto& [operand, name] : {std::pair{Operand::y, "y_address"}, {Operand::lse, "lse_address"}}) {
    if (std::ranges::count(loads, operand) == 0) continue;
    const Access& access = attention_.operands[operand];
    const std::string buffer = writer.read(access.memory);
    config.add_function(
        {"const void*", name, "Args args, Point at", buffer + " + " + code.code_of(access.address)});
  }
  config.add_type("Element", dtype == DType::float16 ? "Float16" : "BFloat16");
  config.add_int("warpgroups", tiling_.warpgroups);
  config.add_int("buffers", tiling_.buffers);
  config.add_int("stages", stages());
  config.add_int("launch_registers", launch_registers());
  config.add_int("consumer_registers", consumer_registers());
  config.add_int("producer_registers", (launch_registers() * (tiling_.warpgroups + 1)) -
                                           (consumer_registers() * tiling_.warpgroups));
  config.add_size("items", writer.code(items().as_argument()));
  config.add_int("held_heads", held_heads());
  config.add_bool("streams", work_.streams);
  config.add_bool("always_masks", profile_.is_opaque && !tiling_.packs_mask);
  return writer;
}

void HopperPass::finish(KernelWriter writer, std::string_view file, std::string_view name,
                        Candidate& candidate) const {
  candidate.steps.push_back(std::move(writer).instantiate(
      file, name, min(items(), slots()), {.threads = threads(), .shared_bytes = shared_bytes(stages())}));
}

}  // namespace kernmill::compiler
