// A convolution with few channels in a group, its transpose and its data gradient. A warp holds its filters
// in registers, and multiplies them with 32 pixels at each step.
//
// Config: groups and result_pitch; in Filter, Element and data(); in Result, vector and finish();
// and what halo.cuh names.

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
  // For each 16 pixels.
  using Accumulators = float[2][octets][4];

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
    const Patch patch(block);

    Halo::start_loading(args, patch, slab);
    Weights weights;
    load_weights(args, slab, weights);
    await_copies();
    BARRIER();

#pragma unroll 1
    for (int first = 0; first < Patch::pixels; first += step) {
      Accumulators accumulators = {};
      multiply(first, weights, accumulators);
      // Steps take turns at two buffers, and so need only one barrier.
      float* results = (float*)(shared + Halo::bytes) + (first & step) * pitch;
      stage(accumulators, results);
      BARRIER();
      store_pixels(args, results, patch, first, slab);
    }
  }

 private:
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
    FOR(piece, Halo::pieces) FOR(octet, octets) {
      const int tap = piece / Input::part_chunks;
      const int out = 8 * octet + THREAD % 32 / 4;
      unsigned held[ELEMENTS];
      FOR(e, LIE_TOGETHER ? 1 : ELEMENTS) {
        const int in = piece % Input::part_chunks * Element::chunk + THREAD % 4 * ELEMENTS + e;
        const bool exists = (Input::part % Element::chunk == 0 || in < Input::part) &
                            Output::template has<8 * octets>(first, out);
        load_if<LIE_TOGETHER ? 4 : Element::bytes>(
            exists, Config::Filter::data(args) + weight_offset(tap, in, first + out), held + e);
      }
      weights[piece][octet] = LIE_TOGETHER ? held[0] : operand_word<Element>(held);
    }
  }

  static INLINE void multiply(int first_pixel, const Weights& weights, Accumulators& accumulators) {
    FOR(pair, Halo::pairs) FOR(half, 2) {
      const int window = Halo::window_of(min(first_pixel + 16 * half + THREAD % 16, Patch::pixels - 1));
      unsigned pixels[4];
      load_matrices<false>(shared_address(shared) + window + Halo::pair_offset(pair, THREAD & 16), pixels);
      FOR(octet, octets) {
        float* sums = accumulators[half][octet];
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
    FOR(quarter, 4) FOR(octet, octets) {
      const int channel = 8 * octet + THREAD % 4 * 2;
      const float* pair = &accumulators[quarter / 2][octet][quarter % 2 * 2];
      if (channel < Output::padded_part)
        *(float2*)&first[quarter * 8 * pitch + channel] = make_float2(pair[0], pair[1]);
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
