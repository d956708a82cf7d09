// The host's side of kernels/window_gradient.cl.

#include <algorithm>

#include "compiler/families/reduction.hpp"
#include "compiler/families/window_shape.hpp"

namespace kernmill::compiler {
namespace {

/// A thread holds a sum for each tap.
constexpr int64_t kMostTaps = 128;
/// A thread adds its terms in one chain, which is accurate only while it is short.
constexpr int64_t kLongestChain = 4096;

class WindowGradient final : public Family {
 public:
  WindowGradient(const Problem& problem, const Convolution& convolution, int64_t group)
      : problem_(problem),
        group_(group),
        shape_(problem, "x", "dy", convolution.layout, convolution.window),
        split_sums_(problem) {}

  std::string_view name() const override { return "window_gradient"; }

  std::vector<Knob> knobs() const override {
    const std::vector<int64_t> threads = block_sizes(problem_.machine, 128, 256);
    return {{"threads", threads},
            {"lanes", powers_of_two(1, threads.back())},
            vector_knob(group_, widest_dividing(shape_.inner, 4)),
            patch_h_knob(),
            patch_w_knob(),
            {"splits", {1, 2, 4, 7, 11, 22, 44, 88, 132, 264, 528}, true}};
  }

  Estimate estimate(const Setting& setting) const override {
    if (setting["lanes"] > setting["threads"]) return "a team is larger than the block";
    const Team team = team_of(setting);
    const Pair patch = patch_of(setting);
    const int64_t vector = setting["vector"];
    const int64_t pixels = patch[0] * patch[1];
    const int64_t sums = vector * shape_.taps();
    const int64_t loads = shape_.footprint(patch) + pixels;
    const int64_t registers = 32 + sums + (vector * loads * 2 / 3);
    if (registers > 232 || pixels * sums > most_products(problem_.machine))
      return "the patch is too large for a thread";
    if (team.steps.value() * pixels > kLongestChain) return "a thread's sum is too long to be accurate";
    const int64_t shared_bytes = team.shared_bytes(vector * shape_.window.kernel[1]);
    if (shared_bytes > problem_.machine.static_shared_bytes()) return "too little shared memory";

    const auto steps = static_cast<double>(team.steps.value());
    const auto step_instructions = static_cast<double>(40 + (loads * (3 + (2 * vector))) + (pixels * sums));
    // Each sum is stored by itself, and so costs the cache a whole sector.
    const auto stores = static_cast<double>(setting["splits"] * split_sums_.elements().value());
    const double bytes = effort_of(problem_.workload).bytes;
    return split_sums_.estimate(setting["splits"]) +
           problem_.machine.time_us(
               {.blocks = blocks(setting),
                .threads = team.threads,
                .registers = registers,
                .shared_bytes = shared_bytes,
                .instructions = 30 + (steps * step_instructions) + team.combining_instructions(sums) +
                                static_cast<double>(2 * sums),
                .round_trips = steps * (1 + (static_cast<double>(loads) / 32)),
                .l1_cycles = steps * static_cast<double>(loads * team.threads) / 32 * load_cycles(setting) +
                             static_cast<double>(sums * team.teams()),
                .cache_bytes = bytes + (64 * stores),
                .memory_bytes = bytes + (4 * stores)});
  }

  double build_seconds(const Setting& setting) const override {
    const Pair patch = patch_of(setting);
    return 0.15 + (5e-4 * static_cast<double>(patch[0] * patch[1] * setting["vector"] * shape_.taps()));
  }

  void emit(const Setting& setting, Candidate& candidate) const override {
    const int64_t splits = setting["splits"];
    const Team team = team_of(setting);
    KernelWriter writer(problem_, std::max({shape_.reach(), splits * team.steps.value() * team.lanes,
                                            splits * split_sums_.elements().value()}));
    const Memory out = splits == 1 ? Memory{"dw"} : SplitSums::memory();
    writer.define("IN", writer.read({"x"}));
    writer.define("GRADIENT", writer.read({"dy"}));
    writer.define("OUT", writer.write(out));
    writer.define("STORE", out.store());
    writer.define("PATCHES", shape_.patches(patch_of(setting)));
    writer.define("GROUP", group_);
    writer.define("VECTOR", setting["vector"]);
    team.define(writer);
    shape_.define(writer, patch_of(setting));
    candidate.steps.push_back(std::move(writer).finish("window_gradient.cl", blocks(setting), team.threads));
    split_sums_.emit(splits, candidate);
  }

 private:
  Team team_of(const Setting& setting) const {
    Team team{setting["threads"], setting["lanes"], shape_.inner == 1};
    team.cover(ceil_div(shape_.patches(patch_of(setting)), splits_size(setting["splits"])));
    return team;
  }

  int64_t blocks(const Setting& setting) const {
    const int64_t channels = setting["threads"] / setting["lanes"] * setting["vector"] / group_;
    return setting["splits"] * ceil_div(shape_.in.c.extent.value(), channels);
  }

  /// Of one load by a warp. Each run of neighbouring threads takes a cache line at least.
  double load_cycles(const Setting& setting) const {
    const int64_t bytes = setting["vector"] * problem_.element_bytes();
    const bool first = shape_.inner == 1;
    const int64_t run =
        std::min<int64_t>(32, first ? setting["lanes"] : setting["threads"] / setting["lanes"]);
    const int64_t stride = first ? bytes * setting["patch_w"] * shape_.window.stride[1] : bytes;
    return warp_access_cycles(static_cast<double>(bytes), static_cast<double>(std::max(stride, 128 / run)));
  }

  const Problem& problem_;
  int64_t group_;
  WindowShape shape_;
  SplitSums split_sums_;
};

}  // namespace

void offer_window_gradients(const Problem& problem, Families& families) {
  const auto* convolution = std::get_if<Convolution>(&problem.workload.op());
  if (convolution == nullptr || problem.output().name != "dw") return;
  const std::optional<int64_t> group = small_group(problem, *convolution);
  if (group && convolution->window.kernel[0] * convolution->window.kernel[1] <= kMostTaps) {
    families.push_back(std::make_unique<WindowGradient>(problem, *convolution, *group));
  }
}

}  // namespace kernmill::compiler
