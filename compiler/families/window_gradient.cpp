// The host's side of kernels/window_gradient.cl.

#include <algorithm>

#include "compiler/families/float_operand.hpp"
#include "compiler/families/split_k.hpp"
#include "compiler/families/team.hpp"
#include "compiler/families/window_shape.hpp"

namespace kernmill::compiler {
namespace {

/// A thread holds a sum for each tap.
constexpr int64_t kMostTaps = 128;
/// A thread adds its terms in one chain, which is accurate only while it is short.
constexpr int64_t kLongestChain = 4096;

class WindowGradient final : public Family {
 public:
  WindowGradient(const Problem& problem, const WindowShape& shape, int64_t group)
      : problem_(problem),
        group_(group),
        shape_(shape),
        split_k_(problem),
        results_(problem.region.rows().high()),
        tensor_bytes_(problem.region.bytes()) {}

  std::string_view name() const override { return "window_gradient"; }

  std::vector<Knob> knobs() const override {
    const std::vector<int64_t> threads = block_sizes(problem_.model, 128, 256);
    return {{"threads", threads},
            {"lanes", powers_of_two(1, threads.back())},
            vector_knob(group_, widest_dividing(shape_.inner, 4)),
            patch_h_knob(),
            patch_w_knob(),
            {"splits", {1, 2, 4, 7, 11, 22, 44, 88, 132, 264, 528}, true}};
  }

  Estimate estimate(const KnobValues& knobs) const override {
    if (knobs["lanes"] > knobs["threads"]) return "a team is larger than the block";
    const Pair patch = patch_of(knobs);
    const Team team = team_of(knobs, shape_.most_patches(patch));
    const int64_t vector = knobs["vector"];
    const int64_t pixels = patch[0] * patch[1];
    const int64_t sums = vector * shape_.taps();
    const int64_t loads = shape_.footprint(patch) + pixels;
    const int64_t registers = 32 + sums + (vector * loads * 2 / 3);
    if (registers > 232 || pixels * sums > most_products(problem_.model))
      return "the patch is too large for a thread";
    if (team.steps.value() * pixels > kLongestChain) return "a thread's sum is too long to be accurate";
    const int64_t shared_bytes = team.shared_bytes(vector * shape_.window[1].kernel);
    if (shared_bytes > problem_.model.static_shared_bytes()) return "too little shared memory";

    const auto steps = static_cast<double>(team.steps.value());
    const auto step_instructions = static_cast<double>(40 + (loads * (3 + (2 * vector))) + (pixels * sums));
    // Each sum is stored by itself, and so costs the cache a whole sector.
    const auto stores = static_cast<double>(knobs["splits"] * results_);
    return split_k_.estimate(knobs["splits"]) +
           problem_.model.time_us(
               {.blocks = blocks(knobs),
                .threads = team.threads,
                .registers = registers,
                .shared_bytes = shared_bytes,
                .instructions = 30 + (steps * step_instructions) + team.combining_instructions(sums) +
                                static_cast<double>(2 * sums),
                .round_trips = steps * (1 + (static_cast<double>(loads) / 32)),
                .l1_cycles = steps * static_cast<double>(loads * team.threads) / 32 * load_cycles(knobs) +
                             static_cast<double>(sums * team.teams()),
                .cache_bytes = tensor_bytes_ + (64 * stores),
                .memory_bytes = tensor_bytes_ + (4 * stores)});
  }

  double build_seconds(const KnobValues& knobs) const override {
    const Pair patch = patch_of(knobs);
    return 0.15 + (5e-4 * static_cast<double>(patch[0] * patch[1] * knobs["vector"] * shape_.taps()));
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const int64_t splits = knobs["splits"];
    const Size patches = shape_.patches(patch_of(knobs));
    const Team team = team_of(knobs, patches);
    KernelWriter writer(
        problem_, std::max({shape_.reach(), splits * team.steps.high() * team.lanes, splits * results_}));
    define_float_operand(writer, "IN", shape_.in.memory);
    define_float_operand(writer, "GRADIENT", shape_.out.memory);
    split_k_.define_epilogue(writer, splits, group_);
    writer.define("PATCHES", patches);
    writer.define("GROUP", group_);
    writer.define("VECTOR", knobs["vector"]);
    team.define(writer);
    shape_.define(writer, patch_of(knobs));
    candidate.steps.push_back(std::move(writer).finish("window_gradient.cl", blocks(knobs), team.threads));
    split_k_.emit(splits, candidate);
  }

 private:
  Team team_of(const KnobValues& knobs, const Size& patches) const {
    Team team{knobs["threads"], knobs["lanes"], shape_.inner == 1};
    team.cover(ceil_div(patches, splits_size(knobs["splits"])));
    return team;
  }

  int64_t blocks(const KnobValues& knobs) const {
    const int64_t channels = knobs["threads"] / knobs["lanes"] * knobs["vector"] / group_;
    return knobs["splits"] * ceil_div(shape_.in.c.extent.value(), channels);
  }

  /// Of one load by a warp. Each run of neighbouring threads takes a cache line at least.
  double load_cycles(const KnobValues& knobs) const {
    const int64_t bytes = knobs["vector"] * shape_.in.memory.element_bytes();
    const bool first = shape_.inner == 1;
    const int64_t run = std::min<int64_t>(32, first ? knobs["lanes"] : knobs["threads"] / knobs["lanes"]);
    const int64_t stride = first ? bytes * knobs["patch_w"] * shape_.window[1].stride : bytes;
    return warp_access_cycles(static_cast<double>(bytes), static_cast<double>(std::max(stride, 128 / run)));
  }

  const Problem& problem_;
  int64_t group_;
  WindowShape shape_;
  SplitK split_k_;
  int64_t results_;
  double tensor_bytes_;
};

}  // namespace

void offer_window_gradients(const Problem& problem, Families& families) {
  const std::optional<WindowShape> shape = WindowShape::of(problem.region);
  if (!shape || !shape->is_filter_gradient() || shape->taps() > kMostTaps) return;
  if (const std::optional<int64_t> group = shape->small_group())
    families.push_back(std::make_unique<WindowGradient>(problem, *shape, *group));
}

}  // namespace kernmill::compiler
