// dense and matmul.

#include <array>

#include <fmt/format.h>

#include "core/limits.hpp"
#include "core/operators/reader.hpp"

namespace kernmill {
namespace {

/// A stack of matrices, as the product sees it.
struct Matrices {
  Sizes stack;
  Size rows;
  Size columns;
};

Matrices matrices_of(const Sizes& shape, bool transposed) {
  return {Sizes(shape.begin(), shape.end() - 2), shape.end()[transposed ? -1 : -2],
          shape.end()[transposed ? -2 : -1]};
}

void read_dense(OperatorReader& reader) {
  reader.expect({"epilogue"}, {"x", "w", "bias"});
  const Value x = reader.input("x", 1, kMaxRank, "[..., K]");
  const Value w = reader.input("w", 2, 2, "[N, K]");
  if (x.shape.back() != w.shape[1]) {
    reader.input_field("w").fail(
        fmt::format("x is {} and w is {}, but their last sizes must be equal: x is [..., K] and w is [N, K]",
                    to_string(x.shape), to_string(w.shape)));
  }
  Graph& graph = reader.graph();
  Value out =
      graph.add(primitive::Matmul{.transpose_b = true}, {x, w}, with_item(x.shape, x.rank() - 1, w.shape[0]));
  if (const auto bias = reader.optional_input("bias", {w.shape[0]}, "one for each row of w"))
    out = graph.map(out.shape,
                    [&](const Expressions& point) { return out.at(point) + bias->broadcast_at(point); });
  if (x.rank() > 1) reader.set_batch_axis("x", 0);
  reader.result("out", reader.epilogue(out, x.rank() > 1));
}

void read_matmul(OperatorReader& reader) {
  reader.expect({"transpose_a", "transpose_b", "epilogue"}, {"a", "b"});
  const primitive::Matmul op{reader.flag("transpose_a"), reader.flag("transpose_b")};
  const Value a = reader.input("a", 2, kMaxRank, op.transpose_a ? "[..., K, M]" : "[..., M, K]");
  const Value b = reader.input("b", 2, kMaxRank, op.transpose_b ? "[..., N, K]" : "[..., K, N]");
  const Matrices left = matrices_of(a.shape, op.transpose_a);
  const Matrices right = matrices_of(b.shape, op.transpose_b);
  const auto refuse = [&](std::string_view cause) {
    reader.input_field("b").fail(
        fmt::format("a is {} and b is {}, {}", to_string(a.shape), to_string(b.shape), cause));
  };
  if (left.columns != right.rows) {
    refuse(fmt::format("but K must be equal in both, and is {} and {}", to_string(left.columns),
                       to_string(right.rows)));
  }
  const std::optional<Sizes> stack = broadcast(left.stack, right.stack);
  if (!stack) refuse("whose leading axes do not broadcast");

  Sizes out = *stack;
  out.insert(out.end(), {left.rows, right.columns});
  if (stack->empty()) {
    reader.set_batch_axis("a", op.transpose_a ? 1 : 0);
  } else {
    for (const std::string_view operand : {"a", "b"}) reader.share_batch(operand, out);
  }
  reader.result("out", reader.epilogue(reader.graph().add(op, {a, b}, out), true));
}

constexpr auto kOperators = std::to_array<Operator>({{"dense", read_dense}, {"matmul", read_matmul}});

}  // namespace

std::span<const Operator> product_operators() { return kOperators; }

}  // namespace kernmill
