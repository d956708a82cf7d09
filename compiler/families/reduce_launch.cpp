#include "compiler/families/reduce_launch.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "compiler/families/split_k.hpp"

namespace kernmill::compiler {
namespace {

/// The terms, and the values that are written at each point.
Expressions values_at_points(const Region& region) {
  Expressions values = region.terms();
  std::ranges::copy(region.written(false), std::back_inserter(values));
  return values;
}

}  // namespace

ReduceLaunch::ReduceLaunch(const Problem& problem, const Region& region)
    : problem_(problem),
      region_(region),
      layout_(region),
      rows_(region.rows()),
      length_(region.row_length()) {
  const Expressions values = values_at_points(region);
  loads_ = std::ssize(loads_in(values));
  read_bytes_ = region.read_bytes(values);
  for (const Region::Write& write : region.writes) {
    if (write.per_row) continue;
    ++stores_;
    written_bytes_ += static_cast<double>((rows_ * length_).value() * write.access.memory.element_bytes());
  }
  for (const Reduction& reduction : region.reductions) words_ += size_of(widest_dtype(reduction.type())) / 4;
  const Sweep widest = sweep(layout_.widest_vector);
  const Access* read = region.largest_read(values);
  const size_t axes = read != nullptr ? widest.axes(read->address, {"", region.reduced}).size() : 1;
  step_instructions_ =
      widest.instructions(values) + static_cast<double>((2 * words_ * widest.width) + (5 * axes));
}

Sweep ReduceLaunch::sweep(int64_t width) const {
  const Sweep::Index row{"row", region_.kept};
  const Sweep::Index column{"column", region_.reduced};
  return {region_, layout_.along_memory ? column : row, layout_.along_memory ? row : column, width};
}

Team ReduceLaunch::team(const Spread& spread) const {
  Team team{spread.threads, spread.lanes, layout_.along_memory, spread.unroll};
  team.cover(
      ceil_div(ceil_div(length_, layout_.along_memory ? spread.vector : 1), splits_size(spread.splits)));
  return team;
}

Size ReduceLaunch::blocks(const Spread& spread) const {
  return ceil_div(rows_, spread.threads / spread.lanes * (layout_.along_memory ? 1 : spread.vector)) *
         spread.splits;
}

Estimate ReduceLaunch::estimate(const Spread& spread) const {
  if (spread.lanes > spread.threads) return "a team is larger than the block";
  const Team layout = team(spread);
  const int64_t held = layout_.along_memory ? 1 : spread.vector;
  const int64_t shared_bytes = layout.shared_bytes(held * (words_ > std::ssize(region_.reductions) ? 3 : 1));
  if (shared_bytes > problem_.model.static_shared_bytes()) return "too little shared memory";

  const auto steps = static_cast<double>(layout.steps.value());
  // A CPU's work-items run one after another, so it is each one's own walk that must follow memory.
  const double strides_across = problem_.model.is_cpu() && !layout_.along_memory ? 4 : 1;
  const auto vector_bytes = static_cast<double>(layout_.element_bytes * spread.vector);
  const double waste = layout.sector_waste(vector_bytes, layout_.far_bytes);
  return problem_.model.time_us(
      {.blocks = blocks(spread).value(),
       .threads = spread.threads,
       .registers = std::min<int64_t>(20 + (spread.vector * ((2 * words_) + (spread.unroll * loads_))),
                                      kMostRegisters),
       .shared_bytes = shared_bytes,
       .instructions =
           30 + (strides_across * steps * step_instructions_) + layout.combining_instructions(held * words_),
       .round_trips = steps / static_cast<double>(spread.unroll),
       .l1_cycles = steps * (static_cast<double>(loads_) + (2 * waste * static_cast<double>(stores_))) *
                    static_cast<double>(spread.threads) / 32 *
                    layout.load_cycles(vector_bytes, layout_.far_bytes),
       .cache_bytes = waste * (read_bytes_ + (waste * written_bytes_)),
       .memory_bytes =
           read_bytes_ + written_bytes_ +
           (4 * static_cast<double>(words_ * spread.splits) * static_cast<double>(rows_.value()))});
}

void ReduceLaunch::define_terms(KernelWriter& writer, int64_t width) const {
  std::vector<VectorCode::Assignment> assignments;
  std::array<std::string, 2> kinds;
  for (size_t r = 0; r < region_.reductions.size(); ++r) {
    const Reduction& reduction = region_.reductions[r];
    const bool is_whole = reduction.type() == ValueType::integer;
    const auto position = static_cast<int64_t>(position_in_type(region_, r));
    assignments.push_back(
        {fmt::format("{}[{} + i]", is_whole ? "wholes" : "reals", position * width), reduction.term});
    kinds.at(is_whole ? 1 : 0) += fmt::format("(r) == {} ? {} : ", position, kind_code(reduction.kind));
  }
  const size_t wholes = count_reductions(region_, ValueType::integer);
  writer.define("REALS", static_cast<int64_t>(region_.reductions.size() - wholes));
  writer.define("WHOLES", static_cast<int64_t>(wholes));
  writer.define("REAL_KIND(r)", fmt::format("({}SUM)", kinds[0]));
  writer.define("WHOLE_KIND(r)", fmt::format("({}SUM)", kinds[1]));

  VectorCode code(writer, sweep(width));
  const std::string body = code.with_stores("compute", assignments, false, "wanted");
  writer.add(fmt::format(
      "INLINE void compute(Args args, index_t row, index_t column, bool wanted, float* reals{}) {{\n{}}}\n",
      wholes > 0 ? ", int64* wholes" : "", body));
}

void ReduceLaunch::emit(const Spread& spread, Candidate& candidate, const SplitK* split_k) const {
  const Team layout = team(spread);
  KernelWriter writer(problem_, layout.steps * (spread.splits * spread.lanes * spread.vector));
  writer.extend_reach(rows_ * spread.splits);
  define_terms(writer, spread.vector);
  const int64_t row_vector = layout_.along_memory ? 1 : spread.vector;
  if (spread.splits > 1) {
    split_k->define_epilogue(writer, spread.splits, row_vector);
  } else {
    Epilogue(region_).define(writer, row_vector);
  }
  layout.define(writer);
  writer.define("ROWS", rows_);
  writer.define("LENGTH", length_);
  writer.define("SPLITS", splits_size(spread.splits));
  writer.define("VECTOR", spread.vector);
  // Left to itself, ptxas spills some of several reductions' totals to make room for more blocks.
  if (region_.reductions.size() > 1) writer.define("RESIDENT_BLOCKS", 1);
  candidate.steps.push_back(std::move(writer).finish("reduce.cl", blocks(spread), spread.threads));
}

bool has_independent_reductions(const Region& region) {
  const auto is_plain = [](const Reduction& reduction) {
    return reduction.kind <= Reduction::Kind::min && !reduction.selection;
  };
  return !region.reductions.empty() && std::ranges::all_of(region.reductions, is_plain) &&
         std::ranges::none_of(values_at_points(region), uses_reduction);
}

bool has_dependent_reductions(const Region& region) {
  if (region.reductions.empty() || has_independent_reductions(region)) return false;
  return region.reductions.front().kind <= Reduction::Kind::moments && !region.reductions.front().selection;
}

}  // namespace kernmill::compiler
