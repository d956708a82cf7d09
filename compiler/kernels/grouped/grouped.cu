// A convolution in narrow groups, its transpose and its data gradient. A warp holds its group's filters in
// registers, and multiplies them with 32 pixels at each step.
//
// Given: FILTER, OUT, RESULT_PITCH and epilogue().

#include "grouped/halo.cuh"

// Matrices of the channels that go in, by eight that come out.
using Weights = unsigned[PIECES][OCTETS];
// For each 16 pixels.
using Sums = float[2][OCTETS][4];

INLINE unsigned load_weight_word(const element_t* filters, int tap, int in, int out) {
  constexpr int ELEMENTS = CHUNK / 4;
  const bool exists = GROUP % 8 == 0 || (in < GROUP && out < GROUP);
  const auto weight = [&](int from, int to) {
    return filters +
           (TRANSPOSED ? from * GROUP * TAPS + weight_at(tap, to) : to * GROUP * TAPS + weight_at(tap, from));
  };
  unsigned held[ELEMENTS];
  if constexpr (COPIED && !TRANSPOSED) {
    load_words(weight(in, out), 1, held);
    return held[0];
  } else {
    FOR(e, ELEMENTS) load_if<sizeof(element_t)>(exists, weight(in + e, out), held + e);
    return operand_word(held);
  }
}

INLINE void load_weights(const element_t* filters, Weights& weights) {
  FOR(piece, PIECES) FOR(octet, OCTETS) {
    const int in = piece % CHUNKS * CHUNK + THREAD % 4 * (CHUNK / 4);
    weights[piece][octet] = load_weight_word(filters, piece / CHUNKS, in, 8 * octet + THREAD % 32 / 4);
  }
}

INLINE void multiply(int first_pixel, const Weights& weights, Sums& sums) {
  FOR(pair, PAIRS) FOR(half, 2) {
    const int window = window_of(min(first_pixel + 16 * half + THREAD % 16, PIXELS - 1));
    unsigned pixels[4];
    load_matrices<false>(shared_address(shared) + window + pair_offset(pair, THREAD & 16), pixels);
    FOR(octet, OCTETS) {
      if (2 * pair + 1 < PIECES) {
        mma(sums[half][octet], pixels, weights[2 * pair][octet], weights[2 * pair + 1][octet]);
      } else {
        shallow_mma(sums[half][octet], pixels[0], pixels[1], weights[2 * pair][octet]);
      }
    }
  }
}

// The sums go through shared memory, to be stored in the order of the tensor.
INLINE void stage_sums(const Sums& sums, float* results) {
  float* first = results + THREAD % 32 / 4 * RESULT_PITCH + THREAD / 32 * PADDED_GROUP;
  FOR(quarter, 4) FOR(octet, OCTETS) {
    const int channel = 8 * octet + THREAD % 4 * 2;
    const float* pair = &sums[quarter / 2][octet][quarter % 2 * 2];
    if (channel < PADDED_GROUP)
      *(float2*)&first[quarter * 8 * RESULT_PITCH + channel] = make_float2(pair[0], pair[1]);
  }
}

INLINE void store_pixel(Args args, const float* results, index_t offset, index_t slab) {
  constexpr int VECTOR = CHANNELS_LAST ? CHUNK : 1;
  FOR(i, CHUNKS) {
    const index_t channel = slab + moved_channel(i);
    if (!has_channel(channel)) continue;
    float values[CHUNK];
    FOR(quad, CHUNK / 4) load_shared4(results + moved_chunk(i) * CHUNK + 4 * quad, values + 4 * quad);
    FOR(v, CHUNK / VECTOR) {
      if (i * CHUNK + v >= GROUP) continue;
      const index_t at = offset + (channel + v) * Output::channel_stride;
      epilogue(args, at, values + v);
      store_elements(OUT + at, VECTOR, values + v);
    }
  }
}

KERNEL void grouped_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  index_t block = BLOCK;
  const index_t slab = take_slab(&block);
  const Patch patch(block);

  copy_halo(args, patch, slab);
  Weights weights;
  load_weights(FILTER + index_min(slab + THREAD / 32 * GROUP, CHANNELS - GROUP) * (GROUP * TAPS), weights);
  await_copies();
  BARRIER();

#pragma unroll 1
  for (int first = 0; first < PIXELS; first += 32) {
    Sums sums = {};
    multiply(first, weights, sums);
    // Steps take turns at two buffers, and so need only one barrier.
    float* results = (float*)(shared + HALO_BYTES) + (first & 32) * RESULT_PITCH;
    stage_sums(sums, results);
    BARRIER();
    const int pixel = first + moved_pixel();
    if (patch.has(pixel))
      store_pixel(args, results + moved_pixel() * RESULT_PITCH, patch.offset(pixel), slab);
  }
}
