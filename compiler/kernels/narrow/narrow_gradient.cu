// The filters' gradient of a convolution with few channels in a group. A warp holds the accumulators of whole
// filters, and adds one instruction's K of pixels at each step. A block may take only a share of the patches,
// and then a second launch adds the shares.
//
// Config: filter_pitch, patches() and splits(); in Out, which is the output's gradient, Element and data();
// in Result, vector and finish(); and what halo.cuh names.

#include "cuda/memory.cuh"
#include "cuda/mma_sync.cuh"
#include "cuda/traits.cuh"
#include "narrow/halo.cuh"
#include "narrow/slab.cuh"

template <class Config>
struct NarrowGradient {
  using Halo = ::Halo<Config>;
  using Element = typename Halo::Element;
  using Input = typename Halo::Input;
  using Output = typename Halo::Output;
  using Patch = typename Halo::Patch;
  using Result = typename Config::Result;

  static constexpr int step = 2 * Element::chunk;
  static constexpr int padded_pixels = CEIL_DIV(Patch::pixels, step) * step;
  // Every patch has so many pixels, in whole steps.
  static constexpr int sure_pixels =
      Output::height % Config::H::patch == 0 && Output::width % Config::W::patch == 0
          ? Patch::pixels / step * step
          : 0;
  static constexpr int octets = Halo::octets;
  static constexpr int fragments = CEIL_DIV(Halo::taps * Input::padded_part, 16);
  static constexpr int filter_length = Halo::taps * Input::part;
  static constexpr int pitch = Config::filter_pitch;
  // The filters take the place of the pixels at the end.
  static constexpr int pixels_bytes = Halo::bytes + padded_pixels * Output::pixel_bytes;
  static constexpr int filters_bytes = Output::parts * Output::part * pitch * 4;

  // Sixteen elements of the pieces, by eight filters.
  using Accumulators = float[fragments][octets][4];

  static_assert(is_same<typename Config::Out::Element, Element>, "both operands must have one type");
  static_assert(Result::vector == 1 || (Result::vector == 4 && filter_length % 4 == 0),
                "results are stored one by one, or in fours that stay within a filter");
  static_assert(pitch % 4 == 0 && pitch >= filter_length, "a row holds a filter, aligned for 16-byte reads");
  static_assert((pixels_bytes > filters_bytes ? pixels_bytes : filters_bytes) == Config::shared_bytes,
                "the host's count of shared memory is wrong");

  static INLINE void run(Args args) {
    index_t split = BLOCK;
    const index_t slab = take_digit(&split, Output::count);

    Accumulators accumulators = {};
#pragma unroll 1
    for (index_t index = split; index < Config::patches(args); index += Config::splits(args)) {
      const Patch patch(index);
      Halo::start_loading(args, patch, slab);
      start_loading_gradient(args, patch, slab);
      await_copies();
      BARRIER();
#pragma unroll(octets > 1 ? 1 : 2)
      for (int first = 0; first < sure_pixels; first += step) add_pixels(patch, true, first, accumulators);
#pragma unroll 1
      for (int first = sure_pixels; first < Patch::pixels; first += step) {
        add_pixels(patch, false, first, accumulators);
      }
      BARRIER();
    }
    store_filters(args, accumulators, slab, split);
  }

 private:
  // The patch of the output's gradient lies behind the halo, and is zero at the pixels that it lacks.
  static INLINE int gradient_at(int pixel) { return Halo::bytes + pixel * Output::pixel_bytes; }

