#include "compiler/families/reduction.hpp"

#include <algorithm>

namespace kernmill::compiler {
namespace {

std::string_view kind_macro(Reduce::Kind kind) {
  switch (kind) {
    case Reduce::Kind::max: return "MAXIMUM";
    case Reduce::Kind::min: return "MINIMUM";
    default: return "SUM";
  }
}

}  // namespace

Reduction::Reduction(const Problem& problem, Pointwise terms, const std::vector<bool>& reduced,
                     Reduce::Kind kind, Size divisor)
    : problem_(problem),
      terms_(std::move(terms)),
      epilogue_(epilogue_of(problem)),
      kind_(kind),
      divisor_(divisor) {
  const Sizes strides = strides_of(terms_.shape);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    (reduced[axis] ? reduced_ : kept_).push_back({terms_.shape[axis], {strides[axis]}});
    if (!terms_.shape[axis].is(1)) along_memory_ = reduced[axis];
  }
  kept_ = merged(kept_);
  reduced_ = merged(reduced_);
}

int64_t Reduction::widest_vector() const {
  const Axes& fastest = along_memory_ ? reduced_ : kept_;
  return fastest.empty() ? 1 : widest_dividing(fastest.back().extent, problem_.widest_vector());
}

Team Reduction::team(const Spread& spread) const {
  Team team{spread.threads, spread.lanes, along_memory_, spread.unroll};
  team.cover(ceil_div(ceil_div(terms(), along_memory_ ? spread.vector : 1), splits_size(spread.splits)));
  return team;
}

int64_t Reduction::blocks(const Spread& spread) const {
  return spread.splits *
         ceil_div(results().value(), team(spread).teams() * (along_memory_ ? 1 : spread.vector));
}

Estimate Reduction::estimate(const Spread& spread) const {
  if (spread.lanes > spread.threads) return "a team is larger than the block";
  const Team layout = team(spread);
  const int64_t held = along_memory_ ? 1 : spread.vector;
  if (layout.shared_bytes(held) > problem_.model.static_shared_bytes()) return "too little shared memory";

  const auto steps = static_cast<double>(layout.steps.value());
  const auto inputs = static_cast<double>(terms_.inputs.size());
  const auto element = static_cast<double>(problem_.element_bytes());
  const Axes& far = along_memory_ ? kept_ : reduced_;
  const double far_bytes = far.empty() ? 0 : element * static_cast<double>(far.back().step.offset.value());
  const double step_instructions = terms_.instructions(spread.vector) +
                                   (2 * static_cast<double>(spread.vector)) +
                                   (5 * static_cast<double>(reduced_.size()));
  // A CPU's work-items run one after another, so it is each one's own walk that must follow memory.
  const double strides_across = problem_.model.is_cpu() && !along_memory_ ? 4 : 1;
  return problem_.model.time_us(
      {.blocks = blocks(spread),
       .threads = spread.threads,
       .registers = 20 + (spread.vector * (2 + (spread.unroll * std::ssize(terms_.inputs)))),
       .shared_bytes = layout.shared_bytes(held),
       .instructions =
           30 + (strides_across * steps * step_instructions) + layout.combining_instructions(held),
       .round_trips = steps / static_cast<double>(spread.unroll),
       .l1_cycles = steps * inputs * static_cast<double>(spread.threads) / 32 *
                    layout.load_cycles(element * static_cast<double>(spread.vector), far_bytes),
       .memory_bytes =
           terms_.bytes(problem_) + (4 * static_cast<double>(spread.splits * results().value()))});
}

void Reduction::emit(const Spread& spread, Candidate& candidate) const {
  const bool is_last = spread.splits == 1;
  const Team layout = team(spread);
  const int64_t covered = spread.splits * layout.steps.value() * spread.lanes * spread.vector;
  KernelWriter writer(problem_,
                      std::max({terms_.points().value(), covered, spread.splits * results().value()}));
  define_pointwise(writer, "compute", terms_, spread.vector);
  define_pointwise(writer, "epilogue", is_last ? epilogue_ : unchanged(), along_memory_ ? 1 : spread.vector);
  define_offset(writer, "kept_offset", kept_);
  define_offset(writer, "reduced_offset", reduced_);
  layout.define(writer);

  const Memory out = is_last ? Memory{problem_.output().name} : SplitK::memory();
  writer.define("OUT", writer.write(out));
  writer.define("STORE", out.store());
  writer.define("KIND", kind_macro(kind_));
  writer.define("RESULTS", results());
  writer.define("TERMS", terms());
  writer.define("SPLITS", splits_size(spread.splits));
  writer.define("VECTOR", spread.vector);
  writer.define("DIVISOR", is_last ? divisor_ : 1);
  candidate.steps.push_back(std::move(writer).finish("reduce.cl", blocks(spread), spread.threads));
}

SplitK::SplitK(const Problem& problem, Reduce::Kind kind, Size divisor)
    : problem_(problem),
      kind_(kind),
      divisor_(divisor),
      elements_(product(problem.shape_of(problem.output().name))) {
  for (const int64_t splits : splits_knob().values) {
    if (splits == 1) {
      estimates_[splits] = 0.0;
    } else if (elements_.value() > problem.scratch_allowance() / (4 * splits)) {
      estimates_[splits] = "the partial sums need too much scratch";
    } else {
      const auto [reduction, spread] = launch(splits);
      estimates_[splits] = reduction.estimate(spread);
    }
  }
}

std::pair<Reduction, Reduction::Spread> SplitK::launch(int64_t splits) const {
  const Sizes shape{Size::varying(splits), elements_};
  Reduction reduction(
      problem_, {shape, input_expression("share"), {{"share", memory(), axes_of(shape, strides_of(shape))}}},
      {true, false}, kind_, divisor_);
  // Only two layouts, so that most numbers of splits share this kernel as they do the first.
  constexpr int64_t kFewSplits = 16;
  const int64_t threads = block_sizes(problem_.model, 128, 128).back();
  const int64_t lanes = problem_.model.is_cpu() || splits <= kFewSplits ? 1 : elements_.is(1) ? threads : 8;
  const Reduction::Spread spread{.threads = threads,
                                 .lanes = std::min(lanes, threads),
                                 .vector = std::min<int64_t>(4, reduction.widest_vector()),
                                 .unroll = 4};
  return {std::move(reduction), spread};
}

Estimate SplitK::estimate(int64_t splits) const { return estimates_.at(splits); }

void SplitK::emit(int64_t splits, Candidate& candidate) const {
  if (splits == 1) return;
  candidate.buffers.push_back(
      {{memory().buffer, DType::float32, {splits, elements_.value()}}, Role::scratch});
  const auto [reduction, spread] = launch(splits);
  reduction.emit(spread, candidate);
}

}  // namespace kernmill::compiler
