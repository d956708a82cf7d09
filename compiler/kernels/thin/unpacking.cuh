// Turns words of int8 or int4 weights into pairs of 16-bit floats, in registers.
//
// Config::W: `bits`; for integers also `is_signed`, `high_first`, and `zero`, which is subtracted from a
// field after a signed one has had its top bit flipped. Then come `steps` operations, each with an operand
// that a group of weights shares: bit s of `products` says that step s multiplies and does not add, and bit s
// of `roundings` that its result is rounded to 16 bits. Unless `in_floats`, every operand and every result
// has 16 bits.

#include "cuda/element.cuh"
#include "cuda/traits.cuh"

// Two 16-bit floats in a word, the first in its low half.
template <class Element>
struct Pairs {
  static constexpr bool is_half = is_same<Element, Float16>;
  static constexpr unsigned one = is_half ? 0x3c003c00 : 0x3f803f80;
  static constexpr unsigned signs = 0x80008000;

  static INLINE unsigned of(float first, float second) {
    unsigned pair;
    if constexpr (is_half) PACK(pair, float16, f16, first, second);
    if constexpr (!is_half) PACK(pair, bfloat16, bf16, first, second);
    return pair;
  }
  static INLINE float at(unsigned pair, int which) {
    return is_half ? unpack_float16(pair, which) : unpack_bfloat16(pair, which);
  }

  // sm_80 has no other arithmetic on bfloat16.
  static INLINE unsigned multiply_add(unsigned a, unsigned b, unsigned c) {
    if constexpr (is_half) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    if constexpr (!is_half) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
  }
  static INLINE unsigned add(unsigned a, unsigned b) { return multiply_add(a, one, b); }
  static INLINE unsigned subtract(unsigned a, unsigned b) { return multiply_add(b, one | signs, a); }
  static INLINE unsigned multiply(unsigned a, unsigned b) { return multiply_add(a, b, signs); }

  // A whole number that the type holds exactly, twice.
  template <int Value>
  static INLINE unsigned whole() {
    constexpr unsigned bits = bits_of(Value < 0 ? -Value : Value) | (Value < 0 ? 0x8000 : 0);
    return bits * 0x10001;
  }

 private:
  static constexpr __device__ unsigned bits_of(int magnitude) {
    constexpr int fraction_bits = is_half ? 10 : 7;
    int exponent = 0;
    while (magnitude >> (exponent + 1) != 0) ++exponent;
    const int significand = magnitude << fraction_bits >> exponent;
    return magnitude == 0 ? 0 : (((is_half ? 14 : 126) + exponent) << fraction_bits) + significand;
  }
};

// (word & mask) ^ flips. The compiler takes two instructions for it when both are constants.
INLINE unsigned mask_and_flip(unsigned word, unsigned mask, unsigned flips) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flips));
  return word;
}

template <class Element, class W>
struct Unpacking {
  using Pair = Pairs<Element>;
  static constexpr int pairs = 16 / W::bits;

  static_assert(W::bits == 4 || W::bits == 8 || W::bits == 16, "a weight has 4, 8 or 16 bits");

  // The operands of the steps, for one group of the two columns whose weights a lane holds.
  struct Operands {
    static constexpr int count = W::steps * (W::in_floats ? 2 : 1);
    unsigned words[count > 0 ? count : 1];

    INLINE void set(int step, float first, float second) {
      if constexpr (W::in_floats) {
        words[2 * step] = bits_of_float(first), words[2 * step + 1] = bits_of_float(second);
      } else {
        words[step] = Pair::of(first, second);
      }
    }
  };

  // Weights 2 * pair and 2 * pair + 1 of a word of the first (0) or the second (1) column.
  static INLINE unsigned weights(unsigned word, int pair, const Operands& operands, int column) {
    if constexpr (W::bits == 16) {
      return word;
    } else if constexpr (W::in_floats) {
      const unsigned both = integers(word, pair);
      return Pair::of(scaled(Pair::at(both, 0), operands, column),
                      scaled(Pair::at(both, 1), operands, column));
    } else {
      unsigned both = integers(word, pair);
      FOR(s, W::steps) {
        const unsigned operand = __byte_perm(operands.words[s], 0, column == 0 ? 0x1010 : 0x3232);
        both = W::products >> s & 1 ? Pair::multiply(both, operand) : Pair::add(both, operand);
      }
      return both;
    }
  }

 private:
  // The least power of two whose last place is 1. With a field in its low bits, it is their sum.
  static constexpr int base = Pair::is_half ? 1024 : 128;

  static INLINE unsigned integers(unsigned word, int pair) {
    const unsigned bases = Pair::template whole<base>();
    if constexpr (W::bits == 4) {
      const unsigned first = W::high_first ? word >> 4 : word, second = W::high_first ? word : word >> 4;
      const unsigned fields = __byte_perm(first, second, 0x4400 + 0x1111 * pair);
      const unsigned sums = mask_and_flip(fields, 0x000f000f, bases | (W::is_signed ? 0x00080008 : 0));
      return Pair::add(sums, Pair::template whole<-base - W::zero>());
    } else if constexpr (Pair::is_half) {
      const unsigned sums =
          __byte_perm(W::is_signed ? word ^ 0x80808080 : word, bases, 0x5150 + 0x0202 * pair);
      return Pair::add(sums, Pair::template whole<-base - W::zero>());
    } else {
      // A bfloat16 has room for seven bits. The eighth lands in its exponent, where it makes 256 of 128.
      const unsigned both =
          __byte_perm(W::is_signed ? word : word ^ 0x80808080, bases, 0x5150 + 0x0202 * pair);
      const unsigned centred = Pair::subtract(both & 0xff7fff7f, both & 0xff80ff80);
      return W::zero == 128 ? centred : Pair::add(centred, Pair::template whole<128 - W::zero>());
    }
  }

  static INLINE float scaled(float value, const Operands& operands, int column) {
    FOR(s, W::steps) {
      const float operand = float_from_bits(operands.words[2 * s + column]);
      value = W::products >> s & 1 ? value * operand : value + operand;
      if (s + 1 < W::steps && (W::roundings >> s & 1)) value = Pair::at(Pair::of(value, 0.0f), 0);
    }
    return value;
  }
};
