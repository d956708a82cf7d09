// The family of kernels/reduce.cl.

#include "compiler/families/reduce.hpp"

#include <algorithm>

#include "compiler/families/split_k.hpp"
#include "compiler/families/window_shape.hpp"

namespace kernmill::compiler {
namespace {

class ReduceFamily final : public Family {
 public:
  explicit ReduceFamily(const Problem& problem)
      : problem_(problem), launch_(problem, problem.region), split_k_(problem) {}

  std::string_view name() const override { return "reduce"; }

  std::vector<Knob> knobs() const override {
    const std::vector<int64_t> threads = block_sizes(problem_.model, 64, 1024);
    return {{"threads", threads},
            {"lanes", powers_of_two(1, threads.back())},
            {"unroll", {1, 2, 4, 8}},
            splits_knob()};
  }

  Estimate estimate(const KnobValues& knobs) const override {
    return split_k_.estimate(knobs["splits"]) + launch_.estimate(spread(knobs));
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    launch_.emit(spread(knobs), candidate, &split_k_);
    split_k_.emit(knobs["splits"], candidate);
  }

 private:
  ReduceLaunch::Spread spread(const KnobValues& knobs) const {
    return {knobs["threads"], knobs["lanes"], launch_.widest_vector(), knobs["unroll"], knobs["splits"]};
  }

  const Problem& problem_;
  ReduceLaunch launch_;
  SplitK split_k_;
};

/// A window shares its pixels with its neighbours, unless it has none.
bool window_is_better(const Problem& problem) {
  const std::optional<SlidingWindow>& sliding = problem.region.sliding;
  if (!sliding) return false;
  const auto is_single = [](const Image::Dim& dim) { return dim.extent.is(1); };
  return !sliding->is_pool() ||
         (window_takes_pool(problem) && !std::ranges::all_of(sliding->y.pixels, is_single));
}

}  // namespace

std::unique_ptr<Family> reduce_family(const Problem& problem) {
  return std::make_unique<ReduceFamily>(problem);
}

void offer_reductions(const Problem& problem, Families& families) {
  const Region& region = problem.region;
  if (!has_independent_reductions(region) || window_is_better(problem)) return;
  // For integers it takes the place of gemv.
  if (!region.gemm || region.reductions.front().type() == ValueType::integer)
    families.push_back(reduce_family(problem));
}

}  // namespace kernmill::compiler
