// Loads of integers and truth values that are multiplied with floats. They need integers.cl.

#define DEFINE_AS_FLOATS(name, stored, value, convert)                                   \
  INLINE void load_##name##_as_floats(GLOBAL const stored* from, int count, float* to) { \
    value wholes[16];                                                                    \
    load_##name(from, count, wholes);                                                    \
    FOR(i, count) to[i] = (float)(convert wholes[i]);                                    \
  }

DEFINE_AS_FLOATS(bool, unsigned char, int, !!)
DEFINE_AS_FLOATS(uint8, unsigned char, int, +)
DEFINE_AS_FLOATS(int8, signed char, int, +)
DEFINE_AS_FLOATS(int16, short, int, +)
DEFINE_AS_FLOATS(int32, int, int, +)
DEFINE_AS_FLOATS(int64, int64, int64, +)
