#include "core/op.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <stdexcept>
#include <string>

namespace kernmill {
namespace {

constexpr OpInfo exact(Op op, std::string_view name, size_t operands, Typing typing, int instructions = 1) {
  return {op, name, operands, typing, instructions, false};
}

constexpr OpInfo approximated(Op op, std::string_view name, int instructions, size_t operands = 1) {
  return {op, name, operands, Typing::real, instructions, true};
}

/// In the order of Op.
constexpr std::array kOps{
    exact(Op::negate, "-", 1, Typing::arithmetic),
    exact(Op::add, "+", 2, Typing::arithmetic),
    exact(Op::subtract, "-", 2, Typing::arithmetic),
    exact(Op::multiply, "*", 2, Typing::arithmetic),
    exact(Op::divide, "/", 2, Typing::real, 8),
    exact(Op::less, "<", 2, Typing::comparison),
    exact(Op::less_equal, "<=", 2, Typing::comparison),
    exact(Op::greater, ">", 2, Typing::comparison),
    exact(Op::greater_equal, ">=", 2, Typing::comparison),
    exact(Op::equal, "==", 2, Typing::comparison),
    exact(Op::not_equal, "!=", 2, Typing::comparison),
    exact(Op::logical_and, "&&", 2, Typing::logical),
    exact(Op::logical_or, "||", 2, Typing::logical),
    exact(Op::logical_not, "!", 1, Typing::logical),
    exact(Op::abs, "abs", 1, Typing::arithmetic),
    approximated(Op::exp, "exp", 8),
    approximated(Op::log, "log", 22),
    exact(Op::sqrt, "sqrt", 1, Typing::real, 8),
    exact(Op::rsqrt, "rsqrt", 1, Typing::real),
    approximated(Op::sin, "sin", 22),
    approximated(Op::cos, "cos", 22),
    approximated(Op::tanh, "tanh", 22),
    approximated(Op::erf, "erf", 22),
    exact(Op::floor, "floor", 1, Typing::arithmetic),
    exact(Op::ceil, "ceil", 1, Typing::arithmetic),
    approximated(Op::sigmoid, "sigmoid", 8),
    exact(Op::relu, "relu", 1, Typing::arithmetic),
    approximated(Op::gelu, "gelu", 12),
    approximated(Op::silu, "silu", 8),
    exact(Op::min, "min", 2, Typing::arithmetic),
    exact(Op::max, "max", 2, Typing::arithmetic),
    OpInfo{Op::pow, "pow", 2, Typing::arithmetic, 60, true},
    exact(Op::where, "where", 3, Typing::special),
    approximated(Op::exp2, "exp2", 6),
    approximated(Op::expm1, "expm1", 22),
    approximated(Op::log2, "log2", 22),
    approximated(Op::log10, "log10", 22),
    approximated(Op::log1p, "log1p", 26),
    approximated(Op::tan, "tan", 30),
    approximated(Op::asin, "asin", 24),
    approximated(Op::acos, "acos", 24),
    approximated(Op::atan, "atan", 22),
    approximated(Op::atan2, "atan2", 44, 2),
    approximated(Op::sinh, "sinh", 26),
    approximated(Op::cosh, "cosh", 16),
    approximated(Op::asinh, "asinh", 44),
    approximated(Op::acosh, "acosh", 44),
    approximated(Op::atanh, "atanh", 36),
    approximated(Op::erfc, "erfc", 44),
    exact(Op::round, "round", 1, Typing::arithmetic),
    exact(Op::trunc, "trunc", 1, Typing::arithmetic),
    exact(Op::sign, "sign", 1, Typing::arithmetic, 3),
    exact(Op::isnan, "isnan", 1, Typing::predicate),
    exact(Op::isinf, "isinf", 1, Typing::predicate),
    exact(Op::floor_div, "floor_div", 2, Typing::arithmetic, 60),
    exact(Op::trunc_div, "trunc_div", 2, Typing::arithmetic, 10),
    exact(Op::mod, "mod", 2, Typing::arithmetic, 44),
    exact(Op::fmod, "fmod", 2, Typing::arithmetic, 40),
    exact(Op::bit_and, "bit_and", 2, Typing::integer),
    exact(Op::bit_or, "bit_or", 2, Typing::integer),
    exact(Op::bit_xor, "bit_xor", 2, Typing::integer),
    exact(Op::bit_not, "bit_not", 1, Typing::integer),
    exact(Op::shift_left, "shift_left", 2, Typing::integer, 3),
    exact(Op::shift_right, "shift_right", 2, Typing::integer, 3),
    exact(Op::philox, "philox", 2, Typing::integer, 60),
    approximated(Op::quick_exp, "quick_exp", 2),
    exact(Op::order_key, "order_key", 1, Typing::special, 5),
    exact(Op::cast, "cast", 1, Typing::special),
    exact(Op::constant, "constant", 0, Typing::special, 0),
    exact(Op::index, "index", 0, Typing::special, 0),
    exact(Op::load, "load", 0, Typing::special, 0),
    exact(Op::reduced, "reduced", 0, Typing::special, 0),
};
static_assert([] {
  for (size_t i = 0; i < kOps.size(); ++i) {
    if (kOps[i].op != static_cast<Op>(i)) return false;
  }
  return kOps.back().op == Op::reduced;
}());

[[noreturn]] void not_for(std::string_view type, Op op) {
  throw std::logic_error(std::string(info_of(op).name) + " is no operation on " + std::string(type));
}

template <class T>
bool holds(Op op, T a, T b) {
  switch (op) {
    case Op::less: return a < b;
    case Op::less_equal: return a <= b;
    case Op::greater: return a > b;
    case Op::greater_equal: return a >= b;
    case Op::equal: return a == b;
    case Op::not_equal: return a != b;
    case Op::logical_and: return a != 0 && b != 0;
    case Op::logical_or: return a != 0 || b != 0;
    case Op::logical_not: return a == 0;
    case Op::isnan: return std::isnan(static_cast<double>(a));
    default: return std::isinf(static_cast<double>(a));
  }
}

bool gives_truth(Op op) {
  const Typing typing = info_of(op).typing;
  return typing == Typing::comparison || typing == Typing::logical || typing == Typing::predicate;
}

/// Whether a remainder that has the dividend's sign must move to the divisor's.
template <class T>
bool crosses_zero(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0);
}

double floor_quotient(double a, double b) {
  if (b == 0) return a / b;
  const double remainder = std::fmod(a, b);
  return std::nearbyint((a - remainder) / b) - (crosses_zero(remainder, b) ? 1 : 0);
}

int64_t divide(Op op, int64_t a, int64_t b) {
  const bool is_quotient = op == Op::floor_div || op == Op::trunc_div;
  if (b == 0 || b == -1) return is_quotient ? apply_integer(Op::multiply, a, b) : 0;
  const bool moves = (op == Op::floor_div || op == Op::mod) && crosses_zero(a % b, b);
  return is_quotient ? a / b - (moves ? 1 : 0) : a % b + (moves ? b : 0);
}

int64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  auto square = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits /= 2, square *= square) {
    if (bits % 2 != 0) result *= square;
  }
  return static_cast<int64_t>(result);
}

