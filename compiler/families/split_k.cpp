#include "compiler/families/split_k.hpp"

#include <algorithm>

#include <fmt/core.h>

namespace kernmill::compiler {

SplitK::SplitK(const Problem& problem) : problem_(problem) {
  for (const Reduction& reduction : problem.region.reductions)
    share_bytes_ += size_of(widest_dtype(reduction.type()));
  const int64_t rows = problem.region.rows().high();
  for (const int64_t splits : splits_knob().values) {
    if (splits == 1) {
      estimates_[splits] = 0.0;
    } else if (rows > problem.scratch_allowance() / (share_bytes_ * splits)) {
      estimates_[splits] = "the partial sums need too much scratch";
    } else {
      const Region region = combining(splits);
      const ReduceLaunch launch(problem, region);
      estimates_[splits] = launch.estimate(spread(launch, splits));
    }
  }
}

Memory SplitK::shares(size_t reduction, int64_t splits) const {
  return problem_.scratch(reduction == 0 ? "partial sums" : fmt::format("partial sums {}", reduction),
                          widest_dtype(problem_.region.reductions[reduction].type()),
                          Size::varying(splits) * problem_.region.rows());
}

double SplitK::partial_bytes(int64_t splits) const {
  return splits > 1 ? static_cast<double>(share_bytes_ * splits) *
                          static_cast<double>(problem_.region.rows().value())
                    : 0;
}

Region SplitK::combining(int64_t splits) const {
  Region region = problem_.region;
  std::erase_if(region.writes, [](const Region::Write& write) { return !write.per_row; });
  region.gemm.reset();
  region.reduced = {region.extents.size()};
  region.extents.push_back(Size::varying(splits));
  Loops order = region.kept;
  order.insert(order.begin(), region.reduced[0]);
  for (size_t r = 0; r < region.reductions.size(); ++r) {
    const Memory memory = shares(r, splits);
    region.reductions[r].term = Expression::load(region.reads.size(), memory.dtype, {});
    region.reads.push_back(dense_access(region, order, memory));
  }
  return region;
}

ReduceLaunch::Spread SplitK::spread(const ReduceLaunch& launch, int64_t splits) const {
  // Only two layouts, so that most numbers of splits share this kernel as they do the first.
  constexpr int64_t kFewSplits = 16;
  const int64_t threads = block_sizes(problem_.model, 128, 128).back();
  const int64_t many = problem_.region.kept.empty() ? threads : 8;
  return {.threads = threads,
          .lanes = problem_.model.is_cpu() || splits <= kFewSplits ? 1 : std::min(many, threads),
          .vector = std::min<int64_t>(4, launch.widest_vector()),
          .unroll = 4};
}

void SplitK::define_epilogue(KernelWriter& writer, int64_t splits, int64_t width) const {
  if (splits == 1) {
    Epilogue(problem_.region).define(writer, width);
    return;
  }
  Region storing{
      .extents = {shares(0, splits).elements}, .kept = {0}, .reductions = problem_.region.reductions};
  for (size_t r = 0; r < storing.reductions.size(); ++r) {
    storing.writes.push_back({dense_access(storing, storing.kept, shares(r, splits)),
                              Expression::reduced(r * Reduction::kSlots, storing.reductions[r].type())});
  }
  Epilogue(storing).define(writer, width);
}

void SplitK::emit(int64_t splits, Candidate& candidate) const {
  if (splits == 1) return;
  for (size_t r = 0; r < problem_.region.reductions.size(); ++r)
    candidate.buffers.push_back(scratch_buffer(shares(r, splits)));
  const Region region = combining(splits);
  const ReduceLaunch launch(problem_, region);
  launch.emit(spread(launch, splits), candidate);
}

}  // namespace kernmill::compiler
