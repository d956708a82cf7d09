// One result of a transposed convolution or a data gradient, from only the terms that it has. The fast
// kernels also multiply weights by zeros, at the edges and between strided pixels, where an infinite weight
// makes a NaN that does not belong. So an epilogue computes each NaN again with this.
//
// Given: TRANSPOSED_GEOMETRY, which may use `args`; the _TYPE and _LOAD of TRANSPOSED_IN and
// TRANSPOSED_FILTER; and ZEROS_BETWEEN_PIXELS by the kernels that put them there.

typedef struct {
  index_t extent, stride;
} TensorAxis;

// A filter's `n` is the channel of `in`, and its `c` that of `out` within the group.
typedef struct {
  TensorAxis n, c, d, h, w;
} TensorAxes;

typedef struct {
  index_t stride, dilation, pad;
} WindowAxis;

typedef struct {
  TensorAxes in, filter, out;
  WindowAxis d, h, w;
  index_t groups;
} TransposedGeometry;

// The slowest axis may have 0 for its extent.
INLINE index_t coordinate_of(index_t offset, TensorAxis axis) {
  const uindex_t steps = (uindex_t)offset / axis.stride;
  return axis.extent == 0 ? steps : steps % axis.extent;
}

// The pixel of `in` from which a tap reaches this pixel of `out`, or -1.
INLINE index_t pixel_behind(index_t pixel, index_t tap, WindowAxis window, TensorAxis in) {
  const index_t spread = pixel + window.pad - tap * window.dilation;
  const bool exists = spread >= 0 && spread % window.stride == 0 && spread / window.stride < in.extent;
  return exists ? spread / window.stride : -1;
}

// Whether a fast kernel multiplies any weight by a zero along this axis.
INLINE bool meets_zero(index_t pixel, index_t taps, WindowAxis window, TensorAxis in) {
#ifdef ZEROS_BETWEEN_PIXELS
  if (window.stride > 1) return true;
#endif
  const index_t last = pixel + window.pad;
  return last - (taps - 1) * window.dilation < 0 || last >= in.extent * window.stride;
}

// It stops at the first true NaN, so a tensor that is full of them costs little more than another.
OUT_OF_LINE float transposed_sum(Args args, GLOBAL const TRANSPOSED_IN_TYPE* in,
                                 GLOBAL const TRANSPOSED_FILTER_TYPE* filter, index_t at) {
  const TransposedGeometry g = TRANSPOSED_GEOMETRY;
  if (!meets_zero(coordinate_of(at, g.out.d), g.filter.d.extent, g.d, g.in.d) &&
      !meets_zero(coordinate_of(at, g.out.h), g.filter.h.extent, g.h, g.in.h) &&
      !meets_zero(coordinate_of(at, g.out.w), g.filter.w.extent, g.w, g.in.w)) {
    return NOT_A_NUMBER;
  }
  const index_t channels = g.in.c.extent / g.groups;
  const index_t first = coordinate_of(at, g.out.c) / g.filter.c.extent * channels;
  in += coordinate_of(at, g.out.n) * g.in.n.stride + first * g.in.c.stride;
  filter += first * g.filter.n.stride + coordinate_of(at, g.out.c) % g.filter.c.extent * g.filter.c.stride;

  float sum = 0.0f;
  const index_t taps = g.filter.d.extent * g.filter.h.extent * g.filter.w.extent;
  _Pragma("unroll 1") for (index_t tap = 0; tap < taps; ++tap) {
    index_t rest = tap;
    const index_t s = take_digit(&rest, g.filter.w.extent);
    const index_t r = take_digit(&rest, g.filter.h.extent);
    const index_t q = take_digit(&rest, g.filter.d.extent);
    const index_t d = pixel_behind(coordinate_of(at, g.out.d), q, g.d, g.in.d);
    const index_t h = pixel_behind(coordinate_of(at, g.out.h), r, g.h, g.in.h);
    const index_t w = pixel_behind(coordinate_of(at, g.out.w), s, g.w, g.in.w);
    if (d < 0 || h < 0 || w < 0) continue;
    const index_t pixel = d * g.in.d.stride + h * g.in.h.stride + w * g.in.w.stride;
    const index_t weights = q * g.filter.d.stride + r * g.filter.h.stride + s * g.filter.w.stride;
    _Pragma("unroll 1") for (index_t c = 0; c < channels; ++c) {
      float value, weight;
      TRANSPOSED_IN_LOAD(in + (c * g.in.c.stride + pixel), 1, &value);
      TRANSPOSED_FILTER_LOAD(filter + (c * g.filter.n.stride + weights), 1, &weight);
      sum += value * weight;
      if (sum != sum) return sum;
    }
  }
  return sum;
}

// For `count` neighbouring results from flat index `at`.
INLINE void recompute_nans(Args args, GLOBAL const TRANSPOSED_IN_TYPE* in,
                           GLOBAL const TRANSPOSED_FILTER_TYPE* filter, index_t at, int count, float* sums) {
  bool any = false;
  FOR(i, count) any |= sums[i] != sums[i];
  if (!any) return;
  FOR(i, count) {
    if (sums[i] != sums[i]) sums[i] = transposed_sum(args, in, filter, at + i);
  }
}
