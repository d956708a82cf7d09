#include "core/size.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <numeric>
#include <utility>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace kernmill {
namespace {

using Op = IntegerExpression::Op;
__extension__ using Wide = __int128;

constexpr int64_t kSaturated = int64_t{1} << 61;
/// A fingerprint is the formula's value modulo this prime, with each name at an arbitrary point. So two
/// spellings of one polynomial have the same, and one that is constant has its own value.
constexpr int64_t kPrime = (int64_t{1} << 61) - 1;

int64_t saturated(Wide value) {
  return static_cast<int64_t>(std::clamp<Wide>(value, -kSaturated, kSaturated));
}

int64_t residue(Wide value) { return static_cast<int64_t>((value % kPrime + kPrime) % kPrime); }

int64_t inverse(int64_t value) {
  int64_t result = 1;
  for (int64_t exponent = kPrime - 2; exponent > 0; exponent /= 2) {
    if (exponent % 2 != 0) result = residue(Wide{result} * value);
    value = residue(Wide{value} * value);
  }
  return result;
}

int64_t scrambled(std::string_view text) { return residue(std::hash<std::string_view>()(text)); }

Wide evaluate(Op op, Wide a, Wide b) {
  switch (op) {
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::divide: return a / b;
    case Op::ceil_div: return (a + b - 1) / b;
    case Op::min: return std::min(a, b);
    default: return std::max(a, b);
  }
}

/// A size as `base` plus a share from 0 to 1 of each swing. A swing belongs to a name, or to a formula that
/// is not linear. Those of one term cancel, so `2 * T - T` has the bounds of T.
struct LinearForm {
  /// A term's fingerprint and bounds.
  using Term = std::array<int64_t, 3>;

  Wide base = 0;
  std::map<Term, Wide> swings;

  LinearForm plus(const LinearForm& other, int64_t times) const {
    LinearForm sum = *this;
    sum.base += other.base * times;
    for (const auto& [term, swing] : other.swings) sum.swings[term] += swing * times;
    return sum;
  }

  std::pair<Wide, Wide> bounds() const {
    std::pair ends{base, base};
    for (const auto& [term, swing] : swings) (swing < 0 ? ends.first : ends.second) += swing;
    return ends;
  }
};

}  // namespace

struct Size::Symbol {
  Op op = Op::name;
  std::string name;
  Size a;
  Size b;
  int64_t low = 0;
  int64_t high = 0;
  int64_t fingerprint = 0;
  size_t tokens = 1;  ///< At most, in the formula's text, which repeats what symbols share.
  int depth = 0;
  std::optional<LinearForm> linear;  ///< Empty if it is a term itself.

  static LinearForm form_of(const Size& size) {
    if (!size.symbol_) return {size.value_};
    const Symbol& symbol = *size.symbol_;
    return symbol.linear.value_or(
        LinearForm{symbol.low, {{{symbol.fingerprint, symbol.low, symbol.high}, symbol.high - symbol.low}}});
  }

  /// A plan holds the formula as text, which must parse again. A number may take a minus.
  void measure() {
    tokens = 4;
    for (const Size* operand : {&a, &b}) {
      tokens += operand->symbol_ ? operand->symbol_->tokens : 2;
      depth = std::max(depth, 1 + (operand->symbol_ ? operand->symbol_->depth : 1));
    }
    if (tokens <= kMaxExpressionTokens && depth < kMaxExpressionDepth) return;
    throw Error(
        ErrorCode::invalid_workload,
        fmt::format("the formula of a size that follows from the ranges would be longer than {} tokens, or "
                    "nest {} deep",
                    kMaxExpressionTokens, kMaxExpressionDepth));
  }

  void find_bounds() {
    const std::array corners{evaluate(op, a.low(), b.low()), evaluate(op, a.low(), b.high()),
                             evaluate(op, a.high(), b.low()), evaluate(op, a.high(), b.high())};
    low = saturated(std::ranges::min(corners));
    high = saturated(std::ranges::max(corners));
    if (low == -kSaturated || high == kSaturated) return;
    if (op == Op::add || op == Op::subtract) linear = form_of(a).plus(form_of(b), op == Op::add ? 1 : -1);
    if (op == Op::multiply && !a.symbol_) linear = LinearForm{}.plus(form_of(b), a.value_);
    if (op == Op::multiply && !b.symbol_) linear = LinearForm{}.plus(form_of(a), b.value_);
    if (!linear) return;
    low = saturated(linear->bounds().first);
    high = saturated(linear->bounds().second);
  }
};

Size Size::named(const std::string& name, const Range& range) {
  if (range.min == range.max) return range.max;
  Size size = varying(range.max, range.multiple_of);
  size.symbol_ = std::make_shared<const Symbol>(
      Symbol{.name = name, .low = range.min, .high = range.max, .fingerprint = scrambled(name)});
  return size;
}

int64_t Size::low() const { return symbol_ ? symbol_->low : value_; }
int64_t Size::high() const { return symbol_ ? symbol_->high : value_; }
uint64_t Size::fingerprint() const { return symbol_ ? symbol_->fingerprint : residue(value_); }

IntegerExpression Size::formula() const {
  if (!symbol_) return {.number = value_};
  if (symbol_->op == Op::name) return {.op = Op::name, .name = symbol_->name};
  return {.op = symbol_->op, .operands = {symbol_->a.formula(), symbol_->b.formula()}};
}

