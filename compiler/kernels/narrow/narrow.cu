// A convolution with few channels in a group, its transpose and its data gradient. A warp holds its filters
// in registers, and multiplies them with 32 pixels at each step.
//
// Given: GROUPS, FILTER, OUT, OUT_VECTOR, RESULT_PITCH and epilogue().

#include "narrow/halo.cuh"

// Matrices of the channels that go in, by eight that come out.
using Weights = unsigned[PIECES][OCTETS];
// For each 16 pixels.
using Accumulators = float[2][OCTETS][4];

// `in` counts within the group, and `out` among all channels.
INLINE index_t weight_offset(int tap, int in, index_t out) {
  constexpr int OUT_GROUP = OUT_CHANNELS / GROUPS;
  if (!TRANSPOSED) return out * (TAPS * IN_PART) + weight_at(tap, in, IN_PART);
  const int out_in_group = take_digit(&out, OUT_GROUP);
  return (out * IN_PART + in) * (TAPS * OUT_GROUP) + weight_at(tap, out_in_group, OUT_GROUP);
}

INLINE void load_weights(Args args, index_t slab, Weights& weights) {
  constexpr int ELEMENTS = CHUNK / 4;
  constexpr bool LIE_TOGETHER = ELEMENTS == 2 && CHANNELS_LAST && !TRANSPOSED && IN_PART % 2 == 0;
  const index_t first = Output::first_channel(slab, Output::warps_part());
  FOR(piece, PIECES) FOR(octet, OCTETS) {
    const int tap = piece / Input::part_chunks;
    const int out = 8 * octet + THREAD % 32 / 4;
    unsigned held[ELEMENTS];
    FOR(e, LIE_TOGETHER ? 1 : ELEMENTS) {
      const int in = piece % Input::part_chunks * CHUNK + THREAD % 4 * ELEMENTS + e;
      const bool exists = (IN_PART % CHUNK == 0 || in < IN_PART) & Output::has<8 * OCTETS>(first, out);
      load_if<LIE_TOGETHER ? 4 : sizeof(element_t)>(exists, FILTER + weight_offset(tap, in, first + out),
                                                    held + e);
    }
    weights[piece][octet] = LIE_TOGETHER ? held[0] : operand_word(held);
  }
}

INLINE void multiply(int first_pixel, const Weights& weights, Accumulators& accumulators) {
  FOR(pair, PAIRS) FOR(half, 2) {
    const int window = window_of(min(first_pixel + 16 * half + THREAD % 16, PIXELS - 1));
    unsigned pixels[4];
    load_matrices<false>(shared_address(shared) + window + pair_offset(pair, THREAD & 16), pixels);
    FOR(octet, OCTETS) {
      if (2 * pair + 1 < PIECES) {
        mma(accumulators[half][octet], pixels, weights[2 * pair][octet], weights[2 * pair + 1][octet]);
      } else {
        shallow_mma(accumulators[half][octet], pixels[0], pixels[1], weights[2 * pair][octet]);
      }
    }
  }
}

// The sums go through shared memory, to be stored in the order of the tensor.
INLINE void stage_accumulators(const Accumulators& accumulators, float* results) {
  float* first = results + THREAD % 32 / 4 * RESULT_PITCH + Output::warps_part() * Output::padded_part;
  FOR(quarter, 4) FOR(octet, OCTETS) {
    const int channel = 8 * octet + THREAD % 4 * 2;
    const float* pair = &accumulators[quarter / 2][octet][quarter % 2 * 2];
    if (channel < Output::padded_part)
      *(float2*)&first[quarter * 8 * RESULT_PITCH + channel] = make_float2(pair[0], pair[1]);
  }
}

INLINE void store_pixels(Args args, const float* results, const Patch& patch, int first_pixel, index_t slab) {
  FOR(i, Output::part_chunks) {
    const Item<Output> item(slab, i * THREADS + THREAD);
    const bool exists = patch.has(first_pixel + item.pixel);
    const index_t pixel = patch.offset(first_pixel + item.pixel);
    float values[CHUNK];
    const float* staged = results + item.pixel * RESULT_PITCH + item.chunk * CHUNK;
    FOR(quad, CHUNK / 4) load_shared4(staged + 4 * quad, values + 4 * quad);
    FOR(e, CHUNK / OUT_VECTOR) {
      if (!(exists & item.has(e))) continue;
      epilogue(args, pixel + item.offset(e), values + e);
      store_elements(OUT + (pixel + item.offset(e)), OUT_VECTOR, values + e);
    }
  }
}

KERNEL void narrow_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  index_t block = BLOCK;
  const index_t slab = take_digit(&block, Output::count);
  const Patch patch(block);

  copy_halo(args, patch, slab);
  Weights weights;
  load_weights(args, slab, weights);
  await_copies();
  BARRIER();

#pragma unroll 1
  for (int first = 0; first < PIXELS; first += 32) {
    Accumulators accumulators = {};
    multiply(first, weights, accumulators);
    // Steps take turns at two buffers, and so need only one barrier.
    float* results = (float*)(shared + HALO_BYTES) + (first & 32) * RESULT_PITCH;
    stage_accumulators(accumulators, results);
    BARRIER();
    store_pixels(args, results, patch, first, slab);
  }
}
