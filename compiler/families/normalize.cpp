// Softmax, layer norm and RMS norm.

#include <algorithm>
#include <bit>

#include "compiler/families/expression_code.hpp"
#include "compiler/families/family.hpp"
#include "compiler/families/pointwise.hpp"
#include "compiler/families/team.hpp"

namespace kernmill::compiler {
namespace {

constexpr double kIdleShare = 0.2;
constexpr double kNarrowLoadBytes = 0.5;

struct Mode {
  std::string_view macro;
  int64_t statistics;
  int64_t passes;  ///< That the statistics take, over a row that is not held.
  double epsilon = 0;
};

class Normalize final : public Family {
 public:
  /// The axes from `first` up to `last` are normalised.
  Normalize(const Problem& problem, Mode mode, int first, int last)
      : problem_(problem), mode_(mode), epilogue_(epilogue_of(problem)) {
    const Sizes shape = problem.shape_of("x");
    length_ = product({shape.begin() + first, shape.begin() + last});
    inner_ = product({shape.begin() + last, shape.end()});
    rows_ = product({shape.begin(), shape.begin() + first}) * inner_;
    // Scale and bias are the same for each row, so the kernel gives their place within one.
    for (Pointwise::Input& input : epilogue_.inputs) input.axes = {{length_, {1}}};
  }

  std::string_view name() const override { return "normalize"; }

  std::vector<Knob> knobs() const override {
    const std::vector<int64_t> threads = block_sizes(problem_.model, 64, 1024);
    return {{"threads", threads},
            {"lanes", powers_of_two(1, threads.back())},
            {"held", {0, 1}},
            {"trimmed", may_trim() ? std::vector<int64_t>{0, 1} : std::vector<int64_t>{0}},
            cluster_knob(problem_.model)};
  }

  Estimate estimate(const KnobValues& knobs) const override {
    if (knobs["lanes"] > knobs["threads"]) return "a team is larger than the block";
    const int64_t cluster = knobs["cluster"];
    if (cluster > 1 && (knobs["lanes"] < knobs["threads"] || !inner_.is(1)))
      return "a cluster shares only whole, contiguous rows";
    const int64_t vector = vector_of(knobs);
    const bool trimmed = knobs["trimmed"] != 0;
    if (trimmed && std::min(knobs["lanes"], length_.value()) < 2 * vector)
      return "a trimmed row needs a lane for each element at its ends";
    const Team layout = team(knobs);
    const bool held = knobs["held"] != 0;
    // Where a length varies or there is a scale, each vector holds more than its elements.
    const bool lean = !length_.varies() && epilogue_.inputs.empty();
    const int64_t registers = (trimmed ? 8 : 0) + (lean ? 14 + (layout.unroll * vector)
                                                        : 24 + (layout.unroll * (vector + 1) * 5 / 4));
    if (registers > std::min<int64_t>(168, problem_.model.unit_registers() / layout.threads))
      return "the row does not fit in registers";
    // PoCL takes half a minute to compile a long row that is unrolled whole.
    if (problem_.model.is_cpu() && layout.unroll > 8) return "the row is too long to unroll for a CPU";

    const auto steps = static_cast<double>(layout.steps.value());
    const auto reads = static_cast<double>(held ? 1 : mode_.passes + 1);
    const auto element = static_cast<double>(problem_.element_bytes());
    const auto width = static_cast<double>(vector);
    const auto bytes = static_cast<double>(problem_.output().bytes());
    const double far_bytes = element * static_cast<double>(inner_.is(1) ? length_.value() : inner_.value());
    const double step_instructions =
        (6 * (reads + 1)) + ((held ? 9 : 14) * width) + epilogue_.instructions(vector);
    ResourceUsage usage{
        .blocks = cluster * blocks(layout),
        .cluster = cluster,
        .threads = layout.threads,
        .registers = registers,
        .shared_bytes = layout.shared_bytes(1),
        .instructions = (trimmed ? 80 : 50) + (steps * step_instructions) +
                        (static_cast<double>(mode_.statistics) * layout.combining_instructions(1)),
        .round_trips = (cluster > 1 ? 3 : 0.5) + (reads * steps / static_cast<double>(layout.unroll)),
        .l1_cycles = steps * (reads + 1 + static_cast<double>(epilogue_.inputs.size())) *
                     static_cast<double>(layout.threads) / 32 *
                     layout.load_cycles(element * width, far_bytes),
        .cache_bytes = (reads + 1) * bytes,
        .memory_bytes = (held ? 2 : 1 + (spills_cache(layout) ? reads : 1.1)) * bytes};
    // Narrow loads fill the queues of memory with less, and those of odd rows also straddle sectors.
    usage.memory_bytes *= 1 + (kNarrowLoadBytes / (element * width));
    const double time_us = problem_.model.time_us(usage);
    // While the only block of a unit sums its row, that unit moves no memory.
    return time_us * (1 + (kIdleShare / static_cast<double>(problem_.model.resident_blocks(usage))));
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const int64_t vector = vector_of(knobs);
    const Team layout = team(knobs);
    KernelWriter writer(problem_, element_count(problem_.output().shape));
    writer.define("IN", writer.read({"x"}));
    define_pointwise(writer, "epilogue", epilogue_, vector);
    writer.define("OUT", writer.write({problem_.output().name}));
    layout.define(writer);
    writer.define("MODE", mode_.macro);
    writer.define("EPSILON", expression_code({.number = mode_.epsilon}, nullptr));
    writer.define("ROWS", rows_);
    writer.define("LENGTH", length_);
    writer.define("INNER", inner_);
    writer.define("VECTOR", vector);
    writer.define("CLUSTER", knobs["cluster"]);
    writer.define("TRIMMED", knobs["trimmed"]);
    writer.define("HELD", knobs["held"]);
    candidate.steps.push_back(
        std::move(writer).finish("normalize.cl", knobs["cluster"] * blocks(layout), layout.threads));
  }

