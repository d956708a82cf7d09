// A slab is the channels of an image that one block takes: a few parts, each padded with zeros to whole
// chunks of 16 bytes. In shared memory its channels come last, whatever the tensor's layout.
//
// Given: CHANNELS_LAST.

#include "ampere.cuh"

extern __shared__ __align__(128) char shared[];

template <index_t Channels, int Parts, int Part, index_t Height, index_t Width>
struct Slab {
  static constexpr int part = Part;
  static constexpr int part_chunks = CEIL_DIV(Part, CHUNK);
  static constexpr int padded_part = part_chunks * CHUNK;
  static constexpr int chunks = Parts * part_chunks;
  // An odd number of chunks, so that eight neighbouring pixels lie in different banks.
  static constexpr int pixel_bytes = 16 * (chunks | 1);
  static constexpr index_t count = CEIL_DIV(Channels, Parts* Part);

  // Whether a chunk is a vector in the tensor. Otherwise its elements move one by one.
  static constexpr bool vectors = CHANNELS_LAST && Part % CHUNK == 0 && Channels % CHUNK == 0;
  static constexpr index_t channel_stride = CHANNELS_LAST ? 1 : Height * Width;

  static INLINE index_t offset(index_t image, index_t h, index_t w) {
    return image * (Channels * Height * Width) + (h * Width + w) * (CHANNELS_LAST ? Channels : 1);
  }

  // The warps share a slab that has one part.
  static INLINE int warps_part() { return Parts > 1 ? THREAD / 32 : 0; }
  static INLINE int warps_bytes() { return warps_part() * part_chunks * 16; }
  static INLINE index_t first_channel(index_t slab, int which_part) {
    return (count > 1 ? slab * (Parts * Part) : 0) + which_part * Part;
  }

  // Whether the channel that lies `into` a part, and at most `Reach` into it, is in the tensor.
  template <int Reach>
  static INLINE bool has(index_t first_of_part, int into) {
    return (Reach <= Part || into < Part) &
           (Channels % (Parts * Part) == 0 || first_of_part + into < Channels);
  }
};

// One chunk of one pixel. They are numbered so that neighbouring threads take what lies together in the
// tensor.
template <class Side>
struct Item {
  static constexpr unsigned run = Side::vectors ? 1 : 32;
  static INLINE constexpr int among(int pixels) { return CEIL_DIV(pixels, run) * run * Side::chunks; }

  unsigned pixel, chunk;
  index_t first_of_part;

  INLINE Item(index_t slab, unsigned index)
      : pixel(index / (run * Side::chunks) * run + index % run),
        chunk(index / run % Side::chunks),
        first_of_part(Side::first_channel(slab, chunk / Side::part_chunks)) {}

  INLINE int into_part(int element) const { return chunk % Side::part_chunks * CHUNK + element; }
  INLINE bool has(int element) const {
    return Side::template has<Side::padded_part>(first_of_part, into_part(element));
  }
  // From the pixel's offset in the tensor.
  INLINE index_t offset(int element) const {
    return (first_of_part + into_part(element)) * Side::channel_stride;
  }
};

// A pixel on its way from a tensor into shared memory. One that does not exist arrives as zeros.
struct PixelCopy {
  bool exists;
  index_t from;
  int to;
};

// Vectors of halves are copied as they are.
template <class Side, int Pixels, class CopyOf>
INLINE void copy_vectors(const element_t* tensor, index_t slab, CopyOf copy_of) {
#pragma unroll 4
  for (int index = THREAD; index < Item<Side>::among(Pixels); index += THREADS) {
    const Item<Side> item(slab, index);
    const PixelCopy copy = copy_of(item.pixel);
    const bool exists = copy.exists & item.has(0);
    copy_if<false>(exists, tensor + (exists ? copy.from + item.offset(0) : 0),
                   shared_address(shared) + copy.to + 16 * item.chunk);
  }
}

// All else passes through registers, to be rounded or packed.
template <class Side, int Pixels, class CopyOf>
INLINE void copy_through_registers(const element_t* tensor, index_t slab, CopyOf copy_of) {
  // Several at a time, so that their loads are in flight together.
  constexpr int ITEMS = Item<Side>::among(Pixels);
  constexpr int MOST = Side::part < CHUNK ? 8 : 32 / CHUNK;
  constexpr int BATCH = CEIL_DIV(ITEMS, THREADS * CEIL_DIV(ITEMS, THREADS * MOST));
#pragma unroll 1
  for (int first = THREAD; first < ITEMS; first += BATCH * THREADS) {
    unsigned held[BATCH][CHUNK];
    FOR(b, BATCH) {
      const Item<Side> item(slab, first + b * THREADS);
      const PixelCopy copy = copy_of(item.pixel);
      const bool exists = copy.exists & (item.pixel < Pixels);
      const element_t* from = tensor + (copy.from + item.offset(0));
      if constexpr (Side::vectors) {
        load_if<16>(exists & item.has(0), from, held[b]);
      } else {
        FOR(e, CHUNK) held[b][e] = 0;
        FOR(e, min(Side::part, CHUNK)) {
          load_if<sizeof(element_t)>(exists & item.has(e), from + e * Side::channel_stride, held[b] + e);
        }
      }
    }
    FOR(b, BATCH) {
      const Item<Side> item(slab, first + b * THREADS);
      unsigned words[4];
      FOR(w, 4) words[w] = operand_word(held[b] + w * CHUNK / 4);
      if (item.pixel < Pixels) store_words(shared + copy_of(item.pixel).to + 16 * item.chunk, 4, words);
    }
  }
}

// Starts to bring the pixels that `copy_of` describes. They are there after await_copies() and a barrier.
template <class Side, int Pixels, class CopyOf>
INLINE void copy_pixels(const element_t* tensor, index_t slab, CopyOf copy_of) {
  if constexpr (Side::vectors && CHUNK == 8) {
    copy_vectors<Side, Pixels>(tensor, slab, copy_of);
  } else {
    copy_through_registers<Side, Pixels>(tensor, slab, copy_of);
  }
}
