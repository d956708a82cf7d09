// The types of the operands of tensor cores. Kernels only move their bits, so these are tags with no
// arithmetic.

template <class T, class Accumulator = float>
struct StoredAs {
  using Storage = T;
  using Sum = Accumulator;
  static constexpr int bytes = sizeof(T);
  // The elements in 16 bytes, the unit in which operands move.
  static constexpr int chunk = 16 / sizeof(T);
};

struct Float16 : StoredAs<unsigned short> {};
struct BFloat16 : StoredAs<unsigned short> {};
// Tensor cores read it as tf32.
struct Float32 : StoredAs<float> {};
struct Float8E4M3 : StoredAs<unsigned char> {};
struct Float8E5M2 : StoredAs<unsigned char> {};
struct Int8 : StoredAs<signed char, int> {};
struct UInt8 : StoredAs<unsigned char, int> {};

// Tensor cores cut a float's last 13 bits off, and the bias of that adds up over a network's layers. This
// adds what the cut takes on average, 2^-11 / (2 ln 2). It is one instruction where rounding to the nearest
// is three, and a number that tf32 can hold still comes out as it was.
INLINE unsigned unbiased(unsigned word) { return __float_as_uint(float_from_bits(word) * 1.000352f); }

// A register of an operand, from a float or from two halves that were loaded apart.
template <class Element>
INLINE unsigned operand_word(const unsigned* elements) {
  return Element::bytes == 4 ? unbiased(elements[0]) : __byte_perm(elements[0], elements[1], 0x5410);
}
