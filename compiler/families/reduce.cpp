// The reduce operator, and pooling whose window is the whole image.

#include "compiler/families/reduction.hpp"

namespace kernmill::compiler {
namespace {

class ReduceFamily final : public Family {
 public:
  ReduceFamily(const Problem& problem, const Pointwise& terms, const std::vector<bool>& reduced,
               Reduce::Kind kind)
      : problem_(problem),
        reduction_(problem, terms, reduced, kind, divisor(terms, reduced, kind)),
        split_k_(problem, kind, divisor(terms, reduced, kind)) {}

  std::string_view name() const override { return "reduce"; }

  std::vector<Knob> knobs() const override {
    const std::vector<int64_t> threads = block_sizes(problem_.model, 64, 1024);
    return {{"threads", threads},
            {"lanes", powers_of_two(1, threads.back())},
            {"unroll", {1, 2, 4, 8}},
            splits_knob()};
  }

  Estimate estimate(const KnobValues& knobs) const override {
    return split_k_.estimate(knobs["splits"]) + reduction_.estimate(spread(knobs));
  }

  void emit(const KnobValues& knobs, Candidate& candidate) const override {
    reduction_.emit(spread(knobs), candidate);
    split_k_.emit(knobs["splits"], candidate);
  }

 private:
  static Size divisor(const Pointwise& terms, const std::vector<bool>& reduced, Reduce::Kind kind) {
    Size count = 1;
    for (size_t axis = 0; axis < reduced.size(); ++axis) {
      if (reduced[axis] && kind == Reduce::Kind::mean) count = count * terms.shape[axis];
    }
    return count;
  }

  Reduction::Spread spread(const KnobValues& knobs) const {
    return {knobs["threads"], knobs["lanes"], reduction_.widest_vector(), knobs["unroll"], knobs["splits"]};
  }

  const Problem& problem_;
  Reduction reduction_;
  SplitK split_k_;
};

/// The shape that all inputs broadcast to.
Sizes common_shape(const Problem& problem) {
  Sizes common;
  for (const Tensor& input : problem.workload.inputs()) {
    const Sizes shape = problem.shape_of(input.name);
    if (shape.size() > common.size()) common.insert(common.begin(), shape.size() - common.size(), 1);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Size& size = common[common.size() - shape.size() + axis];
      if (size.is(1) || shape[axis].value() > size.value()) size = shape[axis];
    }
  }
  return common;
}

bool covers_image(const Pool& pool, const Shape& image) {
  const size_t h = pool.layout == Layout::nchw ? 2 : 1;
  const Window& window = pool.window;
  return window.kernel == Pair{image[h], image[h + 1]} && window.dilation == Pair{1, 1} &&
         window.pad_begin == Pair{0, 0} && window.pad_end == Pair{0, 0};
}

}  // namespace

void offer_reductions(const Problem& problem, Families& families) {
  if (const auto* reduce = std::get_if<Reduce>(&problem.workload.op())) {
    const Sizes shape = common_shape(problem);
    std::vector<bool> reduced(shape.size());
    for (const int axis : reduce->axes) reduced[static_cast<size_t>(axis)] = true;
    families.push_back(std::make_unique<ReduceFamily>(
        problem, broadcast_pointwise(problem, reduce->expr, shape), reduced, reduce->kind));
  }
  const auto* pool = std::get_if<Pool>(&problem.workload.op());
  if (pool != nullptr && covers_image(*pool, problem.workload.input("x")->shape)) {
    const bool first = pool->layout == Layout::nchw;
    families.push_back(std::make_unique<ReduceFamily>(
        problem, broadcast_pointwise(problem, input_expression("x"), problem.shape_of("x")),
        std::vector<bool>{false, !first, true, first},
        pool->mode == Pool::Mode::max ? Reduce::Kind::max : Reduce::Kind::mean));
  }
}

}  // namespace kernmill::compiler
