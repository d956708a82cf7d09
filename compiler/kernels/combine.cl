// The ways to combine terms, for floats and, with the suffix _whole, for integers.

enum { SUM, MAXIMUM, MINIMUM };

// Of several kinds, each in two bits.
INLINE int kind_at(uint64 kinds, int position) { return kinds >> 2 * position & 3; }

INLINE float identity(int kind) { return kind == SUM ? 0.0f : kind == MAXIMUM ? -INFINITE : INFINITE; }

INLINE float combine(int kind, float a, float b) {
  return kind == SUM ? a + b : kind == MAXIMUM ? op_max(a, b) : op_min(a, b);
}

// Kahan's sum, for a chain that cannot be cut into chunks. `lost` starts at 0.
INLINE void add_compensated(float* sum, float* lost, float term) {
  const float before = *sum, mended = term - *lost;
  *sum += mended;
  *lost = MATH(fabs)(*sum) < INFINITE ? *sum - before - mended : 0.0f;
}

#if WHOLES
INLINE int64 identity_whole(int kind) {
  return kind == SUM ? 0 : (int64)(((uint64)1 << 63) - (kind == MINIMUM));
}

INLINE int64 combine_whole(int kind, int64 a, int64 b) {
  return kind == SUM ? (int64)((uint64)a + (uint64)b) : (kind == MAXIMUM) == (a > b) ? a : b;
}

INLINE void add_compensated_whole(int64* sum, int64* lost, int64 term) {
  *sum = combine_whole(SUM, *sum, term);
}
#endif
