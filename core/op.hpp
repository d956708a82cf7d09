#pragma once

// The operations of expressions, and what each of them means.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "core/dtype.hpp"

namespace kernmill {

enum class Op {  // clang-format off
  negate, add, subtract, multiply, divide,
  less, less_equal, greater, greater_equal, equal, not_equal, logical_and, logical_or, logical_not,
  abs, exp, log, sqrt, rsqrt, sin, cos, tanh, erf, floor, ceil, sigmoid, relu, gelu, silu,
  min, max, pow, where,
  exp2, expm1, log2, log10, log1p, tan, asin, acos, atan, atan2, sinh, cosh, asinh, acosh, atanh, erfc,
  round, trunc, sign, isnan, isinf, floor_div, trunc_div, mod, fmod,
  bit_and, bit_or, bit_xor, bit_not, shift_left, shift_right, philox,
  // Users cannot write the rest as functions.
  quick_exp,  ///< An exponential that is good to a few units in the last place where a softmax needs it.
  order_key,  ///< A 32-bit integer that sorts as its float does, with both zeros equal and NaN highest.
  cast,
  constant,
  index,    ///< A coordinate of the point that is being computed.
  load,     ///< An element of a graph's node, or of a region's read. The operands are coordinates.
  reduced,  ///< A result of one of a region's reductions.
};  // clang-format on

/// How an operation's type follows from its operands'. Truth values count as the integers 1 and 0.
enum class Typing {
  arithmetic,  ///< Exact on integers alone, and else real.
  real,
  integer,     ///< Takes no reals.
  comparison,  ///< A truth value from operands of one type.
  logical,     ///< A truth value from truth values. Whatever is not zero is true.
  predicate,   ///< A truth value from a real.
  special,
};

struct OpInfo {
  Op op;
  std::string_view name;  ///< The symbol or the function, as users write it.
  size_t operands;
  Typing typing;
  int instructions;      ///< About how many a GPU takes for it on reals.
  bool is_approximated;  ///< Each device has its own last digits.
};

/// The operations that users can write.
std::span<const OpInfo> public_ops();
const OpInfo& info_of(Op op);

/// One operation on as many of these operands as it takes, in float64. Truth is 1 or 0.
double apply_real(Op op, double a, double b = 0, double c = 0);
/// The same on integers. Overflow wraps, a division by zero gives 0, and a shift by less than 0 or more than
/// 63 shifts all bits out.
int64_t apply_integer(Op op, int64_t a, int64_t b = 0, int64_t c = 0);

/// A cast to an integer type: an integer wraps; a real is truncated and saturates, and NaN gives 0.
int64_t cast_to_integer(DType dtype, int64_t value);
int64_t cast_to_integer(DType dtype, double value);

}  // namespace kernmill
