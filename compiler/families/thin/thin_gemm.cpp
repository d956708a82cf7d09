// The host's side of kernels/thin/thin_gemm.cu.

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/families/cuda_template.hpp"
#include "compiler/families/fitted_rates.hpp"
#include "compiler/families/thin/activation_code.hpp"

namespace kernmill::compiler {
namespace {

constexpr int64_t kSliceBytes = 32;
constexpr auto kTileRows = std::to_array<int64_t>({1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256});

double real(int64_t count) { return static_cast<double>(count); }

/// A configuration, and what follows from it as the kernel's constants do.
struct Tiling {
  Tiling(const KnobValues& knobs, int64_t row_bytes)
      : rows(knobs["tile_rows"]),
        fragments(knobs["fragments"]),
        warps_n(knobs["warps_n"]),
        warps_k(knobs["warps_k"]),
        step_bytes(knobs["step_bytes"]),
        stages(knobs["stages"]),
        cluster(knobs["cluster"]),
        splits(knobs["split_k"]),
        wgmma(knobs["wgmma"] != 0),
        steps(ceil_div(row_bytes, step_bytes)),
        part_steps(ceil_div(steps, parts())) {}

  int64_t parts() const { return cluster * splits; }
  int64_t ahead() const { return stages - (wgmma ? 2 : 1); }
  int64_t columns() const { return 16 * fragments * warps_n; }
  int64_t row_fragments() const { return ceil_div(rows, 8); }
  int64_t threads() const { return 32 * warps_n * warps_k; }
  int64_t slices() const { return step_bytes / kSliceBytes / warps_k; }

  int64_t rows, fragments, warps_n, warps_k, step_bytes, stages, cluster, splits;
  bool wgmma;
  int64_t steps, part_steps;
};

class ThinGemm final : public Family {
 public:
  ThinGemm(std::shared_ptr<const Layer> layer, const Access& weights)
      : layer_(std::move(layer)),
        weights_(weights),
        x_(layer_->contiguous_activations()),
        activations_(*layer_),
        pairs_(16 / (layer_->packed ? layer_->packed->fields.bits : 16)),
        row_bytes_(2 * layer_->k / pairs_),
        vector_(widest_dividing(layer_->columns, 4)),
        summing_instructions_(activations_.summing_instructions()),
        last_instructions_(activations_.last_instructions()),
        activation_bytes_(activations_.read_bytes()),
        epilogue_instructions_(Epilogue(layer_->result.region).instructions(vector_)) {
    if (!layer_->packed) return;
    steps_ = std::ssize(layer_->packed->steps);
    in_floats_ = std::ranges::any_of(layer_->packed->steps, [&](const PackedWeights::Step& step) {
      return !step.rounds || float_holding(step.operand, layer_->dtype) != layer_->dtype;
    });
  }

  std::string_view name() const override { return "thin_gemm"; }

  std::vector<Knob> knobs() const override {
    const bool wgmma = may_use_wgmma();
    std::vector<int64_t> rows(kTileRows.begin(), kTileRows.end());
    std::erase_if(rows, [&](int64_t count) { return count > std::max<int64_t>(covering_rows(), 8); });
    return {{"tile_rows", rows},
            {"wgmma", wgmma ? std::vector<int64_t>{0, 1} : std::vector<int64_t>{0}},
            {"fragments", {1, 2, 4, 7}},
            {"warps_n", {1, 2, 4, 7, 8}},
            {"warps_k", {1, 2, 4, 8}},
            {"step_bytes", powers_of_two(64, 1024)},
            {"stages", {2, 3, 4, 6}},
            {"cluster", powers_of_two(1, std::min<int64_t>(4, cluster_knob(model()).values.back()))},
            {"split_k", {1, 2, 4, 8}}};
  }

