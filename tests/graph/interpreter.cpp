#include "tests/graph/interpreter.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <stdexcept>

namespace kernmill::compiler::graph::test {
namespace {

struct Array {
  Shape shape;
  std::vector<double> values;

  explicit Array(Shape sizes) : shape(std::move(sizes)), values(element_count(shape)) {}

  /// Empty if the point lies outside.
  std::optional<int64_t> position_of(const Shape& point) const {
    int64_t position = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (point[axis] < 0 || point[axis] >= shape[axis]) return std::nullopt;
      position = position * shape[axis] + point[axis];
    }
    return position;
  }
  double at(const Shape& point) const {
    const auto position = position_of(point);
    return position ? values[*position] : 0;
  }
  /// The elements that differ from `point` only along these axes.
  std::vector<double> row(Shape point, const std::vector<size_t>& axes) const {
    Shape extents;
    for (const size_t axis : axes) extents.push_back(shape[axis]);
    std::vector<double> terms;
    for (int64_t i = 0; i < element_count(extents); ++i) {
      const Shape along = point_at(i, extents);
      for (size_t j = 0; j < axes.size(); ++j) point[axes[j]] = along[j];
      terms.push_back(at(point));
    }
    return terms;
  }
};

double cast_to(DType dtype, ValueType from, double value) {
  if (is_float(dtype)) return rounded(dtype, value);
  return static_cast<double>(from == ValueType::real ? cast_to_integer(dtype, value)
                                                     : cast_to_integer(dtype, static_cast<int64_t>(value)));
}

double mean_of(const std::vector<double>& terms) {
  return std::reduce(terms.begin(), terms.end()) / static_cast<double>(terms.size());
}

double spread_of(std::vector<double> terms, double centre) {
  for (double& term : terms) term = (term - centre) * (term - centre);
  return mean_of(terms);
}

/// Gives one element of a node from the nodes before it.
struct Element {
  const std::vector<Array>& arrays;
  const Node& node;
  const Shape& point;

  const Array& operand(size_t position) const { return arrays[node.operands[position]]; }

  double of(const Expression& value) const {
    std::array<double, 3> x{};
    Shape coordinates;
    for (size_t i = 0; i < value.operands().size(); ++i) {
      const double operand = of(value.operands()[i]);
      if (value.op() == Op::load) coordinates.push_back(static_cast<int64_t>(operand));
      if (i < x.size()) x.at(i) = operand;
    }
    switch (value.op()) {
      case Op::constant:
        return value.type() == ValueType::real ? value.real() : static_cast<double>(value.size().value());
      case Op::index: return static_cast<double>(point[value.source()]);
      case Op::load: return arrays[value.source()].at(coordinates);
      case Op::cast: return cast_to(value.dtype(), value.operands()[0].type(), x[0]);
      default: break;
    }
    if (value.operands().back().type() == ValueType::real) return apply_real(value.op(), x[0], x[1], x[2]);
    const auto whole = [&](size_t i) { return static_cast<int64_t>(x.at(i)); };
    return static_cast<double>(apply_integer(value.op(), whole(0), whole(1), whole(2)));
  }

  double operator()(const primitive::Map& op) const { return of(op.value); }

  double operator()(const primitive::Reduce& op) const {
    using enum primitive::Reduce::Kind;
    Shape start = point;
    for (const size_t axis : op.axes) start.insert(start.begin() + static_cast<ptrdiff_t>(axis), 0);
    const std::vector<double> terms = operand(0).row(start, op.axes);
    switch (op.kind) {
      case sum: return std::reduce(terms.begin(), terms.end());
      case mean: return mean_of(terms);
      case max: return std::ranges::max(terms);
      case min: return std::ranges::min(terms);
      case argmax: return static_cast<double>(std::ranges::max_element(terms) - terms.begin());
      case argmin: return static_cast<double>(std::ranges::min_element(terms) - terms.begin());
      default: return spread_of(terms, mean_of(terms));
    }
  }

  double operator()(const primitive::Scan& op) const {
    const std::vector<double> terms = operand(0).row(point, {op.axis});
    const auto own = terms.begin() + point[op.axis];
    return op.reverse ? std::reduce(own, terms.end()) : std::reduce(terms.begin(), own + 1);
  }

  double operator()(const primitive::Scatter& op) const {
    const bool is_sum = op.kind == primitive::Scatter::Kind::sum;
    const std::vector<double> targets = operand(0).row(point, {op.axis});
    const std::vector<double> updates = operand(1).row(point, {op.axis});
    double result = is_sum ? 0 : -0x1p62;
    for (size_t i = 0; i < targets.size(); ++i) {
      if (static_cast<int64_t>(targets[i]) == point[op.axis])
        result = is_sum ? result + updates[i] : std::max(result, updates[i]);
    }
    return result;
  }

  double operator()(const primitive::Softmax& op) const {
    double sum = 0;
    for (const double term : operand(0).row(point, {op.axis})) sum += std::exp(term - operand(0).at(point));
    return op.log ? -std::log(sum) : 1 / sum;
  }

