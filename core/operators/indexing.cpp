// The operators that read or write where a tensor of indices says. A negative index counts from the end. One
// that is out of range reads zero, or writes nothing.

#include <array>

#include <fmt/format.h>

#include "core/limits.hpp"
#include "core/operators/reader.hpp"

namespace kernmill {
namespace {

using primitive::Scatter;

constexpr std::string_view kHasAnAxis = "a shape with at least one axis";

Expression from_start(const Expression& index, const Size& size) {
  return where(index < 0, index + size, index);
}

/// `items` with `inserted` in place of the `count` from `first` on.
template <class List>
List spliced(List items, size_t first, size_t count, const List& inserted) {
  const auto start = items.begin() + static_cast<ptrdiff_t>(first);
  items.insert(items.erase(start, start + static_cast<ptrdiff_t>(count)), inserted.begin(), inserted.end());
  return items;
}

/// PyTorch's rule: the indices may cover less than the tensor, but not more.
void check_covers(const OperatorReader& reader, const Value& index, std::string_view name,
                  const Value& tensor, std::optional<size_t> except) {
  bool fits = index.rank() == tensor.rank();
  for (size_t axis = 0; fits && axis < index.rank(); ++axis)
    fits = axis == except || (tensor.shape[axis] - index.shape[axis]).low() >= 0;
  if (fits) return;
  reader.input_field("index").fail(
      fmt::format("index is {} and {} is {}, but index must have as many axes, and none of them longer{}",
                  to_string(index.shape), name, to_string(tensor.shape),
                  except ? fmt::format(" but for axis {}", *except) : ""));
}

void share_leading_axis(OperatorReader& reader, const Value& index, size_t axis) {
  if (axis == 0) return;
  for (const auto& [name, input] : reader.inputs()) reader.share_batch(name, index.shape);
}

void check_sortable(const OperatorReader& reader, const Size& updates, const Size& size) {
  if (std::max(updates.high(), size.high()) <= kMaxScatterAxis) return;
  reader.input_field("index").fail(
      fmt::format("this scatters {} updates over {} places; the limit for each is {}", to_string(updates),
                  to_string(size), kMaxScatterAxis));
}

void read_gather(OperatorReader& reader) {
  reader.expect({"axis"}, {"x", "index"});
  const Value x = reader.input("x", 1, kMaxRank, kHasAnAxis);
  const Value index = reader.index_input("index");
  const size_t axis = reader.axis(x.shape, 0);
  check_covers(reader, index, "x", x, axis);
  share_leading_axis(reader, index, axis);
  reader.result("out", reader.graph().map(index.shape, [&](const Expressions& point) {
    return x.at(with_item(point, axis, from_start(index.at(point), x.shape[axis])));
  }));
}

template <bool kAdds>
void read_scatter(OperatorReader& reader) {
  reader.expect({"axis"}, {"x", "index", "src"});
  const Value x = reader.input("x", 1, kMaxRank, kHasAnAxis);
  const Value index = reader.index_input("index");
  const Value src = reader.input("src");
  const size_t axis = reader.axis(x.shape, 0);
  check_covers(reader, index, "x", x, axis);
  check_covers(reader, index, "src", src, std::nullopt);
  check_sortable(reader, index.shape[axis], x.shape[axis]);
  share_leading_axis(reader, index, axis);

  // To replace, each element finds the last update that names it, counted from 1.
  Graph& graph = reader.graph();
  const Value targets = graph.map(
      index.shape, [&](const Expressions& point) { return from_start(index.at(point), x.shape[axis]); });
  const Value updates = graph.map(
      index.shape, [&](const Expressions& point) { return kAdds ? src.at(point) : point[axis] + 1; });
  const Value combined = graph.add(Scatter{kAdds ? Scatter::Kind::sum : Scatter::Kind::max, axis},
                                   {targets, updates}, with_item(index.shape, axis, x.shape[axis]));
  reader.result("out", graph.map(x.shape, [&](const Expressions& point) {
    const Expression found = combined.at(point);
    return kAdds ? x.at(point) + found
                 : where(found >= 1, src.at(with_item(point, axis, found - 1)), x.at(point));
  }));
}

/// The inputs `w` and `index`. Each index picks one slice of `w` along the axis.
struct Lookup {
  explicit Lookup(OperatorReader& reader)
      : w(reader.input("w", 1, kMaxRank, kHasAnAxis)),
        index(reader.index_input("index")),
        axis(reader.axis(w.shape, 0)),
        out(spliced(w.shape, axis, 1, index.shape)) {
    if (axis == 0) reader.share_batch("index", index.shape);
  }

  Value w;
  Value index;
  size_t axis;
  Sizes out;
};

void read_embedding(OperatorReader& reader) {
  reader.expect({"axis"}, {"w", "index"});
  const Lookup lookup(reader);
  reader.result("out", reader.graph().map(lookup.out, [&](const Expressions& point) {
    const auto first = point.begin() + static_cast<ptrdiff_t>(lookup.axis);
    const Expression row = lookup.index.at({first, first + std::ssize(lookup.index.shape)});
    return lookup.w.at(
        spliced(point, lookup.axis, lookup.index.rank(), {from_start(row, lookup.w.shape[lookup.axis])}));
  }));
}

void read_embedding_gradient(OperatorReader& reader) {
  reader.expect({"axis", "padding_idx"}, {"w", "index", "dy"}, {"dw"});
  const Lookup lookup(reader);
  const size_t axis = lookup.axis;
  const Size& rows = lookup.w.shape[axis];
  const Value dy = reader.implied_input("dy", lookup.out, "the shape of the embedding's result");
  if (axis == 0 && lookup.index.rank() > 0) reader.set_batch_axis("dy", 0);
  const Size count = product(lookup.index.shape);
  check_sortable(reader, count, rows);
  std::optional<Size> skipped;
  if (const auto field = reader.workload().find("padding_idx")) {
    const int64_t given = field->integer(-rows.low(), rows.low() - 1);
    skipped = given < 0 ? rows + given : given;
    reader.keep("padding_idx", skipped->is_ranged() ? given : skipped->value());
  }

  Graph& graph = reader.graph();
  const Value index = graph.reshape(lookup.index, {count});
  const Value updates = graph.reshape(dy, with_item(lookup.w.shape, axis, count));
  const Value targets = graph.map(updates.shape, [&](const Expressions& point) {
    const Expression row = from_start(index.at({point[axis]}), rows);
    return skipped ? where(call(Op::equal, row, *skipped), -1, row) : row;
  });
  reader.result("dw", graph.add(Scatter{Scatter::Kind::sum, axis}, {targets, updates}, lookup.w.shape));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"gather", read_gather},
    {"scatter", read_scatter<false>},
    {"scatter_add", read_scatter<true>},
    {"embedding", read_embedding},
    {"embedding_grad", read_embedding_gradient},
});

}  // namespace

std::span<const Operator> indexing_operators() { return kOperators; }

}  // namespace kernmill