  bool is_promising(const KnobValues& knobs) const override {
    const int64_t all = layer_->rows.high();
    const int64_t rows = knobs["tile_rows"];
    const bool wgmma = knobs["wgmma"] != 0;
    const bool divides_well =
        rows >= std::clamp<int64_t>(all / 4, 16, wgmma ? 128 : 32) && 4 * round_up(all, rows) <= 5 * all;
    if ((rows != covering_rows() && !divides_well) || (wgmma ? knobs["warps_n"] % 4 != 0 : rows > 64))
      return false;
    const Tiling tiling(knobs, row_bytes_);
    return tiling.threads() >= 128 && (tiling.cluster == 1 || tiling.splits == 1) &&
           tiling.ahead() <= tiling.part_steps && tiling.fragments * tiling.slices() <= 16 &&
           (wgmma || tiling.step_bytes > 64 || rows >= 32) &&
           (tiling.parts() == 1 || blocks(tiling).high() <= 4 * model().limits().units);
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const Tiling tiling(knobs, row_bytes_);
    if (tiling.wgmma && (tiling.warps_n % 4 != 0 || tiling.rows < 8 || tiling.slices() % 2 != 0 ||
                         tiling.stages < 3 || row_bytes_ % tiling.step_bytes != 0)) {
      return "wgmma needs whole warpgroups, eight rows, three stages and whole steps of two slices";
    }
    if (2 * step_k(tiling) < 128) return "a step is shorter than a line of activations";
    if (tiling.slices() == 0) return "a step has no slice for each warp";
    if ((tiling.parts() - 1) * tiling.part_steps >= tiling.steps) return "a part of K would be empty";
    if (tiling.threads() > 512) return "too many threads";
    if (is_held() && tiling.rows > 8) return "too many rows to compute";
    const ResourceUsage usage = usage_of(tiling);
    if (usage.registers > std::min<int64_t>(240, model().unit_registers() / usage.threads))
      return "too many registers";
    if (usage.shared_bytes > model().limits().max_shared_bytes) return "too little shared memory";
    return layer_->split_k.estimate(tiling.splits) + time_us(tiling, usage);
  }

  double build_seconds(const KnobValues& knobs) const override {
    const Tiling tiling(knobs, row_bytes_);
    return 0.12 + (4e-4 * step_instructions(tiling));
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Tiling tiling(knobs, row_bytes_);
    KernelWriter writer(layer_->problem, tiling.splits * (layer_->rows + tiling.rows) * layer_->columns);
    writer.define("RESIDENT_BLOCKS", blocks_to_fit(tiling));
    describe_activations(writer);
    describe_weights(writer);
    layer_->split_k.define_epilogue(writer, tiling.splits, vector_);
    add_result(writer, vector_);
    ConfigStruct& config = writer.config();
    config.add_int("k", layer_->k);
    config.add_index("columns", layer_->columns);
    for (const char* knob : {"tile_rows", "fragments", "warps_n", "warps_k", "step_bytes", "stages"})
      config.add_int(knob, knobs[knob]);
    config.add_bool("wgmma", tiling.wgmma);
    if (tiling.wgmma) define_wgmma(writer, tiling.rows, layer_->dtype);
    config.add_int("splits", tiling.splits);
    candidate.steps.push_back(
        std::move(writer).instantiate("thin/thin_gemm.cu", "ThinGemm", blocks(tiling), usage_of(tiling)));
    layer_->split_k.emit(tiling.splits, candidate);
  }

 private:
  const CostModel& model() const { return layer_->problem.model; }
  bool is_held() const { return x_ == nullptr; }
  int64_t covering_rows() const {
    return *std::ranges::lower_bound(kTileRows, std::min(layer_->rows.high(), kTileRows.back()));
  }
  bool may_use_wgmma() const {
    return model().cuda_capability() == 90 && layer_->packed && !is_held() && layer_->rows.high() > 8 &&
           layer_->packed->group % (8 * pairs_) == 0;
  }
  int64_t step_k(const Tiling& tiling) const { return tiling.step_bytes * pairs_ / 2; }