  double operator()(const primitive::Normalize& op) const {
    const std::vector<double> terms = operand(0).row(point, op.axes);
    const double centre = op.centred ? mean_of(terms) : 0;
    return (operand(0).at(point) - centre) / std::sqrt(spread_of(terms, centre) + op.epsilon);
  }

  double operator()(const primitive::Matmul& op) const {
    const auto line = [&](const Array& matrices, int64_t outer, bool k_is_last) {
      Shape start(point.end() - std::ssize(matrices.shape), point.end());
      for (size_t axis = 0; axis < start.size(); ++axis)
        start[axis] = std::min(start[axis], matrices.shape[axis] - 1);
      start.end()[k_is_last ? -2 : -1] = outer;
      return matrices.row(start, {start.size() - (k_is_last ? 1 : 2)});
    };
    const std::vector<double> a = line(operand(0), point.end()[-2], !op.transpose_a);
    return std::inner_product(a.begin(), a.end(), line(operand(1), point.back(), op.transpose_b).begin(),
                              0.0);
  }

  /// Two dimensions, one group and the channels first are all that these tests need.
  double operator()(const primitive::Convolution& op) const {
    using enum primitive::Convolution::Direction;
    const Shape own = values_of(node.value.shape);
    const Shape& y = op.direction == forward ? own : operand(op.direction == data_gradient ? 0 : 1).shape;
    const Shape& w = op.direction == filter_gradient ? own : operand(1).shape;
    // n, k, the two of a feature, c, and the two of a tap. The element itself fixes some.
    Shape free{y[0], y[1], y[2], y[3], w[1], w[2], w[3]};
    const std::vector<size_t> fixed =
        op.direction == forward
            ? std::vector<size_t>{0, 1, 2, 3}
            : (op.direction == filter_gradient ? std::vector<size_t>{1, 4, 5, 6} : std::vector<size_t>{0, 4});
    for (const size_t loop : fixed) free[loop] = 1;
    double sum = 0;
    for (int64_t step = 0; step < element_count(free); ++step) {
      Shape i = point_at(step, free);
      for (size_t axis = 0; axis < fixed.size(); ++axis) i[fixed[axis]] = point[axis];
      const Shape in_x{i[0], i[4], pixel(op.window[0], i[2], i[5]), pixel(op.window[1], i[3], i[6])};
      const Shape in_y{i[0], i[1], i[2], i[3]};
      const Shape in_w{i[1], i[4], i[5], i[6]};
      if (op.direction == forward) sum += operand(0).at(in_x) * operand(1).at(in_w);
      if (op.direction == filter_gradient) sum += operand(0).at(in_x) * operand(1).at(in_y);
      if (op.direction == data_gradient && in_x == point) sum += operand(0).at(in_y) * operand(1).at(in_w);
    }
    return sum;
  }

  double operator()(const primitive::Pool& op) const {
    const bool is_max = op.kind == primitive::Pool::Kind::max;
    double result = is_max ? -HUGE_VAL : 0;
    for (int64_t tap = 0; tap < op.window[0].kernel * op.window[1].kernel; ++tap) {
      const Shape at{point[0], point[1], pixel(op.window[0], point[2], tap / op.window[1].kernel),
                     pixel(op.window[1], point[3], tap % op.window[1].kernel)};
      if (operand(0).position_of(at))
        result = is_max ? std::max(result, operand(0).at(at)) : result + operand(0).at(at);
    }
    return result;
  }

  double operator()(const auto& /*op*/) const {
    throw std::logic_error("the tests' interpreter lacks a primitive");
  }

  static int64_t pixel(const WindowAxis& axis, int64_t position, int64_t tap) {
    return position * axis.stride + tap * axis.dilation - axis.pad_begin;
  }
};

}  // namespace

Shape point_at(int64_t position, const Shape& shape) {
  Shape point(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) point[axis] = position % shape[axis];
  return point;
}

Arrays interpret(const Graph& graph, const Arrays& inputs) {
  const std::vector<bool> live = graph.live_nodes();
  std::vector<Array> arrays;
  for (const Node& node : graph.nodes()) {
    Array array(values_of(node.value.shape));
    const auto* input = std::get_if<primitive::Input>(&node.op);
    for (size_t i = 0; live[node.value.node] && i < array.values.size(); ++i) {
      const double value =
          input != nullptr
              ? inputs.at(input->tensor.name).at(i)
              : std::visit(Element{arrays, node, point_at(static_cast<int64_t>(i), array.shape)}, node.op);
      array.values[i] = node.value.type() == ValueType::real ? rounded(DType::float32, value) : value;
    }
    arrays.push_back(std::move(array));
  }
  Arrays outputs;
  for (const auto& [tensor, node] : graph.outputs()) {
    std::vector<double>& values = outputs[tensor.name] = arrays[node].values;
    for (double& value : values) value = cast_to(tensor.dtype, graph.node(node).value.type(), value);
  }
  return outputs;
}

}  // namespace kernmill::compiler::graph::test
