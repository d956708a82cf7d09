// dense, matmul, and the products with scales and with groups.

#include <algorithm>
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

void refuse(const OperatorReader& reader, const Value& a, const Value& b, std::string_view cause) {
  reader.input_field("b").fail(
      fmt::format("a is {} and b is {}, {}", to_string(a.shape), to_string(b.shape), cause));
}

void check_depths(const OperatorReader& reader, const Value& a, const Value& b, const primitive::Matmul& op) {
  const Size left = matrices_of(a.shape, op.transpose_a).columns;
  const Size right = matrices_of(b.shape, op.transpose_b).rows;
  if (left == right) return;
  refuse(reader, a, b,
         fmt::format("but K must be equal in both, and is {} and {}", to_string(left), to_string(right)));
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
  check_depths(reader, a, b, op);
  const std::optional<Sizes> stack = broadcast(left.stack, right.stack);
  if (!stack) refuse(reader, a, b, "whose leading axes do not broadcast");

  Sizes out = *stack;
  out.insert(out.end(), {left.rows, right.columns});
  if (stack->empty()) {
    reader.set_batch_axis("a", op.transpose_a ? 1 : 0);
  } else {
    for (const std::string_view operand : {"a", "b"}) reader.share_batch(operand, out);
  }
  reader.result("out", reader.epilogue(reader.graph().add(op, {a, b}, out), true));
}

/// The scales of an operand, with as many axes as that has. `k_axis` is one of its last two.
Value read_scales(OperatorReader& reader, std::string_view operand, const Sizes& shape, size_t k_axis) {
  const std::string name = fmt::format("{}_scale", operand);
  Value scales = reader.input(name);
  reader.require_float(name, "a scale is a float");
  if (scales.rank() == 0) return reader.graph().reshape(scales, Sizes(shape.size(), 1));

  bool fits = scales.rank() == shape.size();
  std::vector<std::string> choices;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Sizes counts{1};
    if (axis + 2 >= shape.size()) counts.push_back(ceil_div(shape[axis], primitive::Matmul::kScaleBlock));
    if (axis != k_axis) counts.push_back(shape[axis]);
    counts.erase(std::ranges::unique(counts).begin(), counts.end());
    fits = fits && std::ranges::count(counts, scales.shape[axis]) > 0;
    std::vector<std::string> words(counts.size());
    std::ranges::transform(counts, words.begin(), [](const Size& count) { return to_string(count); });
    choices.push_back(fmt::to_string(fmt::join(words, " or ")));
  }
  if (!fits) {
    reader.input_field(name).fail(
        fmt::format("{} is {} and {} is {}, but must be [] or [{}]: a scale is shared by a whole axis or by "
                    "blocks of {}, and across K each line may have its own",
                    operand, to_string(shape), name, to_string(scales.shape), fmt::join(choices, ", "),
                    primitive::Matmul::kScaleBlock));
  }
  return scales;
}

/// The operands of scaled_matmul and of grouped_matmul.
struct SegmentedProduct {
  SegmentedProduct(OperatorReader& reader, bool grouped)
      : op{reader.flag("transpose_a"), reader.flag("transpose_b"), grouped,
           !grouped || reader.has_input("a_scale") || reader.has_input("b_scale")},
        a(reader.input("a", 2, 2, op.transpose_a ? "[K, M]" : "[M, K]")),
        b(reader.input("b", grouped ? 3 : 2, grouped ? 3 : 2,
                       fmt::format("[{}{}]", grouped ? "G, " : "", op.transpose_b ? "N, K" : "K, N"))),
        a_k(op.transpose_a ? 0 : 1),
        b_k(b.rank() - (op.transpose_b ? 1 : 2)),
        out{a.shape[1 - a_k], matrices_of(b.shape, op.transpose_b).columns} {
    check_depths(reader, a, b, op);
    if (op.scaled) scales = {read_scales(reader, "a", a.shape, a_k), read_scales(reader, "b", b.shape, b_k)};
    // Scales for blocks of rows are no multiple of the batch.
    const Size scaled_rows = op.scaled ? scales[0].shape[1 - a_k] : 1;
    has_batch = scaled_rows == 1 || scaled_rows == out[0];
    if (has_batch) reader.set_batch_axis("a", static_cast<int>(1 - a_k));
    if (op.scaled && scaled_rows == out[0] && reader.inputs().at("a_scale").rank() > 0)
      reader.set_batch_axis("a_scale", static_cast<int>(1 - a_k));
  }

  primitive::Matmul op;
  Value a;
  Value b;
  size_t a_k;  ///< The axis of K.
  size_t b_k;
  Sizes out;
  std::vector<Value> scales;  ///< None, or both.
  bool has_batch = false;
};

/// The scale of a row or of a column, where it is the same along K.
Expression scale_at(const Value& scales, size_t k_axis, const Expression& outer, const Size& extent) {
  const std::optional<int64_t> block = primitive::Matmul::scale_block(extent, scales.shape[1 - k_axis]);
  const Expression position = !block ? 0 : (*block == 1 ? outer : call(Op::floor_div, outer, *block));
  return scales.at(with_item(Expressions(2, 0), 1 - k_axis, position));
}

void read_scaled_matmul(OperatorReader& reader) {
  reader.expect({"transpose_a", "transpose_b", "epilogue"}, {"a", "b", "a_scale", "b_scale"});
  const SegmentedProduct given(reader, false);
  const std::vector<Value>& scales = given.scales;
  Graph& graph = reader.graph();
  Value out;
  if (scales[0].shape[given.a_k].is(1) && scales[1].shape[given.b_k].is(1)) {
    // Such scales are only an epilogue, which every kernel of a product has.
    const Value sums = graph.add(primitive::Matmul{given.op.transpose_a, given.op.transpose_b},
                                 {given.a, given.b}, given.out);
    out = graph.map(given.out, [&](const Expressions& point) {
      return sums.at(point) * (scale_at(scales[0], given.a_k, point[0], given.out[0]) *
                               scale_at(scales[1], given.b_k, point[1], given.out[1]));
    });
  } else {
    out = graph.add(given.op, {given.a, given.b, scales[0], scales[1]}, given.out);
  }
  reader.result("out", reader.epilogue(out, given.has_batch));
}

void read_grouped_matmul(OperatorReader& reader) {
  reader.expect({"transpose_a", "transpose_b", "epilogue"}, {"a", "b", "offsets", "a_scale", "b_scale"});
  const SegmentedProduct given(reader, true);
  if (!given.op.scaled && !is_float(given.b.dtype))
    reader.require_float("a", "groups of integers need a_scale and b_scale");
  const Value offsets = reader.index_input("offsets", DType::int32);
  if (offsets.shape != Sizes{given.b.shape[0]}) {
    reader.input_field("offsets").fail(
        fmt::format("offsets is {}, but must be [{}]: for each matrix of b, the row at which its group ends",
                    to_string(offsets.shape), to_string(given.b.shape[0])));
  }
  std::vector operands{given.a, given.b, offsets};
  operands.insert(operands.end(), given.scales.begin(), given.scales.end());
  reader.result("out", reader.epilogue(reader.graph().add(given.op, operands, given.out), given.has_batch));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"dense", read_dense},
    {"matmul", read_matmul},
    {"scaled_matmul", read_scaled_matmul},
    {"grouped_matmul", read_grouped_matmul},
});

}  // namespace

std::span<const Operator> product_operators() { return kOperators; }

}  // namespace kernmill