Size Size::combine(Op op, const Size& a, const Size& b, int64_t factor) {
  const int64_t value = saturated(evaluate(op, a.value_, b.value_));
  if (!a.varies_ && !b.varies_) return value;
  Size size = varying(value, factor);
  if (!a.symbol_ && !b.symbol_) return size;

  Symbol symbol{.op = op, .a = a, .b = b};
  symbol.find_bounds();
  if (op == Op::add || op == Op::subtract || op == Op::multiply) {
    symbol.fingerprint = residue(evaluate(op, a.fingerprint(), b.fingerprint()));
  } else if ((op == Op::divide || op == Op::ceil_div) && !b.varies_ && a.multiple_of(b.value_)) {
    symbol.fingerprint = residue(Wide{a.fingerprint()} * inverse(b.value_));
  } else {
    symbol.fingerprint =
        scrambled(fmt::format("{} {} {}", static_cast<int>(op), a.fingerprint(), b.fingerprint()));
  }
  if (symbol.fingerprint == residue(value)) return value;
  symbol.measure();
  size.symbol_ = std::make_shared<const Symbol>(std::move(symbol));
  return size;
}

Size operator+(const Size& a, const Size& b) {
  if (a.is(0) || b.is(0)) return a.is(0) ? b : a;
  // Keeps the formula of a chain of paddings short.
  if (a.symbol_ && a.symbol_->op == Op::add && !a.symbol_->b.varies_ && !b.varies_)
    return a.symbol_->a + (a.symbol_->b + b);
  return Size::combine(Op::add, a, b, std::gcd(a.factor_, b.factor_));
}

Size operator-(const Size& a, const Size& b) {
  return b.is(0) ? a : Size::combine(Op::subtract, a, b, std::gcd(a.factor_, b.factor_));
}

Size operator*(const Size& a, const Size& b) {
  if (a.is(0) || b.is(1)) return a;
  if (b.is(0) || a.is(1)) return b;
  int64_t factor = 0;
  if (__builtin_mul_overflow(a.factor_, b.factor_, &factor) || factor == INT64_MIN) factor = 1;
  return Size::combine(Op::multiply, a, b, factor);
}

Size operator/(const Size& a, const Size& b) {
  if (b.is(1)) return a;
  return Size::combine(Op::divide, a, b, !b.varies_ && a.multiple_of(b.value_) ? a.factor_ / b.value_ : 1);
}

Size ceil_div(const Size& a, const Size& b) {
  return !b.varies_ && a.multiple_of(b.value_) ? a / b : Size::combine(Op::ceil_div, a, b, 1);
}

Size min(const Size& a, const Size& b) {
  if ((a.symbol_ || b.symbol_) && (b - a).low() >= 0) return a;
  if ((a.symbol_ || b.symbol_) && (a - b).low() >= 0) return b;
  return Size::combine(Op::min, a, b, std::gcd(a.factor_, b.factor_));
}

Size max(const Size& a, const Size& b) {
  if ((a.symbol_ || b.symbol_) && (a - b).low() >= 0) return a;
  if ((a.symbol_ || b.symbol_) && (b - a).low() >= 0) return b;
  return Size::combine(Op::max, a, b, std::gcd(a.factor_, b.factor_));
}

std::optional<Size> exact_quotient(const Size& a, const Size& b) {
  if (a.is(0)) return a;
  if (a.value_ % b.value_ != 0) return std::nullopt;
  if (!b.varies_) return a.multiple_of(b.value_) ? std::optional(a / b) : std::nullopt;
  if (!b.symbol_) return a.symbol_ ? std::nullopt : std::optional(a / b);
  if (Size constant = a.value_ / b.value_; constant * b == a) return constant;
  if (b.symbol_->op == Op::multiply && b.symbol_->a.low() > 0) {
    const std::optional<Size> partly = exact_quotient(a, b.symbol_->a);
    return partly ? exact_quotient(*partly, b.symbol_->b) : std::nullopt;
  }
  if (!a.symbol_ || a.symbol_->op != Op::multiply) return std::nullopt;
  if (const auto left = exact_quotient(a.symbol_->a, b)) return *left * a.symbol_->b;
  if (const auto right = exact_quotient(a.symbol_->b, b)) return a.symbol_->a * *right;
  return std::nullopt;
}

Size product(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Size(1), std::multiplies<>());
}

Shape values_of(const Sizes& sizes) {
  Shape values(sizes.size());
  std::ranges::transform(sizes, values.begin(), &Size::value);
  return values;
}

std::string to_string(const Size& size) { return size.formula().text(); }

std::string to_string(const Sizes& sizes) {
  std::vector<std::string> texts(sizes.size());
  std::ranges::transform(sizes, texts.begin(), [](const Size& size) { return to_string(size); });
  return fmt::format("[{}]", fmt::join(texts, ", "));
}

Sizes row_major_strides(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::optional<Sizes> broadcast(const Sizes& a, const Sizes& b) {
  const Sizes& shorter = a.size() < b.size() ? a : b;
  Sizes result = a.size() < b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    Size& size = result[result.size() - shorter.size() + i];
    if (size.is(1) || (size == 1 && shorter[i] != 1)) size = shorter[i];
    if (shorter[i] != size && shorter[i] != 1) return std::nullopt;
  }
  return result;
}

int64_t widest_dividing(const Size& size, int64_t most) {
  while (!size.multiple_of(most)) most /= 2;
  return most;
}

bool TensorView::is_row_major() const {
  if (product(shape) == 0) return true;
  const Sizes dense = row_major_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

Size TensorView::span() const {
  if (is_row_major()) return product(shape);
  Size span = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) span = span + (shape[axis] - 1) * strides[axis];
  return span;
}

TensorDesc TensorView::desc() const {
  return {name, dtype, values_of(shape), is_row_major() ? Shape{} : values_of(strides), alignment};
}

}  // namespace kernmill