  Size blocks(const Tiling& tiling) const {
    return ceil_div(layer_->rows, tiling.rows) *
           (ceil_div(layer_->columns, tiling.columns()) * tiling.parts());
  }

  /// That a block meets.
  int64_t groups(const Tiling& tiling) const {
    if (steps_ == 0) return 0;
    const int64_t group = layer_->packed->group;
    const int64_t span = tiling.part_steps * step_k(tiling);
    return std::min(ceil_div(span, group) + (span % group != 0 ? 1 : 0), layer_->k / group);
  }

  /// That each thread loads for the table of groups.
  int64_t operands(const Tiling& tiling) const {
    return 2 * steps_ * ceil_div(groups(tiling) * tiling.columns() / 2, tiling.threads());
  }

  int64_t shared_bytes(const Tiling& tiling) const {
    const int64_t activation_tile = 2 * tiling.rows * step_k(tiling);
    const int64_t stage = (tiling.columns() * tiling.step_bytes) + (is_held() ? 0 : activation_tile);
    const int64_t sums = round_up(4 * activations_.sums() * tiling.rows * tiling.threads() / 32, 16);
    const int64_t held = is_held() ? (tiling.part_steps * activation_tile) + sums : 0;
    const int64_t table = 4 * groups(tiling) * ((tiling.columns() / 2 * steps_ * (in_floats_ ? 2 : 1)) + 1);
    return std::max((std::min(tiling.stages, tiling.part_steps) * stage) + held + table,
                    4 * tiling.warps_k * tiling.rows * (tiling.columns() + 4));
  }

  double stage_bytes(const Tiling& tiling) const {
    return real(tiling.step_bytes * (tiling.columns() + (is_held() ? 0 : tiling.rows * pairs_)));
  }

  /// Of a stage, for each thread.
  double copies(const Tiling& tiling) const {
    return stage_bytes(tiling) / real(kFullAlignment * tiling.threads());
  }

  double step_instructions(const Tiling& tiling) const {
    double of_pair = pairs_ == 1 ? 0 : (pairs_ == 2 && layer_->dtype == DType::bfloat16 ? 4 : 3.25);
    of_pair += in_floats_ ? 3 + (3 * real(steps_)) : real(steps_);
    if (tiling.wgmma) {
      const double of_fragment = 4 + (3 * real(pairs_)) + real(steps_) + (real(pairs_) * ((4 * of_pair) + 2));
      return 16 + (3 * copies(tiling)) +
             (real(tiling.slices()) * (4 + (real(tiling.fragments) * of_fragment)));
    }
    const double of_fragment =
        2 + real(steps_) + (real(pairs_) * ((4 * of_pair) + real(tiling.row_fragments())));
    return 16 + (3 * copies(tiling)) +
           (real(tiling.slices()) *
            (real(3 * tiling.row_fragments()) + (real(tiling.fragments) * of_fragment)));
  }

  ResourceUsage usage_of(const Tiling& tiling) const {
    const int64_t fragments =
        tiling.wgmma ? 8 * pairs_ * tiling.fragments : 4 * pairs_ * (tiling.row_fragments() + 1);
    const int64_t in_loop = (4 * tiling.fragments * tiling.row_fragments()) + fragments +
                            (2 * steps_ * tiling.fragments) + static_cast<int64_t>(2 * copies(tiling));
    const double block_bytes =
        (real(tiling.part_steps) * stage_bytes(tiling)) +
        (is_held() ? real(tiling.rows * tiling.part_steps * step_k(tiling)) * activation_bytes_ : 0);
    return {.blocks = blocks(tiling).high(),
            .cluster = tiling.cluster,
            .threads = tiling.threads(),
            .registers = 36 + std::max({operands(tiling), in_loop, is_held() ? 28 : int64_t{0}}),
            .shared_bytes = shared_bytes(tiling),
            .cache_bytes = real(blocks(tiling).high()) * block_bytes,
            .memory_bytes = layer_->bytes + layer_->split_k.partial_bytes(tiling.splits)};
  }

