// The operators that combine the elements along some axes.

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "core/limits.hpp"
#include "core/operators/reader.hpp"

namespace kernmill {
namespace {

using primitive::Reduce;

void reduce(OperatorReader& reader, const Value& terms, const Reduce& op,
            std::optional<DType> dtype = std::nullopt) {
  Sizes kept = terms.shape;
  for (const size_t axis : op.axes) {
    if (kept[axis] == 0 && op.kind != Reduce::Kind::sum && op.kind != Reduce::Kind::mean) {
      reader.workload().at("inputs").fail(
          fmt::format("axis {} of {} is empty, and so has no max or min", axis, to_string(terms.shape)));
    }
    kept[axis] = 1;
  }
  const Value result = reader.graph().reduce(terms, op);
  reader.result("out", reader.flag("keepdims") ? reader.graph().reshape(result, kept) : result, dtype);
}

Value read_terms(OperatorReader& reader) {
  const Sizes whole = reader.broadcast_inputs();
  if (reader.inputs().size() > 1 || reader.workload().find("expr")) return reader.expression(whole);
  const auto& [name, value] = *reader.inputs().begin();
  reader.keep("expr", name);
  // The same terms as the expression of that one name.
  const bool counts_in_floats =
      value.type() == ValueType::boolean && is_float(reader.out_dtype().value_or(DType::int64));
  return counts_in_floats ? reader.graph().cast(value, DType::float32) : value;
}

void read_reduce(OperatorReader& reader) {
  reader.expect({"reduction", "axes", "keepdims", "expr"}, {});
  const Value terms = read_terms(reader);
  std::vector<size_t> axes = all_axes(terms.shape);
  if (const auto field = reader.workload().find("axes")) {
    axes = read_axes(*field, terms.shape);
    if (axes.empty()) field->fail("\"axes\" is empty; leave it out to reduce every axis");
    std::ranges::sort(axes);
  }
  if (!axes.empty()) reader.keep("axes", axes);
  reduce(reader, terms,
         {static_cast<Reduce::Kind>(reader.choice("reduction", {"sum", "mean", "max", "min"})), axes});
}

template <Reduce::Kind kKind>
void read_position(OperatorReader& reader) {
  reader.expect({"axis", "keepdims"}, {"x"});
  const Value x = reader.input("x");
  reader.share_batch("x", x.shape);
  const bool has_axis = reader.workload().find("axis").has_value();
  reduce(reader, x, {kKind, has_axis ? std::vector{reader.axis(x.shape, 0)} : all_axes(x.shape)},
         DType::int64);
}

void read_cumsum(OperatorReader& reader) {
  reader.expect({"axis", "reverse", "exclusive"}, {"x"});
  Value x = reader.input("x", 1, kMaxRank, "a shape with at least one axis");
  reader.set_batch_axis("x", 0);
  const primitive::Scan op{reader.axis(x.shape, -1), reader.flag("reverse")};
  if (reader.flag("exclusive")) {
    x = reader.graph().map(x.shape, [&](const Expressions& point) {
      return x.at(with_item(point, op.axis, point[op.axis] + (op.reverse ? 1 : -1)));
    });
  }
  reader.result("out", reader.graph().add(op, {x}, x.shape));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"reduce", read_reduce},
    {"argmax", read_position<Reduce::Kind::argmax>},
    {"argmin", read_position<Reduce::Kind::argmin>},
    {"cumsum", read_cumsum},
});

}  // namespace

std::span<const Operator> reduction_operators() { return kOperators; }

}  // namespace kernmill
