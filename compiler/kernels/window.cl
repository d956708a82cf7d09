// Pooling and depthwise convolution of an image seen as [outer, IN_H, IN_W, INNER], where INNER is 1 if the
// channels come first. A thread computes a patch of PATCH_H by PATCH_W pixels and VECTOR channels. Its loops
// are unrolled and its loads unconditional, so the compiler loads once what neighbouring windows share.
//
// A convolution whose groups have a few channels comes here too. Then GROUP is above 1, and is the VECTOR.
//
// Given: TAKES_MAX, TRANSPOSED, PATCHES, CHANNELS, INNER, GROUP, VECTOR, UNROLLED and finish(); IN and a
// convolution's FILTER, with _TYPE and _LOAD; and with _H and _W: IN, OUT, PATCH, TAPS, STRIDE, DILATION and
// PAD.

#define TAPS (TAPS_H * TAPS_W)
#if UNROLLED
#define FOR_TAP FOR
#else
#define FOR_TAP(i, count) for (index_t i = 0; i < (count); ++i)
#endif

// The pixel that a tap meets from an output pixel, or -1 if there is none.
INLINE index_t source_pixel(index_t first, int offset, index_t tap, index_t stride, index_t dilation,
                            index_t pad) {
  if (!TRANSPOSED) return first * stride + (offset * stride + tap * dilation - pad);
  const index_t spread = first + (offset + pad - tap * dilation);
  return spread >= 0 && (uindex_t)spread % stride == 0 ? (index_t)((uindex_t)spread / stride) : -1;
}

typedef struct {
  index_t outer, h, w, inner;
  float results[PATCH_H][PATCH_W][VECTOR];
} Patch;

INLINE void apply_tap(Args args, Patch* patch, index_t r, index_t s, const float* weights) {
  FOR(y, PATCH_H) FOR(x, PATCH_W) {
    const index_t h = source_pixel(patch->h, y, r, STRIDE_H, DILATION_H, PAD_H);
    const index_t w = source_pixel(patch->w, x, s, STRIDE_W, DILATION_W, PAD_W);
    const index_t pixel = (within(h, IN_H) ? h : 0) * IN_W + (within(w, IN_W) ? w : 0);
    float values[VECTOR];
    IN_LOAD(IN + (patch->outer * (IN_H * IN_W) + pixel) * INNER + patch->inner, VECTOR, values);
    FOR(i, VECTOR) {
      values[i] = within(h, IN_H) && within(w, IN_W) ? values[i] : TAKES_MAX ? -INFINITE : 0.0f;
    }
    FOR(i, VECTOR) FOR(j, GROUP) {
      const float value = values[GROUP > 1 ? j : i];
      float* result = &patch->results[y][x][i];
      *result = TAKES_MAX ? op_max(*result, value) : *result + value * weights[i * GROUP + j];
    }
  }
}

// Among the filters of a vector of channels, the weight with which its result i meets its group's channel j.
INLINE index_t weight_at(int i, int j, index_t tap) {
  return GROUP > 1 && TRANSPOSED ? (j * TAPS + tap) * GROUP + i : (i * TAPS + tap) * GROUP + j;
}

INLINE void apply_taps(Args args, Patch* patch) {
#ifdef FILTER
  GLOBAL const FILTER_TYPE* filter =
      FILTER + (INNER > 1 ? patch->inner : (uindex_t)patch->outer % CHANNELS) * TAPS * GROUP;
#if UNROLLED
  // The filters of VECTOR channels lie together, and are aligned vectors.
#define PIECE (VECTOR * GROUP < 8 ? VECTOR * GROUP : 8)
  float held[VECTOR * TAPS * GROUP];
  FOR(i, VECTOR * TAPS * GROUP / PIECE) FILTER_LOAD(filter + i * PIECE, PIECE, held + i * PIECE);
#endif
#endif
  FOR_TAP(r, TAPS_H) FOR_TAP(s, TAPS_W) {
    float weights[VECTOR * GROUP];
    FOR(i, VECTOR) FOR(j, GROUP) {
#if !defined(FILTER)
      weights[i] = 1.0f;
#elif UNROLLED
      weights[i * GROUP + j] = held[weight_at(i, j, r * TAPS_W + s)];
#else
      FILTER_LOAD(filter + weight_at(i, j, r * TAPS_W + s), 1, weights + i * GROUP + j);
#endif
    }
    apply_tap(args, patch, r, s, weights);
  }
}

KERNEL void window_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  Patch patch;
  patch.outer = BLOCK * THREADS + THREAD;
  if (patch.outer >= PATCHES) return;
  patch.inner = take_digit(&patch.outer, INNER / VECTOR) * VECTOR;
  patch.w = take_digit(&patch.outer, CEIL_DIV(OUT_W, PATCH_W)) * PATCH_W;
  patch.h = take_digit(&patch.outer, CEIL_DIV(OUT_H, PATCH_H)) * PATCH_H;

  FOR(y, PATCH_H) FOR(x, PATCH_W) FOR(i, VECTOR) patch.results[y][x][i] = TAKES_MAX ? -INFINITE : 0.0f;
  apply_taps(args, &patch);

  FOR(y, PATCH_H) FOR(x, PATCH_W) {
    const index_t h = patch.h + y;
    const index_t w = patch.w + x;
    if ((OUT_H % PATCH_H != 0 && h >= OUT_H) || (OUT_W % PATCH_W != 0 && w >= OUT_W)) continue;
    const index_t at = ((patch.outer * OUT_H + h) * OUT_W + w) * INNER + patch.inner;
    finish(args, at, patch.results[y][x]);
  }
}
