// Pooling, and convolutions in which each channel meets only its own filter, or the few of its group.

#include <algorithm>

#include "compiler/families/family.hpp"
#include "compiler/families/pointwise.hpp"
#include "compiler/families/window_shape.hpp"

namespace kernmill::compiler {
namespace {

/// The kernel adds a filter's taps in one chain, which is accurate only while it is short.
constexpr int64_t kMostTaps = 4096;

struct Sweep {
  std::string_view mode;
  std::string input;
  Layout layout;
  Window window;
  int64_t group = 1;
  bool has_filter = false;
  bool transposed = false;
  bool counts_padding = false;
};

class WindowFamily final : public Family {
 public:
  WindowFamily(const Problem& problem, Sweep sweep)
      : problem_(problem),
        sweep_(std::move(sweep)),
        shape_(problem, sweep_.input, problem.output().name, sweep_.layout, sweep_.window, sweep_.transposed),
        epilogue_(epilogue_of(problem)) {}

  std::string_view name() const override { return "window"; }

  std::vector<Knob> knobs() const override {
    const int64_t widest = widest_dividing(shape_.inner, problem_.widest_vector());
    return {{"threads", block_sizes(problem_.model, 64, 256)},
            vector_knob(sweep_.group, widest),
            patch_h_knob(),
            patch_w_knob()};
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const int64_t vector = knobs["vector"];
    const int64_t pixels = knobs["patch_h"] * knobs["patch_w"];
    const int64_t terms = shape_.taps() * sweep_.group;
    // A group's many weights wait as they were loaded, two halves to a register.
    const int64_t weights = sweep_.group > 1 ? terms * problem_.element_bytes() / 4 : terms;
    const int64_t registers = 32 + (vector * (2 * pixels + (sweep_.has_filter && unrolled() ? weights : 1)));
    if (pixels * vector > 1 &&
        (registers > 200 || (unrolled() && pixels * vector * terms > most_products(problem_.model)))) {
      return "the patch is too large for a thread";
    }

    const auto loads =
        static_cast<double>(unrolled() ? shape_.footprint(patch_of(knobs)) : pixels * shape_.taps());
    const auto bytes = static_cast<double>(vector * problem_.element_bytes());
    const double store_stride = bytes * spacing(knobs);
    const double load_stride =
        store_stride * static_cast<double>(shape_.inner > 1 ? 1 : sweep_.window.stride[1]);
    const double filter_loads = sweep_.has_filter ? static_cast<double>(weights) : 0;
    const auto width = static_cast<double>(vector);
    return problem_.model.time_us(
        {.blocks = blocks(knobs),
         .threads = knobs["threads"],
         .registers = registers,
         .instructions = 50 + (loads * (4 + (2 * width))) + (filter_loads * (1 + width)) +
                         (static_cast<double>(pixels) *
                          (8 + (width * static_cast<double>(terms)) + epilogue_.instructions(vector))),
         .round_trips = 1 + (loads / (unrolled() ? 16 : 4)),
         .l1_cycles =
             ((loads + static_cast<double>(pixels)) * warp_access_cycles(bytes, load_stride) +
              filter_loads * (shape_.inner > 1 ? warp_access_cycles(bytes, bytes * filter_loads) : 1)) *
             static_cast<double>(knobs["threads"]) / 32,
         // Stores go straight to the cache, in whole sectors.
         .cache_bytes =
             static_cast<double>(patches(knobs).value() * pixels) * std::clamp(store_stride, bytes, 32.0),
         .memory_bytes = effort_of(problem_.workload).bytes});
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    KernelWriter writer(problem_, shape_.reach());
    writer.define("IN", writer.read({sweep_.input}));
    if (sweep_.has_filter) writer.define("FILTER", writer.read({"w"}));
    define_pointwise(writer, "epilogue", epilogue_, knobs["vector"]);
    writer.define("OUT", writer.write({problem_.output().name}));
    writer.define("MODE", sweep_.mode);
    writer.define("TRANSPOSED", sweep_.transposed ? 1 : 0);
    writer.define("COUNTS_PADDING", sweep_.counts_padding ? 1 : 0);
    writer.define("UNROLLED", unrolled() ? 1 : 0);
    writer.define("PATCHES", patches(knobs));
    writer.define("GROUP", sweep_.group);
    writer.define("VECTOR", knobs["vector"]);
    shape_.define(writer, patch_of(knobs));
    candidate.steps.push_back(std::move(writer).finish("window.cl", blocks(knobs), knobs["threads"]));
  }

 private:
  bool unrolled() const { return shape_.taps() <= 49; }

  /// The vectors from one thread's result to its neighbour's, on average. With the channels first, a warp
  /// covers several rows of patches if the image is small.
  double spacing(const KnobValues& knobs) const {
    if (shape_.inner > 1) return 1;
    const int64_t row_patches = ceil_div(shape_.out.pixels[1].extent.value(), knobs["patch_w"]);
    const double line = 128 / static_cast<double>(problem_.element_bytes() * row_patches);
    const auto width = static_cast<double>(knobs["patch_w"]);
    return std::clamp(line, width, width * static_cast<double>(knobs["patch_h"]));
  }

  Size patches(const KnobValues& knobs) const {
    return shape_.patches(patch_of(knobs)) * ceil_div(shape_.out.c.extent, knobs["vector"]);
  }

  int64_t blocks(const KnobValues& knobs) const { return ceil_div(patches(knobs).value(), knobs["threads"]); }

  const Problem& problem_;
  Sweep sweep_;
  WindowShape shape_;
  Pointwise epilogue_;
};

}  // namespace

void offer_windows(const Problem& problem, Families& families) {
  if (const auto* pool = std::get_if<Pool>(&problem.workload.op())) {
    families.push_back(std::make_unique<WindowFamily>(
        problem, Sweep{.mode = pool->mode == Pool::Mode::max ? "MAX_POOL" : "AVERAGE_POOL",
                       .input = "x",
                       .layout = pool->layout,
                       .window = pool->window,
                       .counts_padding = pool->count_include_pad}));
  }
  const auto* convolution = std::get_if<Convolution>(&problem.workload.op());
  if (convolution == nullptr || problem.output().name == "dw") return;
  const std::optional<int64_t> group = small_group(problem, *convolution);
  if (group && *group * convolution->window.kernel[0] * convolution->window.kernel[1] <= kMostTaps) {
    families.push_back(std::make_unique<WindowFamily>(
        problem, Sweep{.mode = "DEPTHWISE",
                       .input = convolution->kind == Convolution::Kind::gradient ? "dy" : "x",
                       .layout = convolution->layout,
                       .window = convolution->window,
                       .group = *group,
                       .has_filter = true,
                       .transposed = convolution->kind != Convolution::Kind::forward}));
  }
}

}  // namespace kernmill::compiler
