#include "core/graph.hpp"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace kernmill {
namespace {

using primitive::Reduce;

void check_limits(const Sizes& shape) {
  Shape largest;
  for (const Size& size : shape) {
    largest.push_back(size.high());
    if (size.is_ranged() && size.low() < 1) {
      throw Error(ErrorCode::invalid_workload,
                  fmt::format("the size {} may be {}, but a size with a range must be at least 1",
                              to_string(size), size.low()));
    }
  }
  if (!within_size_limit(largest)) {
    throw Error(ErrorCode::invalid_workload,
                fmt::format("a result would be {}, which is past the limit of {} elements", to_string(shape),
                            kMaxElements));
  }
}

ValueType result_type(const Primitive& op, const std::vector<Value>& operands) {
  if (const auto* reduce = std::get_if<Reduce>(&op)) {
    if (reduce->kind == Reduce::Kind::argmax || reduce->kind == Reduce::Kind::argmin)
      return ValueType::integer;
    if (reduce->kind == Reduce::Kind::mean || reduce->kind == Reduce::Kind::variance) return ValueType::real;
  }
  return std::ranges::count(operands, ValueType::real, &Value::type) > 0 ? ValueType::real
                                                                         : ValueType::integer;
}

/// Sets `to[first]` and on to the coordinates of a row-major position among those axes.
void unravel(const Expression& position, const Sizes& extents, size_t first, Expressions& to) {
  const Sizes strides = row_major_strides(extents);
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis].is(1)) continue;
    const Expression quotient = call(Op::floor_div, position, strides[axis]);
    to[first + axis] = axis == 0 ? quotient : call(Op::mod, quotient, extents[axis]);
  }
}

}  // namespace

Expression Value::broadcast_at(const Expressions& point) const {
  Expressions own(point.end() - std::ssize(shape), point.end());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    // A batch of 1 is not repeated along a batch of 1, or its code would serve no other.
    if (shape[axis].is(1) || (shape[axis] == 1 && own[axis].bounds().high > 0)) own[axis] = 0;
  }
  return at(std::move(own));
}

std::vector<bool> Graph::live_nodes() const {
  std::vector<bool> live(nodes_.size());
  for (const Output& output : outputs_) live[output.node] = true;
  for (size_t id = nodes_.size(); id-- > 0;) {
    if (!live[id]) continue;
    for (const size_t operand : nodes_[id].operands) live[operand] = true;
  }
  return live;
}

std::set<std::string> Graph::updated_inputs() const {
  std::set<std::string_view> written;
  for (const Output& output : outputs_) written.insert(output.tensor.name);
  std::set<std::string> updated;
  for (const Node& node : nodes_) {
    const auto* input = std::get_if<primitive::Input>(&node.op);
    if (input != nullptr && written.contains(input->tensor.name)) updated.insert(input->tensor.name);
  }
  return updated;
}

Value Graph::append(Primitive op, std::vector<size_t> operands, DType dtype, const Sizes& shape) {
  check_limits(shape);
  return nodes_.emplace_back(Node{std::move(op), std::move(operands), {nodes_.size(), dtype, shape}}).value;
}

Value Graph::input(const TensorView& tensor) {
  return append(primitive::Input{tensor}, {}, tensor.dtype, tensor.shape);
}

Value Graph::map(const Sizes& shape, const std::function<Expression(const Expressions&)>& value) {
  check_limits(shape);
  const Expressions point = point_of(shape);
  const Expression expression = value(point);
  if (expression.op() == Op::load) {
    const Value& source = nodes_[expression.source()].value;
    if (source.shape == shape && source.at(point).id() == expression.id()) return source;
  }
  std::set<size_t> operands;
  for (const Expression& node : nodes_of(expression)) {
    if (node.op() == Op::load) operands.insert(node.source());
  }
  return append(primitive::Map{expression}, {operands.begin(), operands.end()},
                widest_dtype(expression.type()), shape);
}

Value Graph::cast(const Value& x, DType dtype) {
  if (x.dtype == dtype) return x;
  return map(x.shape, [&](const Expressions& point) { return x.at(point).cast(dtype); });
}

Value Graph::reshape(const Value& x, const Sizes& shape) {
  return map(shape, [&](const Expressions& point) { return x.at(reshaped(point, shape, x.shape)); });
}

Value Graph::reduce(const Value& x, Reduce op) {
  Sizes kept;
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    if (!std::ranges::binary_search(op.axes, axis)) kept.push_back(x.shape[axis]);
  }
  return add(std::move(op), {x}, kept);
}

Value Graph::attend(primitive::Attention op, const std::vector<Value>& tensors, const Sizes& shape) {
  const Sizes& q = tensors.front().shape;
  check_limits({q[0], q[1], q[2], op.keys});
  std::vector<size_t> operands(tensors.size());
  std::ranges::transform(tensors, operands.begin(), &Value::node);
  for (const Expression& node : nodes_of(op.expressions())) {
    if (node.op() == Op::load && std::ranges::count(operands, node.source()) == 0)
      operands.push_back(node.source());
  }
  return append(std::move(op), std::move(operands), DType::float32, shape);
}

Value Graph::add(Primitive op, const std::vector<Value>& operands, const Sizes& shape) {
  std::vector<size_t> ids;
  ids.reserve(operands.size());
  for (const Value& operand : operands)
    ids.push_back((operand.type() == ValueType::boolean ? cast(operand, DType::int64) : operand).node);
  const ValueType type = result_type(op, operands);
  return append(std::move(op), std::move(ids), widest_dtype(type), shape);
}

void Graph::add_output(TensorView tensor, const Value& value) {
  outputs_.push_back({std::move(tensor), value.node});
}

Expressions point_of(const Sizes& shape) {
  Expressions point;
  for (const Size& extent : shape) point.push_back(Expression::index(point.size(), extent));
  return point;
}

Expression flat_index(const Expressions& point, const Sizes& shape) {
  Expression position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) position = position * shape[axis] + point[axis];
  return position;
}

Expressions reshaped(const Expressions& point, const Sizes& from, const Sizes& to) {
  Expressions result(to.size(), 0);
  if (product(to) == 0) return result;
  // Each turn takes the shortest runs of axes that have equally many elements.
  for (size_t i = 0, j = 0;;) {
    while (i < from.size() && from[i].is(1)) ++i;
    while (j < to.size() && to[j].is(1)) ++j;
    if (i == from.size() || j == to.size()) return result;
    Expression position = point[i];
    Size taken = from[i++];
    const size_t first = j;
    Sizes run{to[j++]};
    while (taken != product(run) && (i < from.size() || j < to.size())) {
      if (j == to.size() || (i < from.size() && taken.value() < product(run).value())) {
        position = position * from[i] + point[i];
        taken = taken * from[i++];
      } else {
        run.push_back(to[j++]);
      }
    }
    unravel(position, run, first, result);
  }
}

}  // namespace kernmill
