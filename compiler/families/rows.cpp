// The family of kernels/rows.cl.

#include <algorithm>
#include <bit>

#include "compiler/families/fitted_rates.hpp"
#include "compiler/families/reduce_launch.hpp"
#include "compiler/families/rows_code.hpp"

namespace kernmill::compiler {
namespace {

class Rows final : public Family {
 public:
  explicit Rows(const Problem& problem)
      : problem_(problem),
        region_(problem.region),
        layout_(region_),
        rows_(region_.rows()),
        length_(region_.row_length()),
        bytes_(region_.bytes()) {
    const Expressions held = held_loads(region_);
    for (const Expression& load : held) held_words_ += size_of(load.dtype()) == 8 ? 2 : 1;
    held_bytes_ = region_.read_bytes(held);
    for (const Reduction& reduction : region_.reductions) {
      passes_ += reduction.kind == Reduction::Kind::moments ? 2 : 1;
      statistics_ += reduction.kind >= Reduction::Kind::softmax ? 2 : 1;
    }
    Expressions values = region_.terms();
    std::ranges::copy(region_.written(false), std::back_inserter(values));
    std::vector<const Access*> moving;
    for (const Expression& load : loads_in(values)) {
      if ((region_.loops_of(load) & bits_of(region_.reduced)) != 0)
        moving.push_back(&region_.reads[load.source()]);
    }
    other_loads_ = std::ssize(moving) - std::ssize(held);
    for (const Region::Write& write : region_.writes) {
      if (!write.per_row) moving.push_back(&write.access);
      writes_points_ = writes_points_ || !write.per_row;
    }
    may_trim_ = layout_.along_memory && !length_.multiple_of(layout_.widest_load) &&
                std::ranges::all_of(moving, [this](const Access* access) { return is_dense(*access); });
    instructions_ = Sweep{region_, {"", {}}}.instructions(values);
  }

  std::string_view name() const override { return "rows"; }

  std::vector<Knob> knobs() const override {
    const std::vector<int64_t> threads = block_sizes(problem_.model, 64, 1024);
    return {{"threads", threads},
            {"lanes", powers_of_two(1, threads.back())},
            {"held", {0, 1}},
            {"trimmed", may_trim_ ? std::vector<int64_t>{0, 1} : std::vector<int64_t>{0}},
            cluster_knob(problem_.model)};
  }

  Estimate estimate(const KnobValues& knobs) const override {
    if (knobs["lanes"] > knobs["threads"]) return "a team is larger than the block";
    const int64_t cluster = knobs["cluster"];
    if (cluster > 1 && (knobs["lanes"] < knobs["threads"] || !layout_.along_memory))
      return "a cluster shares only whole, contiguous rows";
    const int64_t vector = vector_of(knobs);
    if (knobs["trimmed"] != 0 && std::min(knobs["lanes"], length_.low()) < 2 * vector)
      return "a trimmed row needs a lane for each element at its ends";
    const Team layout = team(knobs);
    const int64_t most_registers = std::min<int64_t>(168, problem_.model.unit_registers() / layout.threads);
    if ((knobs["held"] != 0 || layout.unroll > 1) && registers(knobs, layout) > most_registers)
      return "the row does not fit in registers";
    // PoCL takes half a minute to compile a long row that is unrolled whole.
    if (problem_.model.is_cpu() && layout.unroll > 8) return "the row is too long to unroll for a CPU";
    const ResourceUsage usage = usage_of(knobs, layout);
    if (usage.shared_bytes > problem_.model.static_shared_bytes()) return "too little shared memory";
    // While the only block of a unit sums its row, that unit moves no memory.
    const double idle = rates::kRowsIdleShare / static_cast<double>(problem_.model.resident_blocks(usage));
    // A device starts the blocks of clusters one after another.
    constexpr double kClusteredBlockUs = 0.002;
    const double starts = cluster > 1 ? kClusteredBlockUs * static_cast<double>(usage.blocks) : 0;
    // Lanes that lie across memory each load one element, which keeps few bytes in flight.
    const double scattered = layout_.along_memory || problem_.model.is_cpu() ? 1 : 1.5;
    return overlapped({problem_.model.time_us(usage) * (1 + idle) * scattered, starts});
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    const int64_t vector = vector_of(knobs);
    const Team layout = team(knobs);
    KernelWriter writer(problem_, rows_ * length_);
    define_rows(writer,
                {region_, {"column", region_.reduced}, {"row", region_.kept}, vector, knobs["trimmed"] != 0});
    layout.define(writer);
    writer.define("ROWS", rows_);
    writer.define("LENGTH", length_);
    writer.define("VECTOR", vector);
    writer.define("CLUSTER", knobs["cluster"]);
    writer.define("TRIMMED", knobs["trimmed"]);
    writer.define("HELD", knobs["held"]);
    candidate.steps.push_back(std::move(writer).finish("rows.cl", blocks(knobs), layout.threads));
  }

 private:
  bool is_dense(const Access& access) const {
    Loops all = region_.kept;
    all.insert(all.end(), region_.reduced.begin(), region_.reduced.end());
    const Axes axes = Sweep{region_}.axes(access.address, {"", all});
    return access.is_plain() && access.address.offset.is(0) && access.memory.alignment == kFullAlignment &&
           axes.size() == 1 && axes[0].step.offset.is(1);
  }

