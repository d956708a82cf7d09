// The host's side of kernels/grouped/grouped.cu.

#include <algorithm>

#include "compiler/families/grouped/halo.hpp"
#include "compiler/families/pointwise.hpp"

namespace kernmill {
namespace {

constexpr int64_t kStepPixels = 32;

class Grouped final : public Family {
 public:
  Grouped(const Problem& problem, const Convolution& convolution, const NarrowGroup& group)
      : problem_(problem),
        input_(convolution.kind == Convolution::Kind::gradient ? "dy" : "x"),
        group_(group),
        shape_(problem, input_, problem.output().name, convolution.layout, convolution.window,
               convolution.kind != Convolution::Kind::forward),
        epilogue_(epilogue_of(problem)) {}

  std::string_view name() const override { return "grouped"; }
  std::vector<Knob> knobs() const override { return Halo::knobs(shape_, group_); }

  Estimate estimate(const Setting& setting) const override {
    const Halo halo(shape_, group_, setting);
    if (shared_bytes(halo) > problem_.machine.limits().max_shared_bytes) return "too little shared memory";

    const int64_t steps = ceil_div(halo.patch_pixels(), kStepPixels);
    const BlockWork work = halo.copying_halo() + loading_weights(halo) +
                           halo.multiplying(steps * kStepPixels) +
                           (finishing_step(halo) * static_cast<double>(steps)) +
                           BlockWork{.cache_bytes = halo.copying_patch().cache_bytes};
    return halo.time_us(problem_.machine, work,
                        {.blocks = blocks(halo),
                         .registers = 32 + weight_words() + (8 * group_.octets()),
                         .shared_bytes = shared_bytes(halo),
                         .memory_bytes = effort_of(problem_.workload).bytes});
  }

  void emit(const Setting& setting, Candidate& candidate) const override {
    const Halo halo(shape_, group_, setting);
    KernelWriter writer(problem_, std::max(shape_.reach(), shape_.in.c.extent.value() * group_.filter()));
    writer.define("IN", writer.read({input_}));
    writer.define("FILTER", writer.read({"w"}));
    define_pointwise(writer, "epilogue", epilogue_, out_vector());
    writer.define("OUT", writer.write({problem_.output().name}));
    writer.define("RESULT_PITCH", result_pitch(halo));
    halo.define(writer);
    candidate.steps.push_back(
        std::move(writer).finish("grouped/grouped.cu", blocks(halo), 32 * halo.warps(), shared_bytes(halo)));
  }

 private:
  static int64_t blocks(const Halo& halo) { return halo.patches().value() * halo.slabs(); }
  int64_t weight_words() const { return group_.pieces() * group_.octets(); }
  int64_t out_vector() const { return shape_.inner > 1 ? group_.chunk : 1; }

  /// In floats. An odd number of octets keeps the rows of a fragment in different banks.
  int64_t result_pitch(const Halo& halo) const {
    return 8 * (ceil_div(halo.warps() * group_.padded(), 8) | 1);
  }
  int64_t shared_bytes(const Halo& halo) const {
    return halo.bytes() + (2 * kStepPixels * result_pitch(halo) * 4);
  }

  BlockWork loading_weights(const Halo& halo) const {
    // Each word of a warp's comes from eight cache lines.
    const auto words = static_cast<double>(weight_words());
    const auto warps = static_cast<double>(halo.warps());
    const double loads = shape_.inner > 1 ? words : words * static_cast<double>(group_.chunk) / 4;
    return {.instructions = 40 + words + loads,
            .round_trips = 2,
            .l1_cycles = 8 * warps * loads,
            .cache_bytes = 128 * warps * words};
  }

  BlockWork finishing_step(const Halo& halo) const {
    const auto stores = static_cast<double>(ceil_div(group_.channels, out_vector()));
    return {.instructions = 36 + static_cast<double>(8 * group_.octets()) +
                            (stores * (4 + epilogue_.instructions(out_vector()))),
            .l1_cycles = static_cast<double>(halo.warps()) *
                         (static_cast<double>(3 * group_.padded()) + (4 * stores))};
  }

  const Problem& problem_;
  std::string input_;
  NarrowGroup group_;
  WindowShape shape_;
  Pointwise epilogue_;
};

}  // namespace

void offer_grouped(const Problem& problem, Families& families) {
  const auto* convolution = std::get_if<Convolution>(&problem.workload.op());
  if (convolution == nullptr || problem.output().name == "dw") return;
  if (const auto group = NarrowGroup::of(problem, *convolution))
    families.push_back(std::make_unique<Grouped>(problem, *convolution, *group));
}

}  // namespace kernmill
