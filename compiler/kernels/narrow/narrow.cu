// A convolution with few channels in a group, its transpose and its data gradient. A warp holds its filters
// in registers, and multiplies them with 32 pixels at each step. A block may take several patches, so that
// they can be small enough for many blocks to share a unit, and the filters still serve many pixels.
//
// Config: groups, result_pitch, several_patches and with it patches(); in Filter, Element and data();
// in Result, vector and finish(); and what halo.cuh names.

#include "cuda/element.cuh"
#include "cuda/memory.cuh"
#include "cuda/mma_sync.cuh"
#include "cuda/traits.cuh"
#include "narrow/halo.cuh"
#include "narrow/slab.cuh"

template <class Config>
struct Narrow {
  using Halo = ::Halo<Config>;
  using Element = typename Halo::Element;
  using Input = typename Halo::Input;
  using Output = typename Halo::Output;
  using Patch = typename Halo::Patch;
  using Result = typename Config::Result;

  static constexpr int step = 32;
  static constexpr int octets = Halo::octets;
  static constexpr int pitch = Config::result_pitch;

  // Matrices of the channels that go in, by eight that come out.
  using Weights = unsigned[Halo::pieces][octets];
  // For 16 pixels.
  using Accumulators = float[octets][4];

  static_assert(is_same<typename Config::Filter::Element, Element>, "both operands must have one type");
  static_assert(Result::vector == 1 || (Output::vectors && Result::vector == Element::chunk),
                "results are stored one by one, or in whole chunks");
  static_assert(pitch % 4 == 0 && pitch >= Output::parts * Output::padded_part,
                "a row of results holds the slab, aligned for 16-byte reads");
  static_assert(Halo::bytes + 2 * step * pitch * 4 == Config::shared_bytes,
                "the host's count of shared memory is wrong");

  static INLINE void run(Args args) {
    index_t block = BLOCK;
    const index_t slab = take_digit(&block, Output::count);
    Weights weights;
    if constexpr (Config::several_patches) {
      load_weights(args, slab, weights);
#pragma unroll 1
      for (index_t index = block; index < Config::patches(args); index += gridDim.x / Output::count) {
        const Patch patch(index);
        Halo::start_loading(args, patch, slab);
        convolve(args, patch, slab, weights);
      }
    } else {
      const Patch patch(block);
      Halo::start_loading(args, patch, slab);
      load_weights(args, slab, weights);
      convolve(args, patch, slab, weights);
    }
  }

 private:
  // No warp reads the halo after the last step's barrier, so the next one may then be loaded.
  static INLINE void convolve(Args args, const Patch& patch, index_t slab, const Weights& weights) {
    await_copies();
    BARRIER();

#pragma unroll 1
    for (int first = 0; first < Patch::pixels; first += step) {
      // Steps take turns at two buffers, and so need only one barrier.
      float* results = (float*)(shared + Halo::bytes) + (first & step) * pitch;
      FOR(half, 2) {
        Accumulators accumulators = {};
        multiply(first + 16 * half, weights, accumulators);
        stage(accumulators, results + 16 * half * pitch);
      }
      BARRIER();
      store_pixels(args, results, patch, first, slab);
    }
  }

  // `in` counts within the group, and `out` among all channels.
  static INLINE index_t weight_offset(int tap, int in, index_t out) {
    if constexpr (Halo::transposed) {
      constexpr int OUT_GROUP = Output::channels / Config::groups;
      const int out_in_group = take_digit(&out, OUT_GROUP);
      return (out * Input::part + in) * (Halo::taps * OUT_GROUP) +
             Halo::weight_at(tap, out_in_group, OUT_GROUP);
    } else {
      return out * (Halo::taps * Input::part) + Halo::weight_at(tap, in, Input::part);
    }
  }

  static INLINE void load_weights(Args args, index_t slab, Weights& weights) {
    constexpr int ELEMENTS = Element::chunk / 4;
    constexpr bool LIE_TOGETHER =
        ELEMENTS == 2 && Input::channels_last && !Halo::transposed && Input::part % 2 == 0;
    const index_t first = Output::first_channel(slab, Output::warps_part());
    const int lanes_in = THREAD % 4 * ELEMENTS;
    FOR(octet, octets) {
      const int out = 8 * octet + THREAD % 32 / 4;
      // From here each load is a constant away, and so needs no registers for its address.
      const auto* filter = Config::Filter::data(args) + weight_offset(0, lanes_in, first + out);
      FOR(piece, Halo::pieces) {
        unsigned held[ELEMENTS];
        FOR(e, LIE_TOGETHER ? 1 : ELEMENTS) {
          const int in = piece % Input::part_chunks * Element::chunk + e;
          const bool exists = (Input::part % Element::chunk == 0 || in + lanes_in < Input::part) &
                              Output::template has<8 * octets>(first, out);
          load_if<LIE_TOGETHER ? 4 : Element::bytes>(
              exists, filter + weight_offset(piece / Input::part_chunks, in, 0), held + e);
        }
        weights[piece][octet] = LIE_TOGETHER ? held[0] : operand_word<Element>(held);
      }
    }
  }

  static INLINE void multiply(int first_pixel, const Weights& weights, Accumulators& accumulators) {
    const int window = Halo::window_of(min(first_pixel + THREAD % 16, Patch::pixels - 1));
    FOR(pair, Halo::pairs) {
      unsigned pixels[4];
      load_matrices<false>(shared_address(shared) + window + Halo::pair_offset(pair, THREAD & 16), pixels);
      FOR(octet, octets) {
        float* sums = accumulators[octet];
        if (2 * pair + 1 < Halo::pieces) {
          mma_sync<Element>(sums, pixels, weights[2 * pair][octet], weights[2 * pair + 1][octet]);
        } else {
          mma_sync_half_k<Element>(sums, pixels[0], pixels[1], weights[2 * pair][octet]);
        }
      }
    }
  }

  // The accumulators go through shared memory, to be stored in the order of the tensor.
  static INLINE void stage(const Accumulators& accumulators, float* results) {
    float* first = results + THREAD % 32 / 4 * pitch + Output::warps_part() * Output::padded_part;
    FOR(half, 2) FOR(octet, octets) {
      const int channel = 8 * octet + THREAD % 4 * 2;
      const float* pair = &accumulators[octet][half * 2];
      if (channel < Output::padded_part)
        *(float2*)&first[half * 8 * pitch + channel] = make_float2(pair[0], pair[1]);
    }
  }

  static INLINE void store_pixels(Args args, const float* results, const Patch& patch, int first_pixel,
                                  index_t slab) {
    FOR(i, Output::part_chunks) {
      const SlabItem<Output> item(slab, i * Config::threads + THREAD);
      const bool exists = patch.has(first_pixel + item.pixel);
      const index_t pixel = patch.offset(first_pixel + item.pixel);
      float values[Element::chunk];
      const float* staged = results + item.pixel * pitch + item.chunk * Element::chunk;
      FOR(quad, Element::chunk / 4) load_shared4(staged + 4 * quad, values + 4 * quad);
      FOR(e, Element::chunk / Result::vector) {
        if (exists & item.has(e)) Result::finish(args, pixel + item.offset(e), values + e);
      }
    }
  }
};
