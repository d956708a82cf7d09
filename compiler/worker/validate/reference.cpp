#include "compiler/worker/validate/reference.hpp"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include <fmt/core.h>

#include "compiler/worker/validate/formulas.hpp"

namespace kernmill::worker {
namespace {

Formula formula(const Elementwise& op, const Operands& operands) {
  return [&op, operands](int64_t index) {
    const Shape at = unravel(index, operands.output.shape);
    return evaluate(op.expr, [&](const std::string& name) { return operands.broadcast_at(name, at); });
  };
}

Formula formula(const Transpose& op, const Operands& operands) {
  return [&op, operands](int64_t index) {
    const Shape to = unravel(index, operands.output.shape);
    Shape from(to.size());
    for (size_t axis = 0; axis < to.size(); ++axis) from.at(op.perm[axis]) = to[axis];
    return operands.broadcast_at("x", from);
  };
}

Formula formula(const CustomKernel&, const Operands&) {
  throw std::logic_error("the host cannot compute a user's kernel");
}

int64_t convolution_terms(const Convolution& op, const Workload& workload, const Tensor& output) {
  const Shape& w = workload.input("w")->shape;
  if (output.name == "dw") return element_count(workload.input("dy")->shape) / std::max<int64_t>(w[0], 1);
  if (op.kind == Convolution::Kind::forward) return w[1] * w[2] * w[3];
  return w[0] / op.groups * op.window.kernel[0] * op.window.kernel[1];
}

}  // namespace

Interval element_of(const Pattern& pattern, int64_t index) {
  const double value = pattern.at(index);
  return pattern.uncertainty > 0 ? Interval::around(value, pattern.uncertainty * std::abs(value))
                                 : Interval::operand(value);
}

Interval Operands::broadcast_at(const std::string& input, const Shape& coordinates) const {
  return element_of(pattern(input), dot(coordinates, broadcast_strides(shape(input), coordinates.size())));
}

Interval Sum::bounded(double tolerance, bool whole) const {
  if ((whole && magnitudes <= 1 << 24) || !std::isfinite(total)) return Interval::exactly(total);
  // The root of the squares is the size of such a sum when it does not happen to cancel. The factor keeps
  // this within the tolerance of the whole tensor even when an epilogue zeroes half of that.
  return Interval::around(total, 0.7 * tolerance * (std::abs(total) + std::sqrt(squares)));
}

Shape broadcast_strides(const Shape& shape, size_t rank) {
  Shape strides(rank, 0);
  int64_t stride = 1;
  for (size_t back = 1; back <= shape.size(); ++back) {
    const int64_t size = shape[shape.size() - back];
    if (size != 1) strides.at(rank - back) = stride;
    stride *= size;
  }
  return strides;
}

int64_t dot(const Shape& coordinates, const Shape& strides) {
  return std::inner_product(coordinates.begin(), coordinates.end(), strides.begin(), int64_t{0});
}

Formula formula_for(const Workload& workload, const Tensor& output, const Patterns& patterns) {
  return std::visit([&](const auto& op) { return formula(op, Operands{workload, output, patterns}); },
                    workload.op());
}

int64_t terms_of(const Workload& workload, const Tensor& output) {
  const Operator& op = workload.op();
  if (const auto* convolution = std::get_if<Convolution>(&op))
    return convolution_terms(*convolution, workload, output);
  if (std::holds_alternative<Dense>(op)) return workload.input("w")->shape[1];
  if (const auto* matmul = std::get_if<Matmul>(&op)) {
    return workload.input("a")->shape.end()[matmul->transpose_a ? -2 : -1];
  }
  if (std::holds_alternative<Reduce>(op)) {
    return element_count(broadcast_shape(workload)) / std::max<int64_t>(element_count(output.shape), 1);
  }
  if (const auto* pool = std::get_if<Pool>(&op)) return pool->window.kernel[0] * pool->window.kernel[1];
  if (output.shape.empty()) return 1;
  if (const auto* softmax = std::get_if<Softmax>(&op)) return output.shape.at(softmax->axis);
  if (const auto* norm = std::get_if<Norm>(&op))
    return element_count({output.shape.begin() + norm->axis, output.shape.end()});
  return 1;
}

bool is_sum(const Workload& workload) {
  const Operator& op = workload.op();
  if (const auto* reduce = std::get_if<Reduce>(&op)) {
    return reduce->kind == Reduce::Kind::sum || reduce->kind == Reduce::Kind::mean;
  }
  if (const auto* pool = std::get_if<Pool>(&op)) return pool->mode == Pool::Mode::avg;
  return std::holds_alternative<Convolution>(op) || std::holds_alternative<Dense>(op) ||
         std::holds_alternative<Matmul>(op);
}

double tolerance_of(DType dtype) {
  switch (dtype) {
    case DType::float64: return 1e-9;
    case DType::float32: return 3e-5;
    case DType::float16: return 1e-3;
    case DType::bfloat16: return 8e-3;
    default: return 0;
  }
}

double tolerance_of(const Workload& workload) {
  return std::max(tolerance_of(workload.dtype()), workload.allows_tf32() ? 4e-3 : 0);
}

std::string describe_operands(const Workload& workload, const Patterns& patterns, int64_t index) {
  if (!std::holds_alternative<Elementwise>(workload.op())) return {};
  const Operands operands{workload, workload.outputs().front(), patterns};
  const Shape at = unravel(index, operands.output.shape);
  std::string text;
  for (const Tensor& input : workload.used_inputs()) {
    text += fmt::format("{} {} = {:.8g}", text.empty() ? " for" : ",", input.name,
                        operands.broadcast_at(input.name, at).value);
  }
  return text;
}

Shape broadcast_shape(const Workload& workload) {
  Shape shape;
  for (const Tensor& input : workload.inputs()) shape = broadcast(shape, input.shape).value();
  return shape;
}

Shape unravel(int64_t index, const Shape& shape) {
  Shape coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    coordinates[axis] = index % shape[axis];
    index /= shape[axis];
  }
  return coordinates;
}

}  // namespace kernmill::worker
