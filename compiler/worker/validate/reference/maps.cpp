// The nodes that compute each element by itself: inputs and maps.

#include <algorithm>

#include "compiler/worker/validate/coordinates.hpp"
#include "compiler/worker/validate/reference/evaluator.hpp"
#include "compiler/worker/validate/reference/program.hpp"

namespace kernmill::worker {
namespace {

/// In terms of a plain sum.
constexpr double kWorkOfStep = 8;

class InputEvaluator : public Evaluator {
 public:
  InputEvaluator(const primitive::Input& op, const NodeContext& context)
      : Evaluator(context.node),
        pattern_(context.patterns.at(op.tensor.name)),
        strides_(values_of(op.tensor.strides)) {}

 private:
  Interval compute(const Shape& point) const override {
    return element_of(pattern_, pattern_.choice(dot(point, strides_)), type());
  }
  double work_of(const Request& request, Demand& /*demand*/) const override {
    return request.elements * kWorkOfStep;
  }

  const Pattern& pattern_;
  Shape strides_;
};

class MapEvaluator : public Evaluator {
 public:
  MapEvaluator(const primitive::Map& op, const NodeContext& context)
      : Evaluator(context.node), program_(op.value), loads_(program_.loads()), nodes_(context.earlier) {
    const Structure& structure = context.structure;
    if (!structure.has<primitive::Matmul>() && !structure.has<primitive::Convolution>()) return;
    stored_as_ = context.leeway.users_dtype;
    for (const size_t operand : context.node.operands) {
      const Node& source = structure.graph().node(operand);
      if (stored_as_ && !source.operands.empty() && source.value.type() == ValueType::real)
        stored_.push_back(operand);
    }
  }

 private:
  Interval compute(const Shape& point) const override {
    return program_.run(point, [this](size_t source, const Shape& at) { return load(source, at); });
  }

  Interval load(size_t source, const Shape& at) const {
    const Evaluator& node = *nodes_[source];
    for (size_t axis = 0; axis < at.size(); ++axis) {
      if (at[axis] < 0 || at[axis] >= node.shape()[axis]) return {};
    }
    const Interval element = node.at(at);
    return std::ranges::count(stored_, source) > 0 ? element.through(*stored_as_) : element;
  }

  double work_of(const Request& request, Demand& demand) const override {
    for (const auto& [source, follows] : loads_) {
      AxisSet varied = 0;
      for (size_t axis = 0; axis < follows.size(); ++axis)
        varied |= (follows[axis] & request.varied) != 0 ? AxisSet{1} << axis : 0;
      demand.ask(source, {request.elements, varied});
    }
    return request.elements * kWorkOfStep * static_cast<double>(program_.steps());
  }

  Program program_;
  std::vector<Program::Load> loads_;
  const std::vector<std::unique_ptr<Evaluator>>& nodes_;
  /// A user's kernel may round a product to its own dtype before the bias, and again before the epilogue.
  std::vector<size_t> stored_;
  std::optional<DType> stored_as_;
};

}  // namespace

std::unique_ptr<Evaluator> make_evaluator(const primitive::Input& op, const NodeContext& context) {
  return std::make_unique<InputEvaluator>(op, context);
}

std::unique_ptr<Evaluator> make_evaluator(const primitive::Map& op, const NodeContext& context) {
  return std::make_unique<MapEvaluator>(op, context);
}

}  // namespace kernmill::worker
