// The host's side of kernels/merge.cl and segments.cl.

#include "compiler/families/key_sort.hpp"

#include <cmath>

#include "compiler/families/kernel_writer.hpp"
#include "compiler/families/map.hpp"
#include "core/limits.hpp"

namespace kernmill::compiler {
namespace {

static_assert(kMaxScatterAxis <= int64_t{1} << KeySort::kColumnBits);

Expression flat_index_of(const Region& region, const Loops& loops) {
  Expression position = 0;
  for (const size_t loop : loops)
    position = position * region.extents[loop] + Expression::index(loop, region.extents[loop]);
  return position;
}

}  // namespace

KeySort::KeySort(const Problem& problem)
    : problem_(problem), lines_(problem.region.kept), length_(problem.region.row_length()) {
  const Region& region = problem.region;
  const auto& [key, target, extent] = *region.reductions.front().selection;
  const uint64_t used = region.loops_of(key);
  std::erase_if(lines_, [&](size_t loop) { return (used >> loop & 1) == 0; });
  count_ = region.extent_of(lines_) * length_;
  targets_ = extent;
  starts_ = region.extent_of(lines_) * extent;
  buffers_ = {problem.scratch("keys", DType::int64, count_),
              problem.scratch("merged keys", DType::int64, count_)};

  making_keys_ = {.extents = region.extents, .kept = lines_, .reads = region.reads};
  making_keys_.kept.insert(making_keys_.kept.end(), region.reduced.begin(), region.reduced.end());
  // What is out of range goes to the end.
  const Expression packed = where(within(key, extent), key, extent) * (int64_t{1} << kColumnBits) +
                            flat_index_of(region, region.reduced);
  making_keys_.writes = {{dense_access(making_keys_, making_keys_.kept, buffers_[0]), packed}};
  map_ = map_family(problem, making_keys_);
}

Expression KeySort::line() const { return flat_index_of(problem_.region, lines_); }

int64_t KeySort::threads() const { return block_sizes(problem_.model, 128, 128).back(); }

Estimate KeySort::estimate(int64_t ways) const {
  if (count_.high() > problem_.scratch_allowance() / 16) return "the keys need too much scratch";
  ResourceUsage usage{.blocks = ceil_div(count_.value(), threads()),
                      .threads = threads(),
                      .instructions = 30,
                      .memory_bytes = 16 * static_cast<double>(count_.value())};
  double time_us = problem_.model.time_us(usage);
  for (int64_t run = 1; run < length_.high(); run *= ways) {
    const double probes =
        static_cast<double>(std::min(ways, ceil_div(length_.high(), run))) * (1 + std::log2(run));
    usage.instructions = 40 + (10 * probes);
    usage.round_trips = 2 + (probes / 8);
    usage.l1_cycles = probes * static_cast<double>(threads()) / 16;
    time_us += problem_.model.time_us(usage);
  }
  return time_us;
}

Memory KeySort::emit(int64_t ways, Candidate& candidate) const {
  for (const Memory& memory : buffers_) candidate.buffers.push_back(scratch_buffer(memory));
  const std::vector<Knob> knobs = {{"threads"}, {"vector"}, {"unroll"}};
  map_->emit(KnobValues(knobs, {threads(), 1, 1}), candidate);

  size_t sorted = 0;
  for (int64_t run = 1; run < length_.high(); run *= ways, sorted ^= 1) {
    KernelWriter writer(problem_, count_);
    writer.define("IN", writer.read(buffers_.at(sorted)));
    writer.define("OUT", writer.write(buffers_.at(sorted ^ 1)));
    writer.define("COUNT", count_);
    writer.define("LENGTH", length_);
    writer.define("RUN", Size::varying(run));
    writer.define("WAYS", ways);
    candidate.steps.push_back(std::move(writer).finish("merge.cl", ceil_div(count_, threads()), threads()));
  }
  return buffers_.at(sorted);
}

Estimate KeySort::estimate_starts() const {
  if (starts_.high() > problem_.scratch_allowance() / 4) return "the segments' starts need too much scratch";
  const double probes = 1 + std::log2(length_.value());
  return problem_.model.time_us(
      {.blocks = ceil_div(starts_.value(), threads()),
       .threads = threads(),
       .instructions = 30 + (12 * probes),
       .round_trips = 1 + (probes / 8),
       .memory_bytes = static_cast<double>((4 * starts_.value()) + (8 * count_.value()))});
}

Memory KeySort::emit_starts(const Memory& sorted, Candidate& candidate) const {
  Memory starts = problem_.scratch("segment starts", DType::int32, starts_);
  candidate.buffers.push_back(scratch_buffer(starts));
  KernelWriter writer(problem_, starts_);
  writer.define("KEYS", writer.read(sorted));
  writer.define("STARTS", writer.write(starts));
  writer.define("COUNT", starts_);
  writer.define("LENGTH", length_);
  writer.define("TARGETS", targets_);
  writer.define("COLUMN_BITS", kColumnBits);
  candidate.steps.push_back(std::move(writer).finish("segments.cl", ceil_div(starts_, threads()), threads()));
  return starts;
}

}  // namespace kernmill::compiler
