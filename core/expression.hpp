#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "core/op.hpp"
#include "core/size.hpp"

namespace kernmill {

/// What an integer or a truth value is known to lie within, both ends included.
struct Bounds {
  int64_t low = std::numeric_limits<int64_t>::min();
  int64_t high = std::numeric_limits<int64_t>::max();

  static Bounds of(DType dtype);
  bool within(const Bounds& other) const { return low >= other.low && high <= other.high; }
};

/// A typed, immutable DAG that computes one value. Copies share their nodes, and may be used from any thread.
/// Conversions are explicit: an operation's operands have the types that it computes in.
class Expression {
 public:
  // NOLINTBEGIN(google-explicit-constructor): a number is a constant.
  Expression(double real);
  Expression(const Size& integer = 0);
  template <std::integral Integer>
  Expression(Integer integer) : Expression(Size(static_cast<int64_t>(integer))) {}
  // NOLINTEND(google-explicit-constructor)

  /// Runs from 0 to below `extent`.
  static Expression index(size_t axis, const Size& extent);
  /// `dtype` is that in which the element is held, and gives the type and the bounds.
  static Expression load(size_t source, DType dtype, std::vector<Expression> coordinates);
  static Expression reduced(size_t slot, ValueType type);
  /// Converts the operands as the operation's Typing asks. Throws Error(invalid_workload) past
  /// kMaxFusedDepth.
  static Expression apply(Op op, std::vector<Expression> operands);
  /// The value that `dtype` holds of this one: see cast_to_integer() and rounded().
  Expression cast(DType dtype) const;
  Expression as(ValueType type) const;
  /// The same operation on other operands.
  Expression with_operands(std::vector<Expression> operands) const;

  Op op() const;
  ValueType type() const;
  const std::vector<Expression>& operands() const;
  /// Of a real constant. Kernels round it to float32.
  double real() const;
  /// An integer constant's value, or an index's extent.
  const Size& size() const;
  /// An index's axis, a load's source or a reduced value's slot.
  size_t source() const;
  /// Of a cast or a load.
  DType dtype() const;
  const Bounds& bounds() const;
  /// A digest of the whole structure: equal expressions have the same.
  uint64_t id() const;

  bool is_integer_constant() const { return op() == Op::constant && type() != ValueType::real; }
  bool is(int64_t constant) const { return is_integer_constant() && size().is(constant); }

  friend Expression operator-(const Expression& a) { return apply(Op::negate, {a}); }
  friend Expression operator!(const Expression& a) { return apply(Op::logical_not, {a}); }
  friend Expression operator+(const Expression& a, const Expression& b) { return apply(Op::add, {a, b}); }
  friend Expression operator-(const Expression& a, const Expression& b) {
    return apply(Op::subtract, {a, b});
  }
  friend Expression operator*(const Expression& a, const Expression& b) {
    return apply(Op::multiply, {a, b});
  }
  friend Expression operator/(const Expression& a, const Expression& b) { return apply(Op::divide, {a, b}); }
  friend Expression operator<(const Expression& a, const Expression& b) { return apply(Op::less, {a, b}); }
  friend Expression operator>=(const Expression& a, const Expression& b) {
    return apply(Op::greater_equal, {a, b});
  }
  friend Expression operator&&(const Expression& a, const Expression& b) {
    return apply(Op::logical_and, {a, b});
  }

 private:
  struct Node;
  explicit Expression(Node node);

  std::shared_ptr<const Node> node_;
};

using Expressions = std::vector<Expression>;

/// `call(Op::max, x, 0)`
template <class... Operands>
Expression call(Op op, const Operands&... operands) {
  return Expression::apply(op, {Expression(operands)...});
}

inline Expression where(const Expression& condition, const Expression& a, const Expression& b) {
  return call(Op::where, condition, a, b);
}

/// Whether 0 <= `coordinate` < `extent`.
inline Expression within(const Expression& coordinate, const Size& extent) {
  return coordinate >= 0 && coordinate < extent;
}

/// The dtype that holds every value of a type.
DType widest_dtype(ValueType type);

/// Each distinct node once, operands first. What lies below a node for which `is_leaf` holds is left out.
Expressions nodes_of(std::span<const Expression> roots,
                     const std::function<bool(const Expression&)>& is_leaf = nullptr);
inline Expressions nodes_of(const Expression& root) { return nodes_of(std::span(&root, 1)); }

}  // namespace kernmill