 private:
  bool may_trim() const {
    return std::holds_alternative<Softmax>(problem_.workload.op()) && inner_.is(1) &&
           !length_.multiple_of(problem_.widest_vector());
  }

  int64_t vector_of(const KnobValues& knobs) const {
    if (knobs["trimmed"] != 0) return problem_.widest_vector();
    return inner_.is(1) ? widest_dividing(length_, problem_.widest_vector()) : 1;
  }

  Team team(const KnobValues& knobs) const {
    const int64_t vector = vector_of(knobs);
    Team layout{.threads = knobs["threads"],
                .lanes = knobs["lanes"],
                .lanes_adjacent = inner_.is(1),
                .unroll = problem_.model.is_cpu() ? 4 : std::max<int64_t>(4, 16 / vector)};
    const Size vectors = ceil_div(length_, vector * knobs["cluster"]);
    if (knobs["held"] == 0) {
      layout.cover(vectors);
      return layout;
    }
    // A length that varies gets room to grow, and so a new binary only each time that it doubles.
    const auto needed = static_cast<uint64_t>(ceil_div(vectors.value(), layout.lanes));
    layout.unroll =
        static_cast<int64_t>(length_.varies() ? std::bit_ceil(std::max<uint64_t>(needed, 4)) : needed);
    layout.steps = layout.unroll;
    return layout;
  }

  /// Whether a row is gone from the cache when it is read again.
  bool spills_cache(const Team& layout) const {
    const DeviceLimits& limits = problem_.model.limits();
    const int64_t rows_at_once = std::min(rows_.value(), limits.units * 1024 / layout.lanes);
    return 4 * rows_at_once * length_.value() * problem_.element_bytes() > limits.cache_bytes;
  }

  int64_t blocks(const Team& layout) const { return ceil_div(rows_.value(), layout.teams()); }

  const Problem& problem_;
  Mode mode_;
  Size rows_;
  Size length_;
  Size inner_;
  Pointwise epilogue_;
};

}  // namespace

void offer_normalizations(const Problem& problem, Families& families) {
  if (const auto* softmax = std::get_if<Softmax>(&problem.workload.op())) {
    // A scalar is a row of one element.
    const int last = std::min(softmax->axis + 1, static_cast<int>(problem.output().shape.size()));
    families.push_back(std::make_unique<Normalize>(
        problem, Mode{softmax->log ? "LOG_SOFTMAX" : "SOFTMAX", 2, 1}, softmax->axis, last));
  }
  if (const auto* norm = std::get_if<Norm>(&problem.workload.op())) {
    const Mode mode =
        norm->centred ? Mode{"LAYER_NORM", 2, 2, norm->epsilon} : Mode{"RMS_NORM", 1, 1, norm->epsilon};
    families.push_back(std::make_unique<Normalize>(problem, mode, norm->axis,
                                                   static_cast<int>(problem.output().shape.size())));
  }
}

}  // namespace kernmill::compiler
