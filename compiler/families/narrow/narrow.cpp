// The host's side of kernels/narrow/narrow.cu.

#include <algorithm>

#include "compiler/families/cuda_template.hpp"
#include "compiler/families/epilogue.hpp"
#include "compiler/families/fitted_rates.hpp"
#include "compiler/families/narrow/halo.hpp"
#include "compiler/families/transposed_sum.hpp"

namespace kernmill::compiler {
namespace {

constexpr int64_t kStepPixels = 32;

class Narrow final : public Family {
 public:
  explicit Narrow(const NarrowShape& shape)
      : problem_(shape.problem),
        shape_(shape),
        epilogue_(problem_.region),
        single_instructions_(epilogue_.instructions(1)),
        chunk_instructions_(epilogue_.instructions(shape.chunk)) {}

  std::string_view name() const override { return "narrow"; }

  std::vector<Knob> knobs() const override {
    std::vector<Knob> knobs = shape_.knobs();
    knobs.push_back({.name = "patches", .values = {1, 2, 3, 4, 6, 8, 12, 16}, .is_argument = true});
    return knobs;
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const Halo halo(shape_, knobs);
    if (const auto reason = halo.objection()) return *reason;
    const int64_t steps = ceil_div(halo.patch_pixels(), kStepPixels);
    const int64_t patches = knobs["patches"];
    const ResourceUsage usage = usage_of(halo, patches);
    if (usage.registers > kMostRegisters) return "too many registers";
    const BlockWork patch = halo.copying_halo() + halo.multiplying(steps * kStepPixels) +
                            (finishing_step(halo) * static_cast<double>(steps)) +
                            BlockWork{.cache_bytes = halo.copying_patch().cache_bytes};
    return halo.estimate(loading_weights(halo) + (patch * static_cast<double>(patches)),
                         rates::kNarrowIssueSlowdown, usage);
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Halo halo(shape_, knobs);
    KernelWriter writer(problem_, std::max(shape_.reach(), shape_.filter_elements()));
    ConfigStruct& config = writer.config();
    add_operand(writer, config.nested("In"), shape_.in.memory);
    add_operand(writer, config.nested("Filter"), shape_.second_operand());
    if (shape_.transposed) TransposedSum::note_zeros_between_pixels(writer);
    epilogue_.define(writer, out_vector(halo));
    add_result(writer, out_vector(halo));
    config.add_index("groups", shape_.groups);
    config.add_int("result_pitch", result_pitch(halo));
    const int64_t patches = knobs["patches"];
    config.add_bool("several_patches", patches > 1);
    const ResourceUsage usage = usage_of(halo, patches);
    if (patches > 1) config.add_size("patches", writer.code(halo.patches()));
    // Left to itself, ptxas keeps the halo's addresses from patch to patch, and spills to stay at 128
    // registers.
    if (patches > 1 || usage.registers > 128)
      writer.define("RESIDENT_BLOCKS", problem_.model.resident_blocks(usage));
    halo.configure(config);
    const Size blocks = ceil_div(halo.patches(), patches) * halo.out().count();
    candidate.steps.push_back(std::move(writer).instantiate("narrow/narrow.cu", "Narrow", blocks, usage));
  }

 private:
  static int64_t out_vector(const Halo& halo) { return halo.out().has_vectors() ? halo.out().chunk : 1; }

  /// In floats. An odd number of octets keeps the rows of a fragment in different banks.
  static int64_t result_pitch(const Halo& halo) {
    return 8 * (ceil_div(halo.out().parts * halo.out().padded_part(), 8) | 1);
  }
  static int64_t shared_bytes(const Halo& halo) {
    return halo.bytes() + (2 * kStepPixels * result_pitch(halo) * 4);
  }

  ResourceUsage usage_of(const Halo& halo, int64_t patches) const {
    // From the second patch on, the weights are held while pixels pass through registers.
    const int64_t others = patches == 1 ? 32 : halo.in().is_copied() ? 40 : 64;
    return {.blocks = ceil_div(halo.most_patches(), patches) * halo.out().count(),
            .threads = halo.threads(),
            .registers = others + ((halo.pieces() + 8) * halo.octets()),
            .shared_bytes = shared_bytes(halo),
            .memory_bytes = shape_.tensor_bytes};
  }

  BlockWork loading_weights(const Halo& halo) const {
    // Each word of a warp's comes from eight cache lines, which the unit's other blocks have put in L1.
    const int64_t words = halo.pieces() * halo.octets();
    const int64_t loads = shape_.channels_last ? words : words * halo.in().chunk / 4;
    return {.instructions = static_cast<double>(40 + words + loads),
            .round_trips = 2,
            .l1_cycles = static_cast<double>(8 * halo.out().parts * loads)};
  }

  BlockWork finishing_step(const Halo& halo) const {
    const Slab& out = halo.out();
    const int64_t stores = ceil_div(out.part, out_vector(halo));
    return {.instructions = static_cast<double>(20 + (8 * halo.octets()) + (16 * out.part_chunks())) +
                            (static_cast<double>(stores) *
                             (4 + (out.has_vectors() ? chunk_instructions_ : single_instructions_))),
            .round_trips = rates::kNarrowStepLatencyShare,
            .l1_cycles = static_cast<double>(out.parts * ((3 * out.padded_part()) + (4 * stores)))};
  }

  const Problem& problem_;
  NarrowShape shape_;
  Epilogue epilogue_;
  double single_instructions_;  ///< Of the epilogue, for one result and for a chunk of them.
  double chunk_instructions_;
};

}  // namespace

void offer_narrow(const Problem& problem, Families& families) {
  if (const auto shape = NarrowShape::of(problem); shape && !shape->is_filter_gradient())
    families.push_back(std::make_unique<Narrow>(*shape));
}

}  // namespace kernmill::compiler