/// Word `index` of the stream of Philox4x32-10 (Salmon et al., 2011) with the key `seed`.
int64_t philox(uint64_t seed, uint64_t index) {
  const auto low = [](uint64_t word) { return static_cast<uint32_t>(word); };
  const auto high = [](uint64_t word) { return static_cast<uint32_t>(word >> 32); };
  std::array<uint32_t, 4> words{low(index / 4), high(index / 4), 0, 0};
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * words[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * words[2];
    words = {high(second) ^ words[1] ^ (low(seed) + round * 0x9E3779B9U), low(second),
             high(first) ^ words[3] ^ (high(seed) + round * 0xBB67AE85U), low(first)};
  }
  return words.at(index % 4);
}

}  // namespace

std::span<const OpInfo> public_ops() { return std::span(kOps).first(static_cast<size_t>(Op::quick_exp)); }

const OpInfo& info_of(Op op) { return kOps.at(static_cast<size_t>(op)); }

double apply_real(Op op, double a, double b, double c) {
  switch (op) {
    case Op::negate: return -a;
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::divide: return a / b;
    case Op::abs: return std::abs(a);
    case Op::quick_exp:
    case Op::exp: return std::exp(a);
    case Op::log: return std::log(a);
    case Op::sqrt: return std::sqrt(a);
    case Op::rsqrt: return 1 / std::sqrt(a);
    case Op::sin: return std::sin(a);
    case Op::cos: return std::cos(a);
    case Op::tanh: return std::tanh(a);
    case Op::erf: return std::erf(a);
    case Op::floor: return std::floor(a);
    case Op::ceil: return std::ceil(a);
    case Op::sigmoid: return 1 / (1 + std::exp(-a));
    case Op::relu: return a < 0 ? 0 : a;
    case Op::gelu: return a * std::erfc(-a / std::numbers::sqrt2) / 2;
    case Op::silu: return a / (1 + std::exp(-a));
    case Op::min: return std::isnan(a) || a < b ? a : b;
    case Op::max: return std::isnan(a) || a > b ? a : b;
    case Op::pow: return std::pow(a, b);
    case Op::where: return a != 0 ? b : c;
    case Op::exp2: return std::exp2(a);
    case Op::expm1: return std::expm1(a);
    case Op::log2: return std::log2(a);
    case Op::log10: return std::log10(a);
    case Op::log1p: return std::log1p(a);
    case Op::tan: return std::tan(a);
    case Op::asin: return std::asin(a);
    case Op::acos: return std::acos(a);
    case Op::atan: return std::atan(a);
    case Op::atan2: return std::atan2(a, b);
    case Op::sinh: return std::sinh(a);
    case Op::cosh: return std::cosh(a);
    case Op::asinh: return std::asinh(a);
    case Op::acosh: return std::acosh(a);
    case Op::atanh: return std::atanh(a);
    case Op::erfc: return std::erfc(a);
    case Op::round: return std::nearbyint(a);
    case Op::trunc: return std::trunc(a);
    case Op::sign: return (a > 0 ? 1 : 0) - (a < 0 ? 1 : 0);
    case Op::floor_div: return floor_quotient(a, b);
    case Op::trunc_div: return std::trunc(a / b);
    case Op::mod: return std::fmod(a, b) + (crosses_zero(std::fmod(a, b), b) ? b : 0);
    case Op::fmod: return std::fmod(a, b);
    default: break;
  }
  if (!gives_truth(op)) not_for("reals", op);
  return holds(op, a, b) ? 1 : 0;
}