  int64_t vector_of(const KnobValues& knobs) const {
    if (knobs["trimmed"] != 0) return layout_.widest_load;
    return layout_.along_memory ? layout_.widest_vector : 1;
  }

  Team team(const KnobValues& knobs) const {
    const int64_t vector = vector_of(knobs);
    const int64_t in_flight = problem_.model.is_cpu() ? 4 : std::max<int64_t>(4, 16 / vector);
    Team layout{.threads = knobs["threads"],
                .lanes = knobs["lanes"],
                .lanes_adjacent = layout_.along_memory,
                .unroll = std::max<int64_t>(
                    1, in_flight / static_cast<int64_t>(std::bit_ceil<uint64_t>(held_words_)))};
    const Size vectors = ceil_div(length_, vector * knobs["cluster"]);
    if (knobs["held"] == 0) {
      layout.cover(vectors);
      return layout;
    }
    // A length that varies gets room to grow, and so a new binary only each time that it doubles.
    const auto needed = static_cast<uint64_t>(ceil_div(vectors.high(), layout.lanes));
    const bool may_grow = length_.varies() && !length_.is_ranged();
    layout.unroll = static_cast<int64_t>(may_grow ? std::bit_ceil(std::max<uint64_t>(needed, 4)) : needed);
    layout.steps = layout.unroll;
    return layout;
  }

  int64_t registers(const KnobValues& knobs, const Team& layout) const {
    const int64_t elements = vector_of(knobs) * std::max<int64_t>(held_words_, 1);
    // Where a length varies or there is a scale, each vector holds more than its elements.
    const bool lean = !length_.varies() && other_loads_ == 0;
    return (knobs["trimmed"] != 0 ? 8 : 0) +
           (lean ? 14 + (layout.unroll * elements) : 24 + (layout.unroll * (elements + 1) * 5 / 4));
  }

  ResourceUsage usage_of(const KnobValues& knobs, const Team& layout) const {
    const bool held = knobs["held"] != 0;
    const int64_t cluster = knobs["cluster"];
    const auto steps = static_cast<double>(layout.steps.value());
    const auto reads = static_cast<double>(held ? 1 : passes_ + (writes_points_ ? 1 : 0));
    const auto width = static_cast<double>(vector_of(knobs));
    const double vector_bytes = static_cast<double>(layout_.element_bytes) * width;
    const auto others = static_cast<double>(other_loads_);
    // A softmax or a norm takes about this many of its own, which the constants here allow for.
    constexpr double kUsualInstructions = 14;
    const double step_instructions =
        (6 * (reads + 1)) + (5 * others) +
        (width * ((held ? 9 : 14) + std::max(others, instructions_ - kUsualInstructions)));
    const double rereads = held ? 0 : (spills_cache(layout) ? reads - 1 : 0.1);
    return {.blocks = blocks(knobs).value(),
            .cluster = cluster,
            .threads = layout.threads,
            .registers = std::min<int64_t>(registers(knobs, layout), kMostRegisters),
            .shared_bytes = layout.shared_bytes(count_reductions(region_, ValueType::integer) > 0 ? 3 : 1),
            .instructions = (knobs["trimmed"] != 0 ? 80 : 50) + (steps * step_instructions) +
                            (static_cast<double>(statistics_) * layout.combining_instructions(1)),
            .round_trips = (cluster > 1 ? 3 : 0.5) + (reads * steps / static_cast<double>(layout.unroll)),
            .l1_cycles = steps * ((reads * static_cast<double>(held_words_)) + 1 + others) *
                         static_cast<double>(layout.threads) / 32 *
                         layout.load_cycles(vector_bytes, layout_.far_bytes),
            .cache_bytes =
                (bytes_ + ((reads - 1) * held_bytes_)) * layout.sector_waste(vector_bytes, layout_.far_bytes),
            // Narrow loads fill the queues of memory with less, and those of odd rows also straddle sectors.
            .memory_bytes =
                (bytes_ + (rereads * held_bytes_)) * (1 + (rates::kRowsNarrowLoadBytes / vector_bytes))};
  }

  /// Whether a row is gone from the cache when it is read again.
  bool spills_cache(const Team& layout) const {
    const DeviceLimits& limits = problem_.model.limits();
    const int64_t rows_at_once = std::min(rows_.value(), limits.units * 1024 / layout.lanes);
    return 4 * held_bytes_ * static_cast<double>(rows_at_once) / static_cast<double>(rows_.value()) >
           static_cast<double>(limits.cache_bytes);
  }

  Size blocks(const KnobValues& knobs) const {
    return ceil_div(rows_, knobs["threads"] / knobs["lanes"]) * knobs["cluster"];
  }

  const Problem& problem_;
  const Region& region_;
  RowLayout layout_;
  Size rows_;
  Size length_;
  double bytes_;
  double held_bytes_ = 0;
  int64_t held_words_ = 0;   ///< Of one point.
  int64_t other_loads_ = 0;  ///< That move along a row, such as a scale's.
  int64_t passes_ = 0;       ///< That the reductions take, over a row that is not held.
  int64_t statistics_ = 0;
  double instructions_ = 0;  ///< Of the arithmetic at one point.
  bool may_trim_ = false;
  bool writes_points_ = false;
};

}  // namespace

void offer_rows(const Problem& problem, Families& families) {
  const Region& region = problem.region;
  if (has_dependent_reductions(region)) families.push_back(std::make_unique<Rows>(problem));
}

}  // namespace kernmill::compiler