  static INLINE void start_loading_gradient(Args args, const Patch& patch, index_t slab) {
    SlabLoader<Output, padded_pixels, Config::threads>::start(args, slab, [&](int pixel) {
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
          window(Halo::window_of(pixel)) {}

    // A pixel past the edge takes its own zeros for both operands, as the halo may hold an infinity there.
    INLINE int pieces(int pair, bool second) const {
      const int in_halo = window + Halo::pair_offset(pair, second);
      return exists ? in_halo : gradient;
    }
  };

  static INLINE void add_pixels(const Patch& patch, bool is_sure, int first, Accumulators& accumulators) {
    if constexpr (Element::bytes == 4) {
      add_floats(patch, is_sure, first, accumulators);
    } else {
      add_halves(patch, is_sure, first, accumulators);
    }
  }

  // ldmatrix cannot transpose floats. A lane takes neighbouring pixels, which keeps the banks apart.
  static INLINE void add_floats(const Patch& patch, bool is_sure, int first, Accumulators& accumulators) {
    const auto word = [](int at) { return *(const unsigned*)(shared + at); };
    const Operands pixels[2] = {{patch, is_sure, first + THREAD % 4 * 2},
                                {patch, is_sure, first + THREAD % 4 * 2 + 1}};
    const unsigned row = THREAD % 32 / 4;
    unsigned gradients[octets][2];
    FOR(octet, octets) FOR(p, 2) {
      gradients[octet][p] = word(pixels[p].gradient + (8 * octet + row) % Output::padded_part * 4);
    }
    FOR(f, fragments) {
      unsigned pieces[4];
      FOR(i, 4) {
        pieces[i] = word(pixels[i / 2].pieces(min(2 * f + i % 2, Halo::pairs - 1), row >= 4) + row % 4 * 4);
      }
      FOR(octet, octets) {
        mma_sync<Element>(accumulators[f][octet], pieces, gradients[octet][0], gradients[octet][1]);
      }
    }
  }

  static INLINE void add_halves(const Patch& patch, bool is_sure, int first, Accumulators& accumulators) {
    const unsigned gradient =
        shared_address(shared) + gradient_at(first + THREAD % 16) + Output::warps_bytes();
    unsigned gradients[CEIL_DIV(octets, 2)][4];
    FOR(i, CEIL_DIV(octets, 2)) {
      const int chunk = 2 * i + (2 * i + 1 < octets ? THREAD % 32 / 16 : 0);
      load_matrices<true>(gradient + 16 * chunk, gradients[i]);
    }
    const Operands pixel(patch, is_sure, first + THREAD % 8 + (THREAD & 16) / 2);
    FOR(f, fragments) {
      unsigned pieces[4];
      load_matrices<true>(shared_address(shared) + pixel.pieces(f, THREAD & 8), pieces);
      FOR(i, octets) {
        mma_sync<Element>(accumulators[f][i], pieces, gradients[i / 2][i % 2 * 2],
                          gradients[i / 2][i % 2 * 2 + 1]);
      }
    }
  }

  // Through shared memory, to be stored in the order of the tensor.
  static INLINE void store_filters(Args args, const Accumulators& accumulators, index_t slab, index_t split) {
    float* staged = (float*)shared + Output::warps_part() * Output::part * pitch;
    FOR(f, fragments) FOR(octet, octets) FOR(i, 4) {
      const unsigned element = 16 * f + i / 2 * 8 + THREAD % 32 / 4;
      const int tap = element / Input::padded_part;
      const int channel = element % Input::padded_part;
      const int filter = 8 * octet + THREAD % 4 * 2 + i % 2;
      if (tap < Halo::taps && channel < Input::part && filter < Output::part)
        staged[filter * pitch + Halo::weight_at(tap, channel, Input::part)] = accumulators[f][octet][i];
    }
    __syncwarp();

    constexpr int VECTOR = Result::vector;
    const index_t first = Output::first_channel(slab, Output::warps_part());
#pragma unroll 4
    for (unsigned at = THREAD % 32 * VECTOR; at < Output::part * filter_length; at += 32 * VECTOR) {
      const float* from = staged + at / filter_length * pitch + at % filter_length;
      float values[4] = {*from};
      if (VECTOR == 4) load_shared4(from, values);
      if (Output::template has<Output::part>(first, at / filter_length)) {
        Result::finish(args, (split * Output::channels + first) * filter_length + at, values);
      }
    }
  }
};