int64_t apply_integer(Op op, int64_t a, int64_t b, int64_t c) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (op) {
    case Op::negate: return static_cast<int64_t>(0 - x);
    case Op::add: return static_cast<int64_t>(x + y);
    case Op::subtract: return static_cast<int64_t>(x - y);
    case Op::multiply: return static_cast<int64_t>(x * y);
    case Op::abs: return static_cast<int64_t>(a < 0 ? 0 - x : x);
    case Op::floor:
    case Op::ceil:
    case Op::round:
    case Op::trunc: return a;
    case Op::relu: return std::max<int64_t>(a, 0);
    case Op::sign: return std::clamp<int64_t>(a, -1, 1);
    case Op::min: return std::min(a, b);
    case Op::max: return std::max(a, b);
    case Op::pow: return power(a, b);
    case Op::where: return a != 0 ? b : c;
    case Op::floor_div:
    case Op::trunc_div:
    case Op::mod:
    case Op::fmod: return divide(op, a, b);
    case Op::bit_and: return a & b;
    case Op::bit_or: return a | b;
    case Op::bit_xor: return a ^ b;
    case Op::bit_not: return ~a;
    case Op::shift_left: return y < 64 ? static_cast<int64_t>(x << y) : 0;
    case Op::shift_right: return a >> std::min<uint64_t>(y, 63);
    case Op::philox: return philox(x, y);
    default: break;
  }
  if (!gives_truth(op)) not_for("integers", op);
  return holds(op, a, b) ? 1 : 0;
}

int64_t cast_to_integer(DType dtype, int64_t value) {
  if (dtype == DType::boolean) return value != 0 ? 1 : 0;
  const int64_t unused = 64 - 8 * size_of(dtype);
  const uint64_t top = static_cast<uint64_t>(value) << unused;
  return info_of(dtype).lowest < 0 ? static_cast<int64_t>(top) >> unused
                                   : static_cast<int64_t>(top >> unused);
}

int64_t cast_to_integer(DType dtype, double value) {
  if (dtype == DType::boolean) return value != 0 ? 1 : 0;
  const double whole = rounded(dtype, std::trunc(value));
  return whole >= 0x1p63 ? std::numeric_limits<int64_t>::max() : static_cast<int64_t>(whole);
}

}  // namespace kernmill
