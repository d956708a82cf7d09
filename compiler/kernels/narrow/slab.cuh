// A slab is the channels of an image that one block takes: a few parts, each padded with zeros to whole
// chunks of 16 bytes. In shared memory its channels come last, whatever the tensor's layout.

#include "cuda/element.cuh"
#include "cuda/memory.cuh"

// Image: channels, height, width and channels_last; `parts` of `part` channels; and data() if it is read.
template <class Image, class Element_>
struct Slab : Image {
  using Element = Element_;
  using Image::channels, Image::channels_last, Image::height, Image::part, Image::parts, Image::width;

  static constexpr int part_chunks = CEIL_DIV(part, Element::chunk);
  static constexpr int padded_part = part_chunks * Element::chunk;
  static constexpr int chunks = parts * part_chunks;
  // An odd number of chunks, so that eight neighbouring pixels lie in different banks.
  static constexpr int pixel_bytes = 16 * (chunks | 1);
  static constexpr index_t count = CEIL_DIV(channels, parts* part);

  // Whether a chunk is a vector in the tensor. Otherwise its elements move one by one.
  static constexpr bool vectors =
      channels_last && part % Element::chunk == 0 && channels % Element::chunk == 0;
  static constexpr index_t channel_stride = channels_last ? 1 : height * width;

  static INLINE index_t offset(index_t image, index_t h, index_t w) {
    return image * (channels * height * width) + (h * width + w) * (channels_last ? channels : 1);
  }

  // The warps share a slab that has one part.
  static INLINE int warps_part() { return parts > 1 ? THREAD / 32 : 0; }
  static INLINE int warps_bytes() { return warps_part() * part_chunks * 16; }
  static INLINE index_t first_channel(index_t slab, int which_part) {
    return (count > 1 ? slab * (parts * part) : 0) + which_part * part;
  }

  // Whether the channel that lies `into` a part, and at most `Reach` into it, is in the tensor.
  template <int Reach>
  static INLINE bool has(index_t first_of_part, int into) {
    return (Reach <= part || into < part) &
           (channels % (parts * part) == 0 || first_of_part + into < channels);
  }
};

// One chunk of one pixel. They are numbered so that neighbouring threads take what lies together in the
// tensor.
template <class Slab>
struct SlabItem {
  static constexpr unsigned run = Slab::vectors ? 1 : 32;
  static INLINE constexpr int among(int pixels) { return CEIL_DIV(pixels, run) * run * Slab::chunks; }

  unsigned pixel, chunk;
  index_t first_of_part;

  INLINE SlabItem(index_t slab, unsigned index)
      : pixel(index / (run * Slab::chunks) * run + index % run),
        chunk(index / run % Slab::chunks),
        first_of_part(Slab::first_channel(slab, chunk / Slab::part_chunks)) {}

  INLINE int into_part(int element) const {
    return chunk % Slab::part_chunks * Slab::Element::chunk + element;
  }
  INLINE bool has(int element) const {
    return Slab::template has<Slab::padded_part>(first_of_part, into_part(element));
  }
  // From the pixel's offset in the tensor.
  INLINE index_t offset(int element) const {
    return (first_of_part + into_part(element)) * Slab::channel_stride;
  }
};

// A pixel on its way from a tensor into shared memory. One that does not exist arrives as zeros.
struct PixelCopy {
  bool exists;
  index_t from;
  int to;
};

// A block of `Threads` brings so many `Pixels` of a slab into shared memory.
template <class Slab, int Pixels, int Threads>
class SlabLoader {
  using Element = typename Slab::Element;
  using Storage = typename Element::Storage;
  using Item = SlabItem<Slab>;

  static constexpr int items = Item::among(Pixels);

 public:
  // `copy_of` gives each pixel's PixelCopy. They have arrived after await_copies() and a barrier.
  template <class CopyOf>
  static INLINE void start(Args args, index_t slab, CopyOf copy_of) {
    if constexpr (Slab::vectors && Element::bytes == 2) {
      copy_vectors(Slab::data(args), slab, copy_of);
    } else {
      copy_through_registers(Slab::data(args), slab, copy_of);
    }
  }

 private:
  // Vectors of halves are copied as they are.
  template <class CopyOf>
  static INLINE void copy_vectors(const Storage* tensor, index_t slab, CopyOf copy_of) {
#pragma unroll 4
    for (int index = THREAD; index < items; index += Threads) {
      const Item item(slab, index);
      const PixelCopy copy = copy_of(item.pixel);
      const bool exists = copy.exists & item.has(0);
      copy_if<false>(exists, tensor + (exists ? copy.from + item.offset(0) : 0),
                     shared_address(shared) + copy.to + 16 * item.chunk);
    }
  }

  // All else passes through registers, to be rounded or packed.
  template <class CopyOf>
  static INLINE void copy_through_registers(const Storage* tensor, index_t slab, CopyOf copy_of) {
    constexpr int CHUNK = Element::chunk;
    // Several at a time, so that their loads are in flight together.
    constexpr int MOST = Slab::part < CHUNK ? 8 : 32 / CHUNK;
    constexpr int BATCH = CEIL_DIV(items, Threads * CEIL_DIV(items, Threads * MOST));
#pragma unroll 1
    for (int first = THREAD; first < items; first += BATCH * Threads) {
      unsigned held[BATCH][CHUNK];
      FOR(b, BATCH) {
        const Item item(slab, first + b * Threads);
        const PixelCopy copy = copy_of(item.pixel);
        const bool exists = copy.exists & (item.pixel < Pixels);
        const Storage* from = tensor + (copy.from + item.offset(0));
        if constexpr (Slab::vectors) {
          load_if<16>(exists & item.has(0), from, held[b]);
        } else {
          FOR(e, CHUNK) held[b][e] = 0;
          FOR(e, min(Slab::part, CHUNK)) {
            load_if<Element::bytes>(exists & item.has(e), from + e * Slab::channel_stride, held[b] + e);
          }
        }
      }
      FOR(b, BATCH) {
        const Item item(slab, first + b * Threads);
        unsigned words[4];
        FOR(w, 4) words[w] = operand_word<Element>(held[b] + w * CHUNK / 4);
        if (item.pixel < Pixels) store_words(shared + copy_of(item.pixel).to + 16 * item.chunk, 4, words);
      }
    }
  }
};
