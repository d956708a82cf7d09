// One result of a transposed convolution or a data gradient, from only the terms that it has. The fast
// kernels also multiply weights by zeros, at the edges and between strided pixels, where an infinite weight
// makes a NaN that does not belong. So an epilogue computes each NaN again with this.
//
// Given: TRANSPOSED_GEOMETRY, and TRANSPOSED by the kernels that put zeros between strided pixels.

typedef struct {
  index_t extent, stride;
} TensorAxis;

// A filter's `n` is the channel of `in`, and its `c` that of `out` within the group.
typedef struct {
  TensorAxis n, c, h, w;
} TensorAxes;

typedef struct {
  index_t stride, dilation, pad;
} WindowAxis;

typedef struct {
  TensorAxes in, filter, out;
  WindowAxis h, w;
  index_t groups;
} TransposedGeometry;

INLINE index_t coordinate_of(index_t offset, TensorAxis axis) {
  return (uindex_t)offset / axis.stride % axis.extent;
}

// The pixel of `in` from which a tap reaches this pixel of `out`, or -1.
INLINE index_t pixel_behind(index_t pixel, index_t tap, WindowAxis window, TensorAxis in) {
  const index_t spread = pixel + window.pad - tap * window.dilation;
  const bool exists = spread >= 0 && spread % window.stride == 0 && spread / window.stride < in.extent;
  return exists ? spread / window.stride : -1;
}

// Whether a fast kernel multiplies any weight by a zero along this axis.
INLINE bool meets_zero(index_t pixel, index_t taps, WindowAxis window, TensorAxis in) {
#ifdef TRANSPOSED
  if (window.stride > 1) return true;
#endif
  const index_t last = pixel + window.pad;
  return last - (taps - 1) * window.dilation < 0 || last >= in.extent * window.stride;
}

// It stops at the first true NaN, so a tensor that is full of them costs little more than another.
OUT_OF_LINE float transposed_sum(GLOBAL const element_t* in, GLOBAL const element_t* filter, index_t at) {
  const TransposedGeometry g = TRANSPOSED_GEOMETRY;
  if (!meets_zero(coordinate_of(at, g.out.h), g.filter.h.extent, g.h, g.in.h) &&
      !meets_zero(coordinate_of(at, g.out.w), g.filter.w.extent, g.w, g.in.w)) {
    return NOT_A_NUMBER;
  }
  const index_t channels = g.in.c.extent / g.groups;
  const index_t first = coordinate_of(at, g.out.c) / g.filter.c.extent * channels;
  in += at / g.out.n.stride * g.in.n.stride + first * g.in.c.stride;
  filter += first * g.filter.n.stride + coordinate_of(at, g.out.c) % g.filter.c.extent * g.filter.c.stride;

  float sum = 0.0f;
  _Pragma("unroll 1") for (index_t tap = 0; tap < g.filter.h.extent * g.filter.w.extent; ++tap) {
    const index_t h = pixel_behind(coordinate_of(at, g.out.h), tap / g.filter.w.extent, g.h, g.in.h);
    const index_t w = pixel_behind(coordinate_of(at, g.out.w), tap % g.filter.w.extent, g.w, g.in.w);
    if (h < 0 || w < 0) continue;
    _Pragma("unroll 1") for (index_t c = 0; c < channels; ++c) {
      float value, weight;
      load_elements(in + (c * g.in.c.stride + h * g.in.h.stride + w * g.in.w.stride), 1, &value);
      load_elements(filter + (c * g.filter.n.stride + tap * g.filter.w.stride), 1, &weight);
      sum += value * weight;
      if (sum != sum) return sum;
    }
  }
  return sum;
}

// For `count` neighbouring results from flat index `at`.
INLINE void recompute_nans(GLOBAL const element_t* in, GLOBAL const element_t* filter, index_t at, int count,
                           float* sums) {
  bool any = false;
  FOR(i, count) any |= sums[i] != sums[i];
  if (!any) return;
  FOR(i, count) {
    if (sums[i] != sums[i]) sums[i] = transposed_sum(in, filter, at + i);
  }
}
