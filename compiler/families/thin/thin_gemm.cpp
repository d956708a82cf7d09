// The host's side of kernels/thin/thin_gemm.cu.

#include <algorithm>
#include <bit>

#include "compiler/families/cuda_template.hpp"
#include "compiler/families/fitted_rates.hpp"
#include "compiler/families/thin/activation_code.hpp"

namespace kernmill::compiler {
namespace {

constexpr int64_t kSliceBytes = 32;
constexpr int64_t kMostTileRows = 64;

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
        steps(ceil_div(row_bytes, step_bytes)),
        part_steps(ceil_div(steps, parts())) {}

  int64_t parts() const { return cluster * splits; }
  int64_t columns() const { return 16 * fragments * warps_n; }
  int64_t row_fragments() const { return ceil_div(rows, 8); }
  int64_t threads() const { return 32 * warps_n * warps_k; }
  int64_t slices() const { return step_bytes / kSliceBytes / warps_k; }

  int64_t rows, fragments, warps_n, warps_k, step_bytes, stages, cluster, splits, steps, part_steps;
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
    const bool has_clusters = cluster_knob(model()).values.size() > 1;
    return {{"tile_rows", powers_of_two(1, kMostTileRows)},
            {"fragments", {1, 2, 4, 7}},
            {"warps_n", {1, 2, 4, 7}},
            {"warps_k", {1, 2, 4, 8}},
            {"step_bytes", {128, 256, 512, 1024}},
            {"stages", {2, 3, 4, 6}},
            cluster_knob(model()),
            {"split_k", powers_of_two(1, has_clusters ? 1 : 16)}};
  }

  bool is_promising(const KnobValues& knobs) const override {
    const auto covering = std::min<int64_t>(std::bit_ceil<uint64_t>(layer_->rows.high()), kMostTileRows);
    const int64_t rows = knobs["tile_rows"];
    if (rows != covering && (rows < 16 || 2 * rows != covering)) return false;
    const Tiling tiling(knobs, row_bytes_);
    const int64_t units = model().limits().units;
    return tiling.threads() >= 128 && tiling.stages <= tiling.part_steps + 1 &&
           tiling.fragments * tiling.slices() <= 16 &&
           (tiling.parts() == 1 || blocks(tiling).high() <= 4 * units);
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const Tiling tiling(knobs, row_bytes_);
    if (tiling.slices() == 0) return "a step has no slice for each warp";
    if ((tiling.parts() - 1) * tiling.part_steps >= tiling.steps) return "a part of K would be empty";
    if (tiling.threads() > 512) return "too many threads";
    if (is_held() && tiling.rows > 8) return "too many rows to compute";
    const ResourceUsage usage = usage_of(tiling);
    if (usage.registers > std::min<int64_t>(240, model().unit_registers() / usage.threads))
      return "too many registers";
    if (usage.shared_bytes > model().limits().max_shared_bytes) return "too little shared memory";
    return layer_->split_k.estimate(tiling.splits) + model().time_us(usage);
  }

  double build_seconds(const KnobValues& knobs) const override {
    const Tiling tiling(knobs, row_bytes_);
    return 0.12 + (4e-4 * step_instructions(tiling));
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Tiling tiling(knobs, row_bytes_);
    KernelWriter writer(layer_->problem, tiling.splits * (layer_->rows + tiling.rows) * layer_->columns);
    describe_activations(writer);
    describe_weights(writer);
    layer_->split_k.define_epilogue(writer, tiling.splits, vector_);
    add_result(writer, vector_);
    ConfigStruct& config = writer.config();
    config.add_int("k", layer_->k);
    config.add_index("columns", layer_->columns);
    for (const char* knob : {"tile_rows", "fragments", "warps_n", "warps_k", "step_bytes", "stages"})
      config.add_int(knob, knobs[knob]);
    config.add_int("splits", tiling.splits);
    candidate.steps.push_back(
        std::move(writer).instantiate("thin/thin_gemm.cu", "ThinGemm", blocks(tiling), usage_of(tiling)));
    layer_->split_k.emit(tiling.splits, candidate);
  }

