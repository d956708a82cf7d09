// The 8-bit floats, by their bits, since few devices convert them. e5m2 overflows to an infinity, and e4m3,
// which has none, saturates.

// `bits` is the fraction's, and `largest` the code of the infinity or else of the largest number.
INLINE float from_float8(int code, int bits, int bias, int largest) {
  const int magnitude = code & 0x7f;
  float value = float_from_bits((magnitude + ((127 - bias) << bits)) << (23 - bits));
  if (magnitude >> bits == 0) value = magnitude * float_from_bits((128 - bias - bits) << 23);
  if (bits == 2 && magnitude == largest) value = INFINITE;
  if (magnitude > largest) value = NOT_A_NUMBER;
  return code > 0x7f ? -value : value;
}

INLINE int to_float8(float value, int bits, int bias, int largest) {
  const unsigned word = bits_of_float(value) & 0x7fffffff;
  const int dropped = 23 - bits;
  int magnitude =
      (int)((word + (1 << (dropped - 1)) - 1 + (word >> dropped & 1)) >> dropped) - ((127 - bias) << bits);
  if (word >> 23 <= 127 - bias)
    magnitude = (int)MATH(rint)(MATH(fabs)(value) * float_from_bits((126 + bias + bits) << 23));
  return (value != value        ? 0x7f
          : magnitude < largest ? magnitude
                                : largest) |
         (bits_of_float(value) >> 24 & 0x80);
}

#define DEFINE_FLOAT8(name, bits, bias, largest)                                     \
  INLINE float round_to_##name(float value) {                                        \
    return from_float8(to_float8(value, bits, bias, largest), bits, bias, largest);  \
  }                                                                                  \
  INLINE void load_##name(GLOBAL const unsigned char* from, int count, float* to) {  \
    int codes[16];                                                                   \
    load_uint8(from, count, codes);                                                  \
    FOR(i, count) to[i] = from_float8(codes[i], bits, bias, largest);                \
  }                                                                                  \
  INLINE void store_##name(GLOBAL unsigned char* to, int count, const float* from) { \
    int codes[16];                                                                   \
    FOR(i, count) codes[i] = to_float8(from[i], bits, bias, largest);                \
    store_uint8(to, count, codes);                                                   \
  }

DEFINE_FLOAT8(float8_e4m3, 3, 7, 0x7e)
DEFINE_FLOAT8(float8_e5m2, 2, 15, 0x7c)
