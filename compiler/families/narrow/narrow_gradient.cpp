// The host's side of kernels/narrow/narrow_gradient.cu.

#include <algorithm>

#include "compiler/families/cuda_template.hpp"
#include "compiler/families/fitted_rates.hpp"
#include "compiler/families/narrow/halo.hpp"
#include "compiler/families/split_k.hpp"

namespace kernmill::compiler {
namespace {

class NarrowGradient final : public Family {
 public:
  explicit NarrowGradient(const NarrowShape& shape)
      : problem_(shape.problem), shape_(shape), split_k_(problem_) {}

  std::string_view name() const override { return "narrow_gradient"; }

  std::vector<Knob> knobs() const override {
    std::vector<Knob> knobs = shape_.knobs();
    knobs.push_back(splits_knob());
    return knobs;
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const Halo halo(shape_, knobs);
    if (const auto reason = halo.objection()) return *reason;
    const int64_t splits = knobs["splits"];
    const auto patches = static_cast<double>(ceil_div(halo.most_patches(), splits));
    const auto partial_bytes = static_cast<double>(4 * splits * shape_.filter_elements());
    return split_k_.estimate(splits) + halo.estimate((adding_patch(halo) * patches) + storing(halo),
                                                     rates::kNarrowGradientIssueSlowdown,
                                                     {.blocks = splits * halo.out().count(),
                                                      .registers = 48 + accumulators(halo),
                                                      .shared_bytes = shared_bytes(halo),
                                                      .memory_bytes = shape_.tensor_bytes + partial_bytes});
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const Halo halo(shape_, knobs);
    const int64_t splits = knobs["splits"];
    KernelWriter writer(problem_, std::max(shape_.reach(), splits * shape_.filter_elements()));
    ConfigStruct& config = writer.config();
    add_operand(writer, config.nested("In"), shape_.in.memory);
    add_operand(writer, config.nested("Out"), shape_.second_operand());
    const int64_t vector = filter_length(halo) % 4 == 0 ? 4 : 1;
    split_k_.define_epilogue(writer, splits, vector);
    add_result(writer, vector);
    config.add_size("patches", writer.code(halo.patches()));
    config.add_size("splits", writer.code(splits_size(splits)));
    config.add_int("filter_pitch", filter_pitch(halo));
    halo.configure(config);
    candidate.steps.push_back(std::move(writer).instantiate(
        "narrow/narrow_gradient.cu", "NarrowGradient", splits * halo.out().count(),
        {.threads = halo.threads(), .shared_bytes = shared_bytes(halo)}));
    split_k_.emit(splits, candidate);
  }

 private:
  int64_t step_pixels() const { return 2 * shape_.chunk; }
  int64_t steps(const Halo& halo) const { return ceil_div(halo.patch_pixels(), step_pixels()); }
  int64_t fragments(const Halo& halo) const { return ceil_div(shape_.taps() * halo.in().padded_part(), 16); }
  int64_t accumulators(const Halo& halo) const { return 4 * fragments(halo) * halo.octets(); }

  int64_t filter_length(const Halo& halo) const { return shape_.taps() * halo.in().part; }
  /// In floats. An odd number of vectors keeps the filters of a fragment in different banks.
  int64_t filter_pitch(const Halo& halo) const { return 4 * (ceil_div(filter_length(halo), 4) | 1); }
  /// The filters take the place of the pixels.
  int64_t shared_bytes(const Halo& halo) const {
    return std::max(halo.bytes() + (steps(halo) * step_pixels() * halo.out().pixel_bytes()),
                    4 * halo.out().parts * halo.out().part * filter_pitch(halo));
  }

  BlockWork adding_patch(const Halo& halo) const {
    // Floats are loaded one at a time.
    const int64_t step_instructions =
        shape_.in.memory.element_bytes() == 2 ? 16 + fragments(halo) : 24 + (6 * fragments(halo));
    return halo.copying_halo() + halo.copying_patch() + halo.multiplying(steps(halo) * step_pixels()) +
           BlockWork{.instructions = static_cast<double>(30 + (steps(halo) * step_instructions)),
                     .round_trips = 1};
  }

  BlockWork storing(const Halo& halo) const {
    const auto words = static_cast<double>(accumulators(halo) * halo.out().parts);
    return {.instructions = static_cast<double>(30 + (4 * accumulators(halo))),
            .round_trips = 1,
            .l1_cycles = 4 * words,
            .cache_bytes = 128 * words};
  }

  const Problem& problem_;
  NarrowShape shape_;
  SplitK split_k_;
};

}  // namespace

void offer_narrow_gradients(const Problem& problem, Families& families) {
  if (const auto shape = NarrowShape::of(problem); shape && shape->is_filter_gradient())
    families.push_back(std::make_unique<NarrowGradient>(*shape));
}

}  // namespace kernmill::compiler
