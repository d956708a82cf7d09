#include "compiler/region/packed_weights.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <unordered_map>

namespace kernmill::compiler {
namespace {

using Fields = PackedWeights::Fields;

constexpr size_t kMostSteps = 4;
/// Up to here a float32 holds every whole number.
constexpr Bounds kExactInFloats{-(int64_t{1} << 24), int64_t{1} << 24};

/// One value of an expression. Only the member of its type means anything.
struct Number {
  double real = 0;
  int64_t whole = 0;
};

Number cast_of(const Expression& node, const Number& operand) {
  const bool from_real = node.operands()[0].type() == ValueType::real;
  const double real = from_real ? operand.real : static_cast<double>(operand.whole);
  if (node.type() == ValueType::real) return {.real = rounded(node.dtype(), real)};
  if (node.type() == ValueType::boolean) return {.whole = real != 0 ? 1 : 0};
  return {.whole =
              from_real ? cast_to_integer(node.dtype(), real) : cast_to_integer(node.dtype(), operand.whole)};
}

Number result_of(const Expression& node, const std::array<Number, 3>& operands) {
  const auto& [a, b, c] = operands;
  if (node.op() == Op::cast) return cast_of(node, a);
  if (node.op() == Op::where) return a.whole != 0 ? b : c;
  if (node.operands()[0].type() != ValueType::real)
    return {.whole = apply_integer(node.op(), a.whole, b.whole, c.whole)};
  const double real = rounded(DType::float32, apply_real(node.op(), a.real, b.real, c.real));
  return {real, real != 0 ? 1 : 0};
}

class Matcher {
 public:
  Matcher(const Region& region, const Access& bytes, DType dtype)
      : region_(region), bytes_(bytes), dtype_(dtype), fastest_(region.reduced.back()) {}

  std::optional<PackedWeights> match(Expression value) const {
    if (!lies_along_k()) return std::nullopt;
    PackedWeights weights{bytes_};
    bool rounds = dtype_ == DType::float32;
    std::optional<Fields> fields;
    while (!(fields = fields_of(value))) {
      if (weights.steps.size() == kMostSteps) return std::nullopt;
      if (value.op() == Op::cast) {
        if (!keeps_or_rounds(value)) return std::nullopt;
        rounds = rounds || value.dtype() == dtype_;
        value = Expression(value.operands()[0]);
        continue;
      }
      const std::optional<size_t> side = side_with_fields(value);
      if (!side) return std::nullopt;
      const Expression other = value.operands()[1 - *side].as(ValueType::real);
      weights.steps.insert(weights.steps.begin(),
                           {value.op() == Op::multiply, value.op() == Op::subtract ? -other : other,
                            rounds || float_holding(value, dtype_) == dtype_});
      rounds = false;
      value = Expression(value.operands()[*side]);
    }
    weights.fields = *fields;
    weights.group = group_of(weights.steps);
    return weights;
  }

 private:
  bool has_pairs() const { return region_.extents[fastest_].is(2) && bytes_.address.step(fastest_).is(0); }

  bool lies_along_k() const {
    Size step = 1;
    for (const size_t loop : std::views::reverse(region_.reduced)) {
      if (loop == fastest_ && has_pairs()) continue;
      if (!bytes_.address.step(loop).is(step.value())) return false;
      step = step * region_.extents[loop];
    }
    return true;
  }

  bool loads_byte(const Expression& node) const {
    if (node.op() != Op::load) return false;
    const Access& read = region_.reads[node.source()];
    const auto steps_alike = [&](size_t loop) {
      return read.address.step(loop) == bytes_.address.step(loop);
    };
    return read.is_plain() && read.memory.buffer == bytes_.memory.buffer &&
           read.address.offset == bytes_.address.offset && std::ranges::all_of(region_.kept, steps_alike) &&
           std::ranges::all_of(region_.reduced, steps_alike);
  }

  bool picks_field(const Expression& node) const {
    return node.op() == Op::index && node.source() == fastest_ && has_pairs();
  }

  bool has_fields(const Expression& value) const {
    return std::ranges::any_of(nodes_of(value), [&](const Expression& node) { return loads_byte(node); });
  }

  /// Whether a cast leaves its operand as it is, or rounds it as the activations are.
  bool keeps_or_rounds(const Expression& cast) const {
    const Expression& operand = cast.operands()[0];
    if (operand.type() == ValueType::real) return cast.dtype() == dtype_;
    if (cast.type() != ValueType::real) return operand.bounds().within(Bounds::of(cast.dtype()));
    return cast.dtype() == dtype_ || cast.dtype() == DType::float32;
  }

