// What the kernels for narrow convolutions share. A block takes a patch of the output's pixels, and each warp
// either a group of channels or, if there is only one group, a part of its output. The block copies the
// patch's halo, the pixels that its windows meet, to shared memory once. There every tap is a constant
// offset.
//
// A piece is one chunk of a group's input at one tap, and an octet is eight channels of a warp's output.
//
// Given: TRANSPOSED, IN and ROW_BYTES; with IN_ and OUT_: CHANNELS, PARTS and PART; and with _H and _W: IN,
// OUT, PATCH, HALO, TAPS, STRIDE, DILATION and PAD.

#include "narrow/slab.cuh"

using Input = Slab<IN_CHANNELS, IN_PARTS, IN_PART, IN_H, IN_W>;
using Output = Slab<OUT_CHANNELS, OUT_PARTS, OUT_PART, OUT_H, OUT_W>;

constexpr int TAPS = TAPS_H * TAPS_W;
constexpr int PIECES = TAPS * Input::part_chunks;
constexpr int PAIRS = CEIL_DIV(PIECES, 2);
constexpr int OCTETS = CEIL_DIV(OUT_PART, 8);
constexpr int PIXELS = PATCH_H * PATCH_W;
constexpr int HALO_BYTES = HALO_H * ROW_BYTES;

// Within one filter, which spans so many `channels`.
INLINE int weight_at(int tap, int channel, int channels) {
  return CHANNELS_LAST ? tap * channels + channel : channel * TAPS + tap;
}

// Its pixels are numbered along the rows.
struct Patch {
  index_t image, h, w;

  INLINE explicit Patch(index_t index) : image(index) {
    w = take_digit(&image, CEIL_DIV(OUT_W, PATCH_W)) * PATCH_W;
    h = take_digit(&image, CEIL_DIV(OUT_H, PATCH_H)) * PATCH_H;
  }

  INLINE bool has(unsigned pixel) const {
    return (pixel < PIXELS) & (OUT_H % PATCH_H == 0 || h + (int)(pixel / PATCH_W) < OUT_H) &
           (OUT_W % PATCH_W == 0 || w + (int)(pixel % PATCH_W) < OUT_W);
  }

  INLINE index_t offset(unsigned pixel) const {
    return Output::offset(image, h + (int)(pixel / PATCH_W), w + (int)(pixel % PATCH_W));
  }
};

// Along one axis, the pixel of the input that lies `into` the halo of a patch, or -1. A transposed
// convolution's halo is spread out with zeros, which makes it a plain one with a stride of 1.
INLINE index_t halo_source(index_t patch, int into, index_t taps, index_t stride, index_t dilation,
                           index_t pad) {
  if (!TRANSPOSED) return patch * stride + into - pad;
  const index_t spread = patch + into + (pad - (taps - 1) * dilation);
  return (spread >= 0) & ((uindex_t)spread % stride == 0) ? (index_t)((uindex_t)spread / stride) : -1;
}

INLINE void copy_halo(Args args, const Patch& patch, index_t slab) {
  copy_pixels<Input, HALO_H * HALO_W>(IN, slab, [&](unsigned pixel) {
    const int y = pixel / HALO_W;
    const int x = pixel % HALO_W;
    const index_t h = halo_source(patch.h, y, TAPS_H, STRIDE_H, DILATION_H, PAD_H);
    const index_t w = halo_source(patch.w, x, TAPS_W, STRIDE_W, DILATION_W, PAD_W);
    const bool exists = within(h, IN_H) & within(w, IN_W);
    return PixelCopy{exists, Input::offset(patch.image, exists ? h : 0, exists ? w : 0),
                     y * ROW_BYTES + x * Input::pixel_bytes};
  });
}

// The bytes into shared memory at which a pixel's window begins, for this warp.
INLINE int window_of(unsigned pixel) {
  const int y = pixel / PATCH_W * (TRANSPOSED ? 1 : STRIDE_H);
  const int x = pixel % PATCH_W * (TRANSPOSED ? 1 : STRIDE_W);
  return y * ROW_BYTES + x * Input::pixel_bytes + Input::warps_bytes();
}

// The bytes from there.
INLINE int piece_offset(int piece) {
  const int tap = TRANSPOSED ? TAPS - 1 - piece / Input::part_chunks : piece / Input::part_chunks;
  return tap / TAPS_W * DILATION_H * ROW_BYTES + tap % TAPS_W * DILATION_W * Input::pixel_bytes +
         piece % Input::part_chunks * 16;
}

// Pieces are loaded in pairs, and half of the lanes name the `second`. An odd last piece is its own partner.
INLINE int pair_offset(int pair, bool second) {
  const int first = piece_offset(2 * pair);
  return first + (2 * pair + 1 < PIECES ? second * (piece_offset(2 * pair + 1) - first) : 0);
}
