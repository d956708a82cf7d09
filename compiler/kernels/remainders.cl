// Division of floats that rounds down, as Python's does.

INLINE bool crosses_zero(float rest, float divisor) {
  return rest != 0.0f && (rest < 0.0f) != (divisor < 0.0f);
}

INLINE float op_mod(float a, float b) {
  const float rest = MATH(fmod)(a, b);
  return crosses_zero(rest, b) ? rest + b : rest;
}

// Through the remainder, which is exact, since a quotient just below a whole number may round up to it.
INLINE float op_floor_div(float a, float b) {
  const float rest = MATH(fmod)(a, b);
  return b == 0.0f ? a / b : MATH(rint)((a - rest) / b) - (crosses_zero(rest, b) ? 1.0f : 0.0f);
}
