// Softmax, and the norms.

#include <array>
#include <cmath>

#include <fmt/format.h>

#include "core/limits.hpp"
#include "core/operators/reader.hpp"

namespace kernmill {
namespace {

using primitive::Normalize;
using primitive::Reduce;

Value read_x(OperatorReader& reader, size_t min_rank, std::string_view form) {
  Value x = reader.input("x", min_rank, kMaxRank, form);
  reader.require_float("x", "this operator needs floats");
  reader.set_batch_axis("x", 0);
  return x;
}

double read_epsilon(OperatorReader& reader) {
  const auto field = reader.workload().find("epsilon");
  const double epsilon = field ? std::abs(field->number(0, 1e38)) : 1e-5;  // Not -0.
  reader.keep("epsilon", epsilon);
  return epsilon;
}

/// Applies the inputs `scale` and `bias`, which cover the axes from `first` to below `last`.
Value scaled(OperatorReader& reader, const Value& x, size_t first, size_t last, std::string_view reason) {
  const auto covered = [&]<class List>(const List& all) {
    return List(all.begin() + static_cast<ptrdiff_t>(first), all.begin() + static_cast<ptrdiff_t>(last));
  };
  const auto read = [&](std::string_view name) {
    const std::optional<Value> input = reader.optional_input(name, covered(x.shape), reason);
    if (input && first == 0) reader.set_batch_axis(name, 0);
    return input;
  };
  const std::optional<Value> scale = read("scale");
  const std::optional<Value> bias = read("bias");
  return reader.graph().map(x.shape, [&](const Expressions& point) {
    const Expression product = scale ? x.at(point) * scale->at(covered(point)) : x.at(point);
    return bias ? product + bias->at(covered(point)) : product;
  });
}

/// Normalises over the axes, and offers their statistics as results.
void normalize_with_statistics(OperatorReader& reader, const Value& x, const Normalize& op,
                               const std::function<Value(const Value&)>& finish) {
  Graph& graph = reader.graph();
  reader.result("out", finish(graph.add(op, {x}, x.shape)));
  reader.result("mean", graph.reduce(x, {Reduce::Kind::mean, op.axes}), DType::float32);
  reader.result("variance", graph.reduce(x, {Reduce::Kind::variance, op.axes}), DType::float32);
}

void read_softmax(OperatorReader& reader) {
  reader.expect({"axis", "log"}, {"x"});
  const Value x = read_x(reader, 1, "a shape with at least one axis");
  reader.result("out", reader.graph().add(primitive::Softmax{reader.axis(x.shape, -1), reader.flag("log")},
                                          {x}, x.shape));
}

template <bool kCentred>
void read_layer_norm(OperatorReader& reader) {
  reader.expect({"axis", "epsilon"}, {"x", "scale", "bias"},
                kCentred ? Names{"out", "mean", "variance"} : Names{"out"});
  const Value x = read_x(reader, 1, "a shape with at least one axis");
  const size_t axis = reader.axis(x.shape, -1);
  normalize_with_statistics(
      reader, x, {all_axes(x.shape, axis), kCentred, read_epsilon(reader)},
      [&](const Value& y) { return scaled(reader, y, axis, x.rank(), "the normalised axes of x"); });
}

size_t read_channel_axis(OperatorReader& reader, const Value& x) {
  const size_t axis = reader.axis(x.shape, 1);
  if (axis == 0)
    reader.workload().at("axis").fail("axis 0 is the batch; \"axis\" names that of the channels");
  return axis;
}

void read_group_norm(OperatorReader& reader) {
  reader.expect({"groups", "axis", "epsilon"}, {"x", "scale", "bias"}, {"out", "mean", "variance"});
  const Value x = read_x(reader, 2, "[N, C, ...]");
  const size_t axis = read_channel_axis(reader, x);
  const int64_t channels = reader.fixed_size("x", axis);
  const Field field = reader.workload().at("groups");
  const int64_t groups = field.integer(1, kMaxWindowAttribute);
  if (channels % groups != 0) field.must_be(fmt::format("a divisor of the {} channels", channels));
  reader.keep("groups", groups);

  Sizes grouped = with_item(x.shape, axis, channels / groups);
  grouped.insert(grouped.begin() + static_cast<ptrdiff_t>(axis), groups);
  std::vector<size_t> axes = all_axes(grouped, 1);
  std::erase(axes, axis);
  Graph& graph = reader.graph();
  normalize_with_statistics(
      reader, graph.reshape(x, grouped), {axes, true, read_epsilon(reader)}, [&](const Value& y) {
        return scaled(reader, graph.reshape(y, x.shape), axis, axis + 1, "one for each channel");
      });
}

void read_batch_norm(OperatorReader& reader) {
  const bool is_inference = reader.has_input("running_mean") || reader.has_input("running_var");
  reader.expect({"axis", "epsilon"}, {"x", "scale", "bias", "running_mean", "running_var"},
                is_inference ? Names{"out"} : Names{"out", "mean", "variance"});
  const Value x = read_x(reader, 2, "[N, C, ...]");
  const size_t axis = read_channel_axis(reader, x);
  const double epsilon = read_epsilon(reader);
  const auto finish = [&](const Value& y) {
    return scaled(reader, y, axis, axis + 1, "one for each channel");
  };
  if (!is_inference) {
    std::vector<size_t> others = all_axes(x.shape);
    std::erase(others, axis);
    normalize_with_statistics(reader, x, {others, true, epsilon}, finish);
    return;
  }
  const auto statistic = [&](std::string_view name) {
    reader.input_field(name);  // One needs the other.
    return *reader.optional_input(name, {x.shape[axis]}, "one for each channel");
  };
  const Value mean = statistic("running_mean");
  const Value variance = statistic("running_var");
  reader.result("out", finish(reader.graph().map(x.shape, [&](const Expressions& point) {
                  return (x.at(point) - mean.at({point[axis]})) *
                         call(Op::rsqrt, variance.at({point[axis]}) + epsilon);
                })));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"softmax", read_softmax},
    {"layer_norm", read_layer_norm<true>},
    {"rms_norm", read_layer_norm<false>},
    {"group_norm", read_group_norm},
    {"batch_norm", read_batch_norm},
});

}  // namespace

std::span<const Operator> norm_operators() { return kOperators; }

}  // namespace kernmill