  /// Of a sum or a product that floats compute as it is written.
  std::optional<size_t> side_with_fields(const Expression& value) const {
    if (value.op() != Op::add && value.op() != Op::subtract && value.op() != Op::multiply)
      return std::nullopt;
    const Expressions& sides = value.operands();
    const auto is_exact = [](const Expression& number) {
      return number.type() == ValueType::real || number.bounds().within(kExactInFloats);
    };
    if (!is_exact(value) || !std::ranges::all_of(sides, is_exact) ||
        has_fields(sides[0]) == has_fields(sides[1]))
      return std::nullopt;
    if (has_fields(sides[0])) return 0;
    return value.op() == Op::subtract ? std::nullopt : std::optional<size_t>(1);
  }

  double evaluated(const Expressions& nodes, int64_t byte, int64_t position) const {
    std::unordered_map<uint64_t, Number> values;
    for (const Expression& node : nodes) {
      std::array<Number, 3> operands{};
      for (size_t i = 0; i < node.operands().size(); ++i) operands.at(i) = values.at(node.operands()[i].id());
      Number& value = values[node.id()];
      switch (node.op()) {
        case Op::constant: value = {rounded(DType::float32, node.real()), node.size().value()}; break;
        case Op::index: value.whole = position; break;
        case Op::load: value.whole = cast_to_integer(bytes_.memory.dtype, byte); break;
        default: value = result_of(node, operands);
      }
    }
    const Number& result = values.at(nodes.back().id());
    return nodes.back().type() == ValueType::real ? result.real : static_cast<double>(result.whole);
  }

  std::optional<Fields> fields_of(const Expression& value) const {
    const Expressions nodes = nodes_of(value);
    const auto is_known = [&](const Expression& node) {
      if (node.op() == Op::constant) return !node.size().varies();
      const bool is_exact =
          node.op() == Op::cast || (node.op() < Op::philox && !info_of(node.op()).is_approximated);
      return is_exact || loads_byte(node) || picks_field(node);
    };
    if (!std::ranges::all_of(nodes, is_known)) return std::nullopt;

    const int64_t count = has_pairs() ? 2 : 1;
    const int64_t bits = 8 / count;
    const int64_t top = int64_t{1} << (bits - 1);
    const double of_zero = evaluated(nodes, 0, 0);
    // The first field is the high one if the low one makes no difference.
    Fields fields{.bits = bits, .high_first = count == 2 && evaluated(nodes, 1, 0) == of_zero};
    fields.is_signed = evaluated(nodes, 0xff, 0) < of_zero;
    const double zero = static_cast<double>(fields.is_signed ? top : 0) - of_zero;
    if (!(zero >= 0 && zero <= static_cast<double>(2 * top))) return std::nullopt;
    fields.zero = static_cast<int64_t>(zero);
    for (int64_t byte = 0; byte < 256; ++byte) {
      for (int64_t position = 0; position < count; ++position) {
        const int64_t field = byte >> (bits * (fields.high_first ? 1 - position : position)) & (2 * top - 1);
        const int64_t wanted = (fields.is_signed ? field ^ top : field) - fields.zero;
        if (evaluated(nodes, byte, position) != static_cast<double>(wanted)) return std::nullopt;
      }
    }
    return fields;
  }

  int64_t group_of(const std::vector<PackedWeights::Step>& steps) const {
    uint64_t moving = 0;
    for (const PackedWeights::Step& step : steps) moving |= region_.loops_of(step.operand);
    int64_t group = 1;
    for (const size_t loop : std::views::reverse(region_.reduced)) {
      if ((moving >> loop & 1) != 0) break;
      group *= region_.extents[loop].value();
    }
    return group;
  }

  const Region& region_;
  const Access& bytes_;
  DType dtype_;
  size_t fastest_;
};

}  // namespace

std::optional<PackedWeights> packed_weights_of(const Region& region, const LayerProduct& product,
                                               DType dtype) {
  if (!product.is_quantised || region.row_length().varies()) return std::nullopt;
  const Access& bytes = *region.largest_read(std::span(&product.w, 1));
  if (!bytes.is_plain() || bytes.memory.element_bytes() != 1) return std::nullopt;
  return Matcher(region, bytes, dtype).match(product.w);
}

}  // namespace kernmill::compiler
