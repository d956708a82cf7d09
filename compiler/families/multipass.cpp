// Reductions that go back into their rows, where the rows are too few to fill the device with a block for
// each, as in a batch norm. Each pass is a launch of `reduce`, which can split a row among any number of
// blocks.

#include <deque>

#include <fmt/core.h>

#include "compiler/families/map.hpp"
#include "compiler/families/reduce.hpp"
#include "compiler/families/reduce_launch.hpp"
#include "compiler/region/passes.hpp"

namespace kernmill::compiler {
namespace {

class Multipass final : public Family {
 public:
  explicit Multipass(const Problem& problem) : problem_(problem) {
    int count = 0;
    passes_ = passes_of(
        problem.region,
        [&](DType dtype) {
          return problem.scratch(fmt::format("statistic {}", count++), dtype, problem.region.rows());
        },
        Launches::each_pass);
    for (Region& region : passes_.reducing) {
      Problem& pass = problems_.emplace_back(problem);
      pass.region = std::move(region);
      pass.scratch_prefix = fmt::format("pass {} ", problems_.size());
      reductions_.push_back(reduce_family(pass));
    }
    if (passes_.points) map_.emplace(map_family(problem, *passes_.points));
    const int64_t blocks = problem.region.rows().value() / (RowLayout(problem.region).along_memory ? 1 : 32);
    is_promising_ = blocks <= 2 * problem.model.limits().units;
  }

  std::string_view name() const override { return "multipass"; }
  std::vector<Knob> knobs() const override { return reductions_.front()->knobs(); }
  bool is_promising(const KnobValues& /*knobs*/) const override { return is_promising_; }

  Estimate estimate(const KnobValues& knobs) const override {
    if (8 * std::ssize(passes_.statistics) * problem_.region.rows().high() > problem_.scratch_allowance())
      return "the statistics need too much scratch";
    Estimate total = 0.0;
    for (const auto& reduction : reductions_) total = total + reduction->estimate(knobs);
    return map_ ? total + map_->estimate : total;
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    for (const Memory& memory : passes_.statistics) candidate.buffers.push_back(scratch_buffer(memory));
    for (const auto& reduction : reductions_) reduction->emit(knobs, candidate);
    if (map_) map_->family->emit(map_->values, candidate);
  }

 private:
  /// With a middling block and the widest vector, whatever the sizes are, so that one binary serves every
  /// batch.
  struct FixedMap {
    explicit FixedMap(std::unique_ptr<Family> map)
        : family(std::move(map)),
          knobs(family->knobs()),
          values(knobs, {knobs[0].values[knobs[0].values.size() / 2], knobs[1].values.back(), 1}),
          estimate(family->estimate(values)) {}

    std::unique_ptr<Family> family;
    std::vector<Knob> knobs;
    KnobValues values;
    Estimate estimate;
  };

  const Problem& problem_;
  Passes passes_;
  std::deque<Problem> problems_;
  Families reductions_;
  std::optional<FixedMap> map_;
  bool is_promising_ = false;
};

}  // namespace

void offer_multipass(const Problem& problem, Families& families) {
  if (has_dependent_reductions(problem.region)) families.push_back(std::make_unique<Multipass>(problem));
}

}  // namespace kernmill::compiler
