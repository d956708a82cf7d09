// Pooling, and convolutions in which each channel meets only its own filter, or the few of its group.

#include <algorithm>
#include <map>

#include "compiler/families/epilogue.hpp"
#include "compiler/families/family.hpp"
#include "compiler/families/float_operand.hpp"
#include "compiler/families/transposed_sum.hpp"
#include "compiler/families/window_shape.hpp"

namespace kernmill::compiler {
namespace {

/// The kernel adds a filter's taps in one chain, which is accurate only while it is short.
constexpr int64_t kMostTaps = 4096;

/// The most channels that a thread takes together.
constexpr int64_t kWidestVector = 8;

class WindowFamily final : public Family {
 public:
  WindowFamily(const Problem& problem, const WindowShape& shape, int64_t group)
      : problem_(problem),
        shape_(shape),
        group_(group),
        element_bytes_(shape.in.memory.element_bytes()),
        vector_knob_(vector_knob(
            group, widest_dividing(shape.inner, std::min(kWidestVector, shape.in.memory.widest_vector())))),
        epilogue_(problem.region),
        tensor_bytes_(problem.region.bytes()) {
    for (const int64_t vector : vector_knob_.values)
      epilogue_instructions_[vector] = epilogue_.instructions(vector);
  }

  std::string_view name() const override { return "window"; }

  std::vector<Knob> knobs() const override {
    return {{"threads", block_sizes(problem_.model, 64, 256)}, vector_knob_, patch_h_knob(), patch_w_knob()};
  }

  Estimate estimate(const KnobValues& knobs) const override {
    const int64_t vector = knobs["vector"];
    const int64_t pixels = knobs["patch_h"] * knobs["patch_w"];
    const int64_t terms = shape_.taps() * group_;
    // A group's many weights wait as they were loaded, two halves to a register.
    const int64_t weights = group_ > 1 ? terms * element_bytes_ / 4 : terms;
    const int64_t registers = 32 + (vector * (2 * pixels + (has_filter() && unrolled() ? weights : 1)));
    if (pixels * vector > 1 &&
        (registers > 200 || (unrolled() && pixels * vector * terms > most_products(problem_.model)))) {
      return "the patch is too large for a thread";
    }

    const auto loads =
        static_cast<double>(unrolled() ? shape_.footprint(patch_of(knobs)) : pixels * shape_.taps());
    const auto bytes = static_cast<double>(vector * element_bytes_);
    const double store_stride = bytes * spacing(knobs);
    const double load_stride =
        store_stride * static_cast<double>(shape_.inner > 1 ? 1 : shape_.window[1].stride);
    const double filter_loads = has_filter() ? static_cast<double>(weights) : 0;
    const auto width = static_cast<double>(vector);
    return problem_.model.time_us(
        {.blocks = ceil_div(most_patches(knobs), knobs["threads"]),
         .threads = knobs["threads"],
         .registers = registers,
         .instructions = 50 + (loads * (4 + (2 * width))) + (filter_loads * (1 + width)) +
                         (static_cast<double>(pixels) *
                          (8 + (width * static_cast<double>(terms)) + epilogue_instructions_.at(vector))),
         .round_trips = 1 + (loads / (unrolled() ? 16 : 4)),
         .l1_cycles =
             ((loads + static_cast<double>(pixels)) * warp_access_cycles(bytes, load_stride) +
              filter_loads * (shape_.inner > 1 ? warp_access_cycles(bytes, bytes * filter_loads) : 1)) *
             static_cast<double>(knobs["threads"]) / 32,
         // Stores go straight to the cache, in whole sectors.
         .cache_bytes =
             static_cast<double>(most_patches(knobs) * pixels) * std::clamp(store_stride, bytes, 32.0),
         .memory_bytes = tensor_bytes_});
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    KernelWriter writer(problem_, shape_.reach());
    define_float_operand(writer, "IN", shape_.in.memory);
    if (has_filter()) define_float_operand(writer, "FILTER", shape_.sliding.w.memory);
    if (shape_.transposed) TransposedSum::note_zeros_between_pixels(writer);
    epilogue_.define(writer, knobs["vector"]);
    writer.define("TAKES_MAX", shape_.sliding.kind == SlidingWindow::Kind::max_pool ? 1 : 0);
    writer.define("TRANSPOSED", shape_.transposed ? 1 : 0);
    writer.define("UNROLLED", unrolled() ? 1 : 0);
    const Size patches = shape_.patches(patch_of(knobs)) * ceil_div(shape_.out.c.extent, knobs["vector"]);
    writer.define("PATCHES", patches);
    writer.define("GROUP", group_);
    writer.define("VECTOR", knobs["vector"]);
    shape_.define(writer, patch_of(knobs));
    candidate.steps.push_back(
        std::move(writer).finish("window.cl", ceil_div(patches, knobs["threads"]), knobs["threads"]));
  }

 private:
  bool has_filter() const { return !shape_.sliding.is_pool(); }
  bool unrolled() const { return shape_.taps() <= 49; }

  /// The vectors from one thread's result to its neighbour's, on average. With the channels first, a warp
  /// covers several rows of patches if the image is small.
  double spacing(const KnobValues& knobs) const {
    if (shape_.inner > 1) return 1;
    const int64_t row_patches = ceil_div(shape_.out.pixels[1].extent.value(), knobs["patch_w"]);
    const double line = 128 / static_cast<double>(element_bytes_ * row_patches);
    const auto width = static_cast<double>(knobs["patch_w"]);
    return std::clamp(line, width, width * static_cast<double>(knobs["patch_h"]));
  }

  int64_t most_patches(const KnobValues& knobs) const {
    return shape_.most_patches(patch_of(knobs)) * ceil_div(shape_.out.c.extent.value(), knobs["vector"]);
  }

  const Problem& problem_;
  WindowShape shape_;
  int64_t group_;
  int64_t element_bytes_;
  Knob vector_knob_;
  Epilogue epilogue_;
  std::map<int64_t, double> epilogue_instructions_;  ///< By vector.
  double tensor_bytes_;
};

}  // namespace

void offer_windows(const Problem& problem, Families& families) {
  const std::optional<WindowShape> shape = WindowShape::of(problem.region);
  if (!shape || shape->is_filter_gradient()) return;
  if (shape->sliding.is_pool()) {
    families.push_back(std::make_unique<WindowFamily>(problem, *shape, 1));
  } else if (const auto group = shape->small_group(); group && *group * shape->taps() <= kMostTaps) {
    families.push_back(std::make_unique<WindowFamily>(problem, *shape, *group));
  }
}

}  // namespace kernmill::compiler
