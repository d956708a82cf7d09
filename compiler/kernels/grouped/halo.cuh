// What the kernels for narrow groups of channels share. A block takes a patch of pixels and a slab of
// neighbouring groups, one for each warp. It copies the patch's halo, the pixels that its windows meet, to
// shared memory once and channels last. There every tap is a constant offset.
//
// A group is padded with zeros to whole chunks of 16 bytes. A piece is one such chunk at one tap, and an
// octet is eight of a group's channels.
//
// Given: CHANNELS, INNER, GROUP, TRANSPOSED, IN, PIXEL_BYTES and ROW_BYTES; and with _H and _W: IN, OUT,
// PATCH, HALO, TAPS, STRIDE, DILATION and PAD.

#include "ampere.cuh"

constexpr bool CHANNELS_LAST = INNER > 1;
constexpr int WARPS = THREADS / 32;
constexpr int TAPS = TAPS_H * TAPS_W;
constexpr int CHUNKS = CEIL_DIV(GROUP, CHUNK);
constexpr int PADDED_GROUP = CHUNKS * CHUNK;
constexpr int OCTETS = CEIL_DIV(GROUP, 8);
constexpr int PIECES = TAPS * CHUNKS;
constexpr int PAIRS = CEIL_DIV(PIECES, 2);
constexpr int PIXELS = PATCH_H * PATCH_W;
constexpr int HALO_BYTES = HALO_H * ROW_BYTES;

extern __shared__ __align__(128) char shared[];

// Takes the slab off a block's index, and returns its first channel.
INLINE index_t take_slab(index_t* block) {
  return take_digit(block, CEIL_DIV(CHANNELS, WARPS * GROUP)) * WARPS * GROUP;
}

INLINE bool has_channel(index_t channel) { return CHANNELS % (WARPS * GROUP) == 0 || channel < CHANNELS; }

// Within one filter.
INLINE int weight_at(int tap, int channel) {
  return CHANNELS_LAST ? tap * GROUP + channel : channel * TAPS + tap;
}

template <index_t Height, index_t Width>
struct ImageLayout {
  static constexpr index_t channel_stride = CHANNELS_LAST ? 1 : Height * Width;

  static INLINE index_t offset(index_t image, index_t h, index_t w) {
    return image * (CHANNELS * Height * Width) + (h * Width + w) * INNER;
  }
};
using Input = ImageLayout<IN_H, IN_W>;
using Output = ImageLayout<OUT_H, OUT_W>;

// Of the output. Its pixels are numbered along the rows.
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

// The block moves 32 pixels of its slab at once. A thread takes CHUNKS chunks of one, and neighbouring
// threads take what lies together in the tensor.
INLINE int moved_pixel() { return CHANNELS_LAST ? THREAD / WARPS : THREAD % 32; }
INLINE int moved_chunk(int i) {
  return CHANNELS_LAST ? i * WARPS + THREAD % WARPS : THREAD / 32 * CHUNKS + i;
}
INLINE int moved_channel(int i) {
  return CHANNELS_LAST ? moved_chunk(i) * CHUNK : THREAD / 32 * GROUP + i * CHUNK;
}

// A pixel on its way into shared memory. One that does not exist arrives as zeros.
struct Move {
  bool exists;
  index_t from;
  int to;
};

// Vectors of halves are copied as they are. All else waits in registers, to be rounded or packed.
constexpr bool COPIED = CHANNELS_LAST && CHUNK == 8;

template <class Layout>
INLINE void fetch_chunk(const element_t* tensor, index_t slab, const Move& move, int i, unsigned* held) {
  const index_t channel = slab + moved_channel(i);
  const bool exists = move.exists & has_channel(channel);
  const element_t* from = tensor + (exists ? move.from + channel * Layout::channel_stride : 0);
  if constexpr (COPIED) {
    copy_if<false>(exists, from, shared_address(shared) + move.to + 16 * moved_chunk(i));
  } else if constexpr (CHANNELS_LAST) {
    load_if<16>(exists, from, held);
  } else {
    FOR(e, CHUNK) {
      held[e] = 0;
      if (i * CHUNK + e < GROUP)
        load_if<sizeof(element_t)>(exists, from + e * Layout::channel_stride, held + e);
    }
  }
}

// Starts to bring the pixels that `move_of` describes. They are there after await_copies() and a barrier.
template <class Layout, int Pixels, class MoveOf>
INLINE void copy_pixels(const element_t* tensor, index_t slab, MoveOf move_of) {
  // Several at a time, so that their loads are in flight together.
  constexpr int MOST = CEIL_DIV(32, PADDED_GROUP);
  constexpr int BATCH = COPIED ? 1 : CEIL_DIV(Pixels, 32 * CEIL_DIV(Pixels, 32 * MOST));
#pragma unroll(COPIED ? 4 : 1)
  for (int first = moved_pixel(); first < Pixels; first += 32 * BATCH) {
    unsigned held[BATCH][CHUNKS][CHUNK];
    FOR(b, BATCH) FOR(i, CHUNKS) {
      Move move = move_of(first + 32 * b);
      move.exists &= first + 32 * b < Pixels;
      fetch_chunk<Layout>(tensor, slab, move, i, held[b][i]);
    }
    FOR(b, COPIED ? 0 : BATCH) FOR(i, CHUNKS) {
      unsigned words[4];
      FOR(w, 4) words[w] = operand_word(held[b][i] + w * CHUNK / 4);
      if (first + 32 * b < Pixels)
        store_words(shared + move_of(first + 32 * b).to + 16 * moved_chunk(i), 4, words);
    }
  }
}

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
    return Move{exists, Input::offset(patch.image, exists ? h : 0, exists ? w : 0),
                y * ROW_BYTES + x * PIXEL_BYTES};
  });
}

// The rest are bytes into shared memory.

INLINE int warps_group() { return THREAD / 32 * CHUNKS * 16; }

// Where a pixel's window begins, in this warp's group.
INLINE int window_of(unsigned pixel) {
  const int y = pixel / PATCH_W * (TRANSPOSED ? 1 : STRIDE_H);
  const int x = pixel % PATCH_W * (TRANSPOSED ? 1 : STRIDE_W);
  return y * ROW_BYTES + x * PIXEL_BYTES + warps_group();
}

INLINE int piece_offset(int piece) {
  const int tap = TRANSPOSED ? TAPS - 1 - piece / CHUNKS : piece / CHUNKS;
  return tap / TAPS_W * DILATION_H * ROW_BYTES + tap % TAPS_W * DILATION_W * PIXEL_BYTES +
         piece % CHUNKS * 16;
}

// Pieces are loaded in pairs, and half of the lanes name the `second`. An odd last piece is its own partner.
INLINE int pair_offset(int pair, bool second) {
  const int first = piece_offset(2 * pair);
  return first + (2 * pair + 1 < PIECES ? second * (piece_offset(2 * pair + 1) - first) : 0);
}