  /// Of one step of each of so many blocks on a unit.
  double step_cycles(const Tiling& tiling, double blocks) const {
    const double instructions = step_instructions(tiling);
    const double products = real(step_k(tiling) * tiling.columns() * 8 * tiling.row_fragments());
    if (tiling.wgmma) {
      const auto reads =
          real(tiling.columns()) * (real(2 * tiling.step_bytes) + (real(step_k(tiling) * tiling.rows) / 32));
      const double pipes = overlapped(
          {rates::kThinIssueSlowdown * instructions * real(tiling.threads()) / 128,
           rates::kTensorSlowdown * products / rates::kWgmmaRate, (stage_bytes(tiling) + reads) / 128});
      return overlapped({blocks * pipes, rates::kThinStepCycles + lone_warp_cycles(instructions)});
    }
    // Lanes that share a row of activations share its load.
    const int64_t reads = (tiling.step_bytes * tiling.columns()) +
                          (2 * step_k(tiling) * std::max<int64_t>(tiling.rows, 2) * tiling.warps_n);
    // Arithmetic on pairs and mma.sync take turns.
    const double pipes =
        overlapped({(rates::kThinIssueSlowdown * instructions * real(tiling.threads()) / 128) +
                        (rates::kThinTensorShare * products / model().mma_rate()),
                    (stage_bytes(tiling) + real(reads)) / 128});
    return overlapped({blocks * pipes, rates::kThinStepCycles + lone_warp_cycles(instructions)});
  }

  /// Of what so many blocks on a unit do before and after their main loops.
  double outer_cycles(const Tiling& tiling, double blocks) const {
    const double results = real(tiling.rows * tiling.columns());
    const double computing = real(layer_->k) * summing_instructions_ +
                             real(tiling.part_steps * step_k(tiling)) * last_instructions_;
    const double prologue = is_held() ? computing * real(tiling.rows) / real(ActivationCode::kVector) : 0;
    const double epilogue = results * epilogue_instructions_ / real(vector_ * tiling.cluster);
    return (rates::kThinSumCycles * results * real(tiling.warps_k + 1) * blocks) +
           std::max(lone_warp_cycles((prologue + epilogue) / real(tiling.threads())),
                    blocks * (prologue + epilogue) / 128) +
           (tiling.cluster > 1 ? rates::kClusterCycles + (4 * results / rates::kClusterBytesPerCycle) : 0);
  }

  double time_us(const Tiling& tiling, const ResourceUsage& usage) const {
    const int64_t units = model().limits().units;
    const int64_t unit_blocks = ceil_div(usage.blocks, tiling.cluster > 2 ? units * 10 / 11 : units);
    const int64_t resident = std::min(unit_blocks, model().resident_blocks(usage));
    const double turns = real(unit_blocks) / real(resident);
    const double waves = turns > 4 ? turns : std::ceil(turns);
    const double steps = real(tiling.part_steps);
    const double step = step_cycles(tiling, real(resident));
    // A warp cannot start more copies than the unit has room for, so it multiplies nothing until the first
    // stages have nearly all arrived. More of them hide more latency, but start later.
    const double ahead = std::min(real(tiling.ahead()), steps);
    const double filling = real(resident) * ahead * stage_bytes(tiling) / rates::kThinFillBytesPerCycle;
    const double busy = overlapped({turns * (filling + (steps * step)),
                                    waves * steps * rates::kThinLatencyCycles / real(tiling.ahead())});
    const double cycles_per_us = model().cycles_per_us();
    return rates::kGpuLaunchUs + (waves * outer_cycles(tiling, real(resident)) / cycles_per_us) +
           overlapped({busy / cycles_per_us, model().transfer_us(usage) + (step / 2 / cycles_per_us)});
  }

  /// Left to itself, the assembler takes so many registers that fewer blocks fit. The batch has no part in
  /// this.
  int64_t blocks_to_fit(const Tiling& tiling) const {
    ResourceUsage usage = usage_of(tiling);
    usage.registers += 8;
    const int64_t of_one_batch = ceil_div(layer_->columns, tiling.columns()) * tiling.parts();
    return std::min(model().resident_blocks(usage), ceil_div(of_one_batch, model().limits().units));
  }

