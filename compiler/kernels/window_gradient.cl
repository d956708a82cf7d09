// The filter's gradient of a depthwise convolution, with images seen as in window.cl. A team takes all taps
// of VECTOR channels, and each of its lanes a patch of the output's gradient at every step. A team may take
// only a share of the patches, and then a second launch adds the shares.
//
// With GROUP above 1 a team takes one filter, and the VECTOR is its group's channels.
//
// Given: PATCHES (of one channel), CHANNELS, INNER, GROUP, VECTOR, STEPS and finish(); IN and GRADIENT, with
// _TYPE and _LOAD; and with _H and _W: IN, OUT, PATCH, TAPS, STRIDE, DILATION and PAD.

#include "team.cl"

#define FILTERS (VECTOR / GROUP)
typedef float Row[TAPS_W * VECTOR];

// Unconditional loads let the compiler load once what neighbouring windows share.
INLINE void load_pixel(GLOBAL const IN_TYPE* image, index_t h, index_t w, index_t height, index_t width,
                       float* values) {
  const index_t pixel = (within(h, height) ? h : 0) * width + (within(w, width) ? w : 0);
  IN_LOAD(image + pixel * INNER, VECTOR, values);
  FOR(i, VECTOR) values[i] = within(h, height) && within(w, width) ? values[i] : 0.0f;
}

INLINE void add_patch(Args args, index_t patch, index_t channel, Row* sums) {
  const index_t w = take_digit(&patch, CEIL_DIV(OUT_W, PATCH_W)) * PATCH_W;
  const index_t h = take_digit(&patch, CEIL_DIV(OUT_H, PATCH_H)) * PATCH_H;
  const index_t outer = INNER > 1 ? patch : patch * CHANNELS + channel;
  const index_t inner = INNER > 1 ? channel : 0;
  GLOBAL const IN_TYPE* in = IN + (outer * (IN_H * IN_W) * INNER + (inner & -GROUP));
  GLOBAL const GRADIENT_TYPE* gradient = GRADIENT + (outer * (OUT_H * OUT_W) * INNER + inner);

  FOR(y, PATCH_H) FOR(x, PATCH_W) {
    // A zero would not do for what lies past the edge: it may meet an infinity.
    const bool exists = (OUT_H % PATCH_H == 0 || h + y < OUT_H) && (OUT_W % PATCH_W == 0 || w + x < OUT_W);
    float weights[FILTERS];
    GRADIENT_LOAD(gradient + (exists ? (h + y) * OUT_W + w + x : 0) * INNER, FILTERS, weights);
    FOR(r, TAPS_H) FOR(s, TAPS_W) {
      float values[VECTOR];
      load_pixel(in, h * STRIDE_H + (y * STRIDE_H + r * DILATION_H - PAD_H),
                 w * STRIDE_W + (x * STRIDE_W + s * DILATION_W - PAD_W), IN_H, IN_W, values);
      FOR(i, VECTOR) {
        float* sum = &sums[r][s * VECTOR + i];
        *sum = exists ? *sum + values[i] * weights[i / GROUP] : *sum;
      }
    }
  }
}

KERNEL void window_gradient_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  DECLARE_EXCHANGE(exchange, TAPS_W * VECTOR);

  index_t split = BLOCK;
  const index_t channel = (take_digit(&split, CEIL_DIV(CHANNELS, TEAMS * FILTERS)) * TEAMS + TEAM) * FILTERS;
  Row sums[TAPS_H];
  FOR(r, TAPS_H) FOR(i, TAPS_W * VECTOR) sums[r][i] = 0.0f;
  _Pragma("unroll 1") for (index_t step = 0; step < STEPS; ++step) {
    const index_t patch = (split * STEPS + step) * LANES + LANE;
    if (patch < PATCHES && channel < CHANNELS) add_patch(args, patch, channel, sums);
  }

  FOR(r, TAPS_H) team_combine(SUM, sums[r], TAPS_W * VECTOR, exchange);
  if (LANE != 0 || channel >= CHANNELS) return;
  FOR(i, FILTERS) FOR(r, TAPS_H) FOR(s, TAPS_W) {
    const index_t tap = ((split * CHANNELS + channel + i) * TAPS_H + r) * TAPS_W + s;
    finish(args, tap * GROUP, &sums[r][s * VECTOR + i]);
  }
}
