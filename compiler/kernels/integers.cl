// Loads, stores and operations of integers. They mean what core/op.hpp says: nothing here is undefined.

#define INT64_LEAST (-9223372036854775807 - (int64)1)
#define INT64_MOST ((int64)9223372036854775807)

#ifdef __CUDACC__

template <class Stored, class Value>
INLINE void load_integers(const Stored* from, int count, Value* to) {
  constexpr int bytes = sizeof(Stored);
  if (count * bytes < 4) {
    FOR(i, count) to[i] = __ldg(from + i);
    return;
  }
  unsigned words[4 * bytes];
  load_words(from, count * bytes / 4, words);
  FOR(i, count) {
    to[i] = bytes == 8
                ? (Stored)(words[i * bytes / 4] | (uint64)words[(i * bytes + 4) / 4 % (4 * bytes)] << 32)
                : (Stored)(words[i * bytes / 4] >> i * bytes % 4 * 8);
  }
}

template <class Stored, class Value>
INLINE void store_integers(Stored* to, int count, const Value* from) {
  constexpr int bytes = sizeof(Stored);
  if (count * bytes < 4) {
    FOR(i, count) to[i] = (Stored)from[i];
    return;
  }
  unsigned words[4 * bytes] = {};
  FOR(i, count) {
    constexpr unsigned mask = ~0u >> (bytes < 4 ? 32 - 8 * bytes : 0);
    words[i * bytes / 4] |= ((unsigned)from[i] & mask) << i * bytes % 4 * 8;
    if constexpr (bytes == 8) words[2 * i + 1] = (uint64)from[i] >> 32;
  }
  store_words(to, count * bytes / 4, words);
}

#define DEFINE_INTEGERS(name, stored, value)                                                            \
  INLINE void load_##name(const stored* from, int count, value* to) { load_integers(from, count, to); } \
  INLINE void store_##name(stored* to, int count, const value* from) { store_integers(to, count, from); }

#else

#define DEFINE_INTEGERS(name, stored, value)                                 \
  INLINE void load_##name(GLOBAL const stored* from, int count, value* to) { \
    FOR(i, count) to[i] = from[i];                                           \
  }                                                                          \
  INLINE void store_##name(GLOBAL stored* to, int count, const value* from) { FOR(i, count) to[i] = from[i]; }

#endif

DEFINE_INTEGERS(bool, unsigned char, int)
DEFINE_INTEGERS(uint8, unsigned char, int)
DEFINE_INTEGERS(int8, signed char, int)
DEFINE_INTEGERS(int16, short, int)
DEFINE_INTEGERS(int32, int, int)
DEFINE_INTEGERS(int64, int64, int64)

INLINE int64 truncated(float x, int64 least, int64 most) {
  return x != x ? 0 : x <= (float)least ? least : x >= (float)most ? most : (int64)x;
}

INLINE int64 integer_trunc_div(int64 a, int64 b) {
  return b == 0 ? 0 : b == -1 ? (int64)(0 - (uint64)a) : a / b;
}
INLINE int64 integer_fmod(int64 a, int64 b) {
  return (int64)((uint64)a - (uint64)integer_trunc_div(a, b) * b) * (b != 0);
}
INLINE bool remainder_moves(int64 a, int64 b) { return integer_fmod(a, b) != 0 && (a < 0) != (b < 0); }
INLINE int64 integer_floor_div(int64 a, int64 b) { return integer_trunc_div(a, b) - remainder_moves(a, b); }
INLINE int64 integer_mod(int64 a, int64 b) { return integer_fmod(a, b) + (remainder_moves(a, b) ? b : 0); }
INLINE int64 integer_shift_left(int64 a, int64 b) { return (uint64)b < 64 ? (int64)((uint64)a << b) : 0; }
INLINE int64 integer_shift_right(int64 a, int64 b) { return a >> ((uint64)b < 64 ? b : 63); }

INLINE int64 integer_pow(int64 base, int64 exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64 result = 1, square = base;
  for (uint64 bits = exponent; bits != 0; bits /= 2, square *= square) result *= bits % 2 != 0 ? square : 1;
  return result;
}

INLINE int integer_order_key(float x) {
  const int magnitude = bits_of_float(x) & 0x7fffffff;
  return x != x ? 0x7fffffff : x < 0.0f ? -magnitude : magnitude;
}

// The words of four neighbouring indices, which share a counter.
INLINE void philox_words(int64 seed, int64 index, unsigned* words) {
  unsigned a = (uint64)index >> 2, b = (uint64)index >> 34, c = 0, d = 0;
  FOR(turn, 10) {
    const uint64 first = (uint64)0xD2511F53u * a, second = (uint64)0xCD9E8D57u * c;
    a = (unsigned)(second >> 32) ^ b ^ ((unsigned)seed + turn * 0x9E3779B9u);
    c = (unsigned)(first >> 32) ^ d ^ ((unsigned)((uint64)seed >> 32) + turn * 0xBB67AE85u);
    b = second, d = first;
  }
  words[0] = a, words[1] = b, words[2] = c, words[3] = d;
}

INLINE int64 integer_philox(int64 seed, int64 index) {
  unsigned w[4];
  philox_words(seed, index, w);
  return (index & 2) != 0 ? ((index & 1) != 0 ? w[3] : w[2]) : ((index & 1) != 0 ? w[1] : w[0]);
}