 private:
  const CostModel& model() const { return layer_->problem.model; }
  bool is_held() const { return x_ == nullptr; }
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

  /// Of a stage, for each thread.
  double copies(const Tiling& tiling) const {
    return real(tiling.step_bytes * (tiling.columns() + (is_held() ? 0 : tiling.rows * pairs_))) /
           real(kFullAlignment * tiling.threads());
  }

  double step_instructions(const Tiling& tiling) const {
    double of_pair = pairs_ == 1 ? 0 : (pairs_ == 2 && layer_->dtype == DType::bfloat16 ? 4 : 3.25);
    of_pair += in_floats_ ? 3 + (3 * real(steps_)) : real(steps_);
    const double of_product = (4 * rates::kUnpackingSlowdown * of_pair) + real(tiling.row_fragments());
    const double of_fragment = 2 + real(steps_) + (real(pairs_) * of_product);
    return 16 + (3 * copies(tiling)) +
           (real(tiling.slices()) *
            (real(3 * tiling.row_fragments()) + (real(tiling.fragments) * of_fragment)));
  }

  ResourceUsage usage_of(const Tiling& tiling) const {
    const int64_t threads = tiling.threads();
    const double steps = real(tiling.part_steps);
    const double block_k = steps * real(step_k(tiling));
    const double products = block_k * real(tiling.columns() * 8 * tiling.row_fragments());
    const double results = real(tiling.rows * tiling.columns());
    const double computed = real(tiling.rows) / real(ActivationCode::kVector * threads);
    const double prologue =
        is_held() ? computed * ((real(layer_->k) * summing_instructions_) + (block_k * last_instructions_))
                  : 0;
    const double weight_bytes = steps * real(tiling.step_bytes * tiling.columns());
    const double activation_bytes = block_k * real(tiling.rows) * activation_bytes_;
    // Lanes that share a row of activations share its load.
    const double shared_reads =
        weight_bytes + (2 * block_k * real(std::max<int64_t>(tiling.rows, 2) * tiling.warps_n));

    ResourceUsage usage{
        .blocks = blocks(tiling).high(),
        .cluster = tiling.cluster,
        .threads = threads,
        .registers =
            36 + std::max(operands(tiling), (4 * tiling.fragments * tiling.row_fragments()) +
                                                (2 * pairs_ * tiling.row_fragments()) + (4 * pairs_) +
                                                static_cast<int64_t>(2 * copies(tiling))),
        .shared_bytes = shared_bytes(tiling),
        .instructions =
            120 + (6 * real(operands(tiling))) + prologue + (steps * step_instructions(tiling)) +
            (results * (real(2 * tiling.warps_k) + epilogue_instructions_ / real(vector_)) / real(threads)),
        .l1_cycles =
            (weight_bytes + activation_bytes + shared_reads + (8 * results * real(tiling.warps_k))) / 128,
        .tensor_cycles = products / model().mma_rate(),
        .cache_bytes = real(blocks(tiling).high()) * (weight_bytes + activation_bytes),
        .memory_bytes = layer_->bytes + layer_->split_k.partial_bytes(tiling.splits)};
    // Even weights that would fit in the cache are rarely there: a model has many layers.
    const double latency = rates::kMemoryLatencyCycles;
    const double step_cycles = rates::kThinStepCycles + lone_warp_cycles(step_instructions(tiling));
    const double pipes =
        std::max({usage.l1_cycles, usage.tensor_cycles, usage.instructions * real(threads) / 128});
    usage.lone_cycles =
        latency + lone_warp_cycles(usage.instructions - (steps * step_instructions(tiling))) +
        overlapped({pipes, steps * step_cycles, (steps - 1) * latency / real(tiling.stages - 1)}) +
        (tiling.cluster > 1 ? rates::kClusterCycles + (4 * results / rates::kClusterBytesPerCycle) : 0);
    return usage;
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