  void describe_activations(KernelWriter& writer) const {
    ConfigStruct& x = writer.config().nested("X");
    x.add_type("Element", layer_->dtype == DType::float16 ? "Float16" : "BFloat16");
    x.add_size("extent", writer.code(layer_->rows));
    x.add_bool("is_held", is_held());
    x.add_int("sums", activations_.sums());
    x.add_function({"const void*", "start", "Args args, index_t row",
                    is_held() ? "nullptr" : layer_->start_code(writer, *x_, layer_->product.rows, "row")});
    if (!is_held()) return;
    activations_.define(writer);
    x.add_function({"void", "compute",
                    "Args args, int pass, index_t row, index_t k, const float* sums, float* values",
                    "::activations(args, pass, row, k, sums, values)"});
  }

  void describe_weights(KernelWriter& writer) const {
    ConfigStruct& w = writer.config().nested("W");
    w.add_function({"const void*", "start", "Args args, index_t column",
                    layer_->start_code(writer, weights_, layer_->product.columns, "column")});
    w.add_int("bits", 16 / pairs_);
    w.add_int("group", layer_->packed ? layer_->packed->group : layer_->k);
    w.add_int("steps", steps_);
    w.add_bool("in_floats", in_floats_);
    if (!layer_->packed) return;
    const PackedWeights& packed = *layer_->packed;
    w.add_bool("high_first", packed.fields.high_first);
    w.add_bool("is_signed", packed.fields.is_signed);
    w.add_int("zero", packed.fields.zero);
    w.add_int("products", step_bits(packed, &PackedWeights::Step::multiplies));
    w.add_int("roundings", step_bits(packed, &PackedWeights::Step::rounds));
    layer_->define_operands(writer);
    w.add_function({"void", "operands", "Args args, index_t column, index_t k, float* values",
                    "::operands(args, column, k, values)"});
  }

  std::shared_ptr<const Layer> layer_;
  const Access& weights_;
  const Access* x_;  ///< Null if blocks must compute the activations.
  ActivationCode activations_;
  int64_t pairs_;  ///< In a word of weights.
  int64_t row_bytes_;
  int64_t vector_;
  double summing_instructions_;
  double last_instructions_;
  double activation_bytes_;
  double epilogue_instructions_;
  int64_t steps_ = 0;
  bool in_floats_ = false;
};

/// Null unless the kernel can read them as they lie, and unpack them to the activations' dtype.
const Access* readable_weights(const Layer& layer) {
  if (!layer.packed) {
    const Region& region = layer.problem.region;
    const Access* read = read_along_k(region, layer.product.w);
    const bool suits = read != nullptr && read->memory.dtype == layer.dtype &&
                       read->address.step(region.reduced.back()).is(1);
    return suits && 2 * layer.k % kSliceBytes == 0 ? read : nullptr;
  }
  const auto& [bytes, fields, steps, group] = *layer.packed;
  const bool suits = layer.k * fields.bits % (8 * kSliceBytes) == 0 && group * fields.bits % 32 == 0 &&
                     (steps.empty() || steps.back().rounds);
  return suits ? &bytes : nullptr;
}

}  // namespace

void offer_thin_gemm(const std::shared_ptr<const Layer>& layer, Families& families) {
  // The kernel counts along K in 32 bits.
  constexpr int64_t kLongestK = int64_t{1} << 24;
  if (layer->problem.model.cuda_capability() < 80 || size_of(layer->dtype) != 2 || layer->k > kLongestK)
    return;
  const Access* weights = readable_weights(*layer);
  if (weights != nullptr && layer->starts_are_aligned(*weights, layer->product.columns, kFullAlignment))
    families.push_back(std::make_unique<ThinGemm>(layer, *weights));
}

}  // namespace kernmill::compiler
