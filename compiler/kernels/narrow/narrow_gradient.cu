// The filters' gradient of a convolution with few channels in a group. A warp holds the sums of whole
// filters, and adds one instruction's K of pixels at each step. A block may take only a share of the
// patches, and then a second launch adds the shares.
//
// Given: PATCHES, SPLITS, GRADIENT, FILTER_PITCH, OUT and STORE.

#include "narrow/halo.cuh"

constexpr int STEP = 2 * CHUNK;
// Every patch has so many pixels, in whole steps.
constexpr int SURE_PIXELS = OUT_H % PATCH_H == 0 && OUT_W % PATCH_W == 0 ? PIXELS / STEP * STEP : 0;
constexpr int FRAGMENTS = CEIL_DIV(TAPS * Input::padded_part, 16);

// Sixteen elements of the pieces, by eight filters.
using Accumulators = float[FRAGMENTS][OCTETS][4];

// The patch of the output's gradient lies behind the halo, and is zero at the pixels that it lacks.
INLINE int gradient_at(int pixel) { return HALO_BYTES + pixel * Output::pixel_bytes; }

INLINE void copy_gradient(Args args, const Patch& patch, index_t slab) {
  copy_pixels<Output, CEIL_DIV(PIXELS, STEP) * STEP>(GRADIENT, slab, [&](int pixel) {
    return PixelCopy{patch.has(pixel), patch.offset(patch.has(pixel) ? pixel : 0), gradient_at(pixel)};
  });
}

// Where the operands of a pixel lie, for this warp.
struct Operands {
  bool exists;
  int gradient, window;

  INLINE Operands(const Patch& patch, bool is_sure, int pixel)
      : exists(is_sure || patch.has(pixel)),
        gradient(gradient_at(pixel) + Output::warps_bytes()),
        window(window_of(pixel)) {}

  // A pixel past the edge takes its own zeros for both operands, as the halo may hold an infinity there.
  INLINE int pieces(int pair, bool second) const {
    const int in_halo = window + pair_offset(pair, second);
    return exists ? in_halo : gradient;
  }
};

#ifdef ELEMENT_IS_FLOAT32

// ldmatrix cannot transpose floats. A lane takes neighbouring pixels, which keeps the banks apart.
INLINE void add_pixels(const Patch& patch, bool is_sure, int first, Accumulators& accumulators) {
  const auto word = [](int at) { return *(const unsigned*)(shared + at); };
  const Operands pixels[2] = {{patch, is_sure, first + THREAD % 4 * 2},
                              {patch, is_sure, first + THREAD % 4 * 2 + 1}};
  const unsigned row = THREAD % 32 / 4;
  unsigned gradients[OCTETS][2];
  FOR(octet, OCTETS) FOR(p, 2) {
    gradients[octet][p] = word(pixels[p].gradient + (8 * octet + row) % Output::padded_part * 4);
  }
  FOR(f, FRAGMENTS) {
    unsigned pieces[4];
    FOR(i, 4) pieces[i] = word(pixels[i / 2].pieces(min(2 * f + i % 2, PAIRS - 1), row >= 4) + row % 4 * 4);
    FOR(octet, OCTETS) mma(accumulators[f][octet], pieces, gradients[octet][0], gradients[octet][1]);
  }
}

#else

INLINE void add_pixels(const Patch& patch, bool is_sure, int first, Accumulators& accumulators) {
  const unsigned gradient = shared_address(shared) + gradient_at(first + THREAD % 16) + Output::warps_bytes();
  unsigned gradients[CEIL_DIV(OCTETS, 2)][4];
  FOR(i, CEIL_DIV(OCTETS, 2)) {
    const int chunk = 2 * i + (2 * i + 1 < OCTETS ? THREAD % 32 / 16 : 0);
    load_matrices<true>(gradient + 16 * chunk, gradients[i]);
  }
  const Operands pixel(patch, is_sure, first + THREAD % 8 + (THREAD & 16) / 2);
  FOR(f, FRAGMENTS) {
    unsigned pieces[4];
    load_matrices<true>(shared_address(shared) + pixel.pieces(f, THREAD & 8), pieces);
    FOR(i, OCTETS)
    mma(accumulators[f][i], pieces, gradients[i / 2][i % 2 * 2], gradients[i / 2][i % 2 * 2 + 1]);
  }
}

#endif

// Through shared memory, to be stored in the order of the tensor.
INLINE void store_filters(Args args, const Accumulators& accumulators, index_t slab, index_t split) {
  float* staged = (float*)shared + Output::warps_part() * OUT_PART * FILTER_PITCH;
  FOR(f, FRAGMENTS) FOR(octet, OCTETS) FOR(i, 4) {
    const unsigned element = 16 * f + i / 2 * 8 + THREAD % 32 / 4;
    const int tap = element / Input::padded_part;
    const int channel = element % Input::padded_part;
    const int filter = 8 * octet + THREAD % 4 * 2 + i % 2;
    if (tap < TAPS && channel < IN_PART && filter < OUT_PART)
      staged[filter * FILTER_PITCH + weight_at(tap, channel, IN_PART)] = accumulators[f][octet][i];
  }
  __syncwarp();

  constexpr int LENGTH = TAPS * IN_PART;
  constexpr int VECTOR = LENGTH % 4 == 0 ? 4 : 1;
  const index_t first = Output::first_channel(slab, Output::warps_part());
#pragma unroll 4
  for (unsigned at = THREAD % 32 * VECTOR; at < OUT_PART * LENGTH; at += 32 * VECTOR) {
    const float* from = staged + at / LENGTH * FILTER_PITCH + at % LENGTH;
    float values[4] = {*from};
    if (VECTOR == 4) load_shared4(from, values);
    if (Output::has<OUT_PART>(first, at / LENGTH))
      STORE(OUT + (split * OUT_CHANNELS + first) * LENGTH + at, VECTOR, values);
  }
}

KERNEL void narrow_gradient_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  index_t split = BLOCK;
  const index_t slab = take_digit(&split, Output::count);

  Accumulators accumulators = {};
#pragma unroll 1
  for (index_t index = split; index < PATCHES; index += SPLITS) {
    const Patch patch(index);
    copy_halo(args, patch, slab);
    copy_gradient(args, patch, slab);
    await_copies();
    BARRIER();
#pragma unroll(OCTETS > 1 ? 1 : 2)
    for (int first = 0; first < SURE_PIXELS; first += STEP) add_pixels(patch, true, first, accumulators);
#pragma unroll 1
    for (int first = SURE_PIXELS; first < PIXELS; first += STEP)
      add_pixels(patch, false, first, accumulators);
    BARRIER();
  }
  store_filters(args, accumulators, slab, split);
}
