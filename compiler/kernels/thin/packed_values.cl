// What packed_gemv.cl computes with: WIDTH floats of neighbouring bytes. On a CPU that is an explicit vector,
// since its compiler finds none through the unpacking and the rounding. Elsewhere it is one float.
//
// Given: BYTES, LOAD_W, BITS, HIGH_FIRST, IS_SIGNED and ZERO.

#define FIELDS (8 / BITS)
#define FIELD_BITS(bytes, field)                                                             \
  (((bytes) >> (BITS * (HIGH_FIRST ? FIELDS - 1 - (field) : (field))) & ((1 << BITS) - 1)) ^ \
   (IS_SIGNED << (BITS - 1)))

#ifdef FOR_CPU

#define WIDTH BYTES
#define PASTE(a, b, c) a##b##c
#define JOIN(a, b, c) PASTE(a, b, c)
#define WIDE(name) JOIN(name, WIDTH, )
typedef WIDE(float) Values;
typedef WIDE(int) Bytes;

#define LOAD_BYTES(from, to) (to)[0] = WIDE(convert_int)(*(GLOBAL const WIDE(uchar)*)(from))

INLINE Values field_values(Bytes bytes, int field) {
  return WIDE(convert_float)(FIELD_BITS(bytes, field) - ZERO);
}

// The activations that go with one field of each byte.
INLINE Values of_field(const float* x, int field) {
  const Values first = WIDE(vload)(0, x), second = WIDE(vload)(FIELDS - 1, x);
  return FIELDS == 1  ? first
         : field == 0 ? (Values)(first.even, second.even)
                      : (Values)(first.odd, second.odd);
}

INLINE float sum_of(Values values) {
  float each[WIDTH], sum = 0.0f;
  WIDE(vstore)(values, 0, each);
  FOR(i, WIDTH) sum += each[i];
  return sum;
}

INLINE Values rounded_to_bfloat16(Values values) {
  const WIDE(uint) bits = WIDE(as_uint)(values);
  return select(WIDE(as_float)((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000), values, isnan(values));
}

INLINE Values rounded_to_float16(Values values) {
  WIDE(ushort) halves;
  JOIN(vstore_half, WIDTH, _rte)(values, 0, (half*)&halves);
  return WIDE(vload_half)(0, (const half*)&halves);
}

#else

#define WIDTH 1
typedef float Values;
typedef int Bytes;

#define LOAD_BYTES(from, to) LOAD_W(from, BYTES, to)

// A GPU converts integers at a fraction of its rate. The last place of 2^23 is 1.
INLINE float field_values(int byte, int field) {
  return float_from_bits(0x4b000000 | FIELD_BITS(byte, field)) - (0x1p23f + ZERO);
}

INLINE float of_field(const float* x, int field) { return x[field]; }
INLINE float sum_of(float value) { return value; }
#define rounded_to_bfloat16 round_to_bfloat16
#define rounded_to_float16 round_to_float16

#endif
