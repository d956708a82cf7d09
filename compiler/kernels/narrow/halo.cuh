// What the kernels for narrow convolutions share. A block takes a patch of the output's pixels, and each warp
// either a group of channels or, if there is only one group, a part of its output. The block copies the
// patch's halo, the pixels that its windows meet, to shared memory once. There every tap is a constant
// offset.
//
// A piece is one chunk of a group's input at one tap, and an octet is eight channels of a warp's output.
//
// Config: transposed and halo_row_bytes; the images In, with its Element, and Out, as slab.cuh wants them;
// and the axes H and W, each with patch, halo, taps, stride, dilation and pad.

#include "narrow/slab.cuh"

// Its pixels are numbered along the rows.
template <class Output, index_t Height, index_t Width>
struct Patch {
  static constexpr int pixels = Height * Width;

  index_t image, h, w;

  INLINE explicit Patch(index_t index) : image(index) {
    w = take_digit(&image, CEIL_DIV(Output::width, Width)) * Width;
    h = take_digit(&image, CEIL_DIV(Output::height, Height)) * Height;
  }

  INLINE bool has(unsigned pixel) const {
    return (pixel < pixels) & (Output::height % Height == 0 || h + (int)(pixel / Width) < Output::height) &
           (Output::width % Width == 0 || w + (int)(pixel % Width) < Output::width);
  }

  INLINE index_t offset(unsigned pixel) const {
    return Output::offset(image, h + (int)(pixel / Width), w + (int)(pixel % Width));
  }
};

// It lies at the start of shared memory.
template <class Config>
struct Halo {
  using H = typename Config::H;
  using W = typename Config::W;
  using Element = typename Config::In::Element;
  using Input = Slab<typename Config::In, Element>;
  using Output = Slab<typename Config::Out, Element>;
  using Patch = ::Patch<Output, H::patch, W::patch>;

  static constexpr bool transposed = Config::transposed;
  static constexpr int taps = H::taps * W::taps;
  static constexpr int pieces = taps * Input::part_chunks;
  static constexpr int pairs = CEIL_DIV(pieces, 2);
  static constexpr int octets = CEIL_DIV(Output::part, 8);
  static constexpr int row_bytes = Config::halo_row_bytes;
  static constexpr int bytes = H::halo * row_bytes;

  static_assert(Config::threads == 32 * Output::parts, "each warp takes one part of the output");
  static_assert(Input::parts == 1 || Input::parts == Output::parts,
                "the warps share a group, or have one each");
  static_assert(Input::channels_last == Output::channels_last, "both images have one layout");
  static_assert(row_bytes % 16 == 0 && row_bytes >= W::halo * Input::pixel_bytes,
                "a row of the halo holds its pixels, aligned for ldmatrix");

  // Within one filter, which spans so many `channels`.
  static INLINE int weight_at(int tap, int channel, int channels) {
    return Input::channels_last ? tap * channels + channel : channel * taps + tap;
  }

  // It has arrived after await_copies() and a barrier.
  static INLINE void start_loading(Args args, const Patch& patch, index_t slab) {
    SlabLoader<Input, H::halo * W::halo, Config::threads>::start(args, slab, [&](unsigned pixel) {
      const int y = pixel / W::halo;
      const int x = pixel % W::halo;
      const index_t h = source(patch.h, y, H::taps, H::stride, H::dilation, H::pad);
      const index_t w = source(patch.w, x, W::taps, W::stride, W::dilation, W::pad);
      const bool exists = within(h, Input::height) & within(w, Input::width);
      return PixelCopy{exists, Input::offset(patch.image, exists ? h : 0, exists ? w : 0),
                       y * row_bytes + x * Input::pixel_bytes};
    });
  }

  // The bytes into shared memory at which a pixel's window begins, for this warp.
  static INLINE int window_of(unsigned pixel) {
    const int y = pixel / W::patch * (transposed ? 1 : H::stride);
    const int x = pixel % W::patch * (transposed ? 1 : W::stride);
    return y * row_bytes + x * Input::pixel_bytes + Input::warps_bytes();
  }

  // The bytes from there. Pieces are loaded in pairs, and half of the lanes name the `second`. An odd last
  // piece is its own partner.
  static INLINE int pair_offset(int pair, bool second) {
    const int first = piece_offset(2 * pair);
    return first + (2 * pair + 1 < pieces ? second * (piece_offset(2 * pair + 1) - first) : 0);
  }

 private:
  // Along one axis, the pixel of the input that lies `into` the halo of a patch, or -1. A transposed
  // convolution's halo is spread out with zeros, which makes it a plain one with a stride of 1.
  static INLINE index_t source(index_t patch, int into, index_t length, index_t stride, index_t dilation,
                               index_t pad) {
    if (!transposed) return patch * stride + into - pad;
    const index_t spread = patch + into + (pad - (length - 1) * dilation);
    return (spread >= 0) & ((uindex_t)spread % stride == 0) ? (index_t)((uindex_t)spread / stride) : -1;
  }

  static INLINE int piece_offset(int piece) {
    const int tap = transposed ? taps - 1 - piece / Input::part_chunks : piece / Input::part_chunks;
    return tap / W::taps * H::dilation * row_bytes + tap % W::taps * W::dilation * Input::pixel_bytes +
           piece % Input::part_chunks * 16;
  }
};
