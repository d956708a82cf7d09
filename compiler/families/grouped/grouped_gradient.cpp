// The host's side of kernels/grouped/grouped_gradient.cu.

#include <algorithm>

#include "compiler/families/grouped/halo.hpp"
#include "compiler/families/reduction.hpp"

namespace kernmill {
namespace {

class GroupedGradient final : public Family {
 public:
  GroupedGradient(const Problem& problem, const Convolution& convolution, const NarrowGroup& group)
      : problem_(problem),
        group_(group),
        shape_(problem, "x", "dy", convolution.layout, convolution.window),
        split_sums_(problem) {}

  std::string_view name() const override { return "grouped_gradient"; }

  std::vector<Knob> knobs() const override {
    std::vector<Knob> knobs = Halo::knobs(shape_, group_);
    knobs.push_back(splits_knob());
    return knobs;
  }

  Estimate estimate(const Setting& setting) const override {
    const Halo halo(shape_, group_, setting);
    if (shared_bytes(halo) > problem_.machine.limits().max_shared_bytes) return "too little shared memory";

    const int64_t splits = setting["splits"];
    const auto patches = static_cast<double>(ceil_div(halo.patches().value(), splits));
    const auto partial_bytes = static_cast<double>(4 * splits * split_sums_.elements().value());
    return split_sums_.estimate(splits) +
           halo.time_us(problem_.machine, (adding_patch(halo) * patches) + storing(halo),
                        {.blocks = splits * halo.slabs(),
                         .registers = 48 + sums(),
                         .shared_bytes = shared_bytes(halo),
                         .memory_bytes = effort_of(problem_.workload).bytes + partial_bytes});
  }

  void emit(const Setting& setting, Candidate& candidate) const override {
    const Halo halo(shape_, group_, setting);
    const int64_t splits = setting["splits"];
    KernelWriter writer(problem_, std::max(shape_.reach(), splits * split_sums_.elements().value()));
    const Memory out = splits == 1 ? Memory{"dw"} : SplitSums::memory();
    writer.define("IN", writer.read({"x"}));
    writer.define("GRADIENT", writer.read({"dy"}));
    writer.define("OUT", writer.write(out));
    writer.define("STORE", out.store());
    writer.define("PATCHES", halo.patches());
    writer.define("SPLITS", splits_size(splits));
    writer.define("FILTER_PITCH", filter_pitch());
    halo.define(writer);
    candidate.steps.push_back(std::move(writer).finish("grouped/grouped_gradient.cu", splits * halo.slabs(),
                                                       32 * halo.warps(), shared_bytes(halo)));
    split_sums_.emit(splits, candidate);
  }

 private:
  int64_t step_pixels() const { return 2 * group_.chunk; }
  int64_t steps(const Halo& halo) const { return ceil_div(halo.patch_pixels(), step_pixels()); }
  int64_t fragments() const { return ceil_div(group_.taps * group_.padded(), 16); }
  int64_t sums() const { return 4 * fragments() * group_.octets(); }

  /// In floats. An odd number of vectors keeps the filters of a fragment in different banks.
  int64_t filter_pitch() const { return 4 * ((group_.filter() / 4) | 1); }
  /// The sums take the place of the pixels.
  int64_t shared_bytes(const Halo& halo) const {
    return std::max(halo.bytes() + (steps(halo) * step_pixels() * halo.pixel_bytes()),
                    4 * halo.warps() * group_.channels * filter_pitch());
  }

  BlockWork adding_patch(const Halo& halo) const {
    // Floats are loaded one at a time.
    const int64_t step_instructions = group_.chunk == 8 ? 16 + fragments() : 24 + (6 * fragments());
    return halo.copying_halo() + halo.copying_patch() + halo.multiplying(steps(halo) * step_pixels()) +
           BlockWork{.instructions = static_cast<double>(30 + (steps(halo) * step_instructions)),
                     .round_trips = 1};
  }

  BlockWork storing(const Halo& halo) const {
    const auto words = static_cast<double>(sums() * halo.warps());
    return {.instructions = static_cast<double>(30 + (4 * sums())),
            .round_trips = 1,
            .l1_cycles = 4 * words,
            .cache_bytes = 128 * words};
  }

  const Problem& problem_;
  NarrowGroup group_;
  WindowShape shape_;
  SplitSums split_sums_;
};

}  // namespace

void offer_grouped_gradients(const Problem& problem, Families& families) {
  const auto* convolution = std::get_if<Convolution>(&problem.workload.op());
  if (convolution == nullptr || problem.output().name != "dw") return;
  if (const auto group = NarrowGroup::of(problem, *convolution))
    families.push_back(std::make_unique<GroupedGradient>(problem, *convolution, *group));
}

}  // namespace kernmill
