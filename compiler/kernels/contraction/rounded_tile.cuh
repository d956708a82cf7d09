// A tile of results in shared memory, once they are rounded to 16 bits. In half the room of its sums, it fits
// beside the stages, and so can be stored while the next tile is multiplied. The epilogue is cut in two at
// that rounding. The part before it may use one operand that changes only from column to column, such as a
// bias.
//
// Config::Rounding: Element, before(), has_operand and operand(); prefetch(), for every `line` columns if
// that is not 0; and is_last, if nothing follows the
// rounding and destination() gives the result's address. Config::Result is the part after it.

#include "contraction/tile_sums.cuh"
#include "cuda/async_store.cuh"
#include "cuda/element.cuh"
#include "cuda/memory.cuh"
#include "cuda/traits.cuh"

// The tile lies `Start` bytes into shared memory, and a float for each column's operand at `OperandsStart`.
template <class Config, int Start, int OperandsStart>
class RoundedTile {
  using Rounding = typename Config::Rounding;

  static constexpr int rows = Config::A::tile;
  static constexpr int columns = Config::B::tile;
  static constexpr int width = Config::Result::vector;
  // An odd number of 16 bytes, so that eight rows meet all banks.
  static constexpr int pitch = 2 * columns + 16;
  static constexpr bool is_float16 = is_same<typename Rounding::Element, Float16>;

  static_assert(rows % 16 == 0 && columns % 16 == 0, "stmatrix stores 16 by 16");
  static_assert(columns <= 256, "a warp stores a row at once");

 public:
  // `thread` counts among the `Threads` that do this.
  template <int Threads>
  static INLINE void load_operands(Args args, const Work& work, int thread) {
    if constexpr (Rounding::has_operand) {
      float values[CEIL_DIV(columns, Threads)];
      FOR(i, CEIL_DIV(columns, Threads)) {
        const index_t at = result_offset<Config>(args, work, 0, thread + i * Threads);
        values[i] = Rounding::operand(args, index_max(at, 0));
      }
      FOR(i, CEIL_DIV(columns, Threads)) {
        if (thread + i * Threads < columns) operands()[thread + i * Threads] = values[i];
      }
    }
  }

  // Rounds a warp's accumulators into the tile.
  template <class Mma>
  static INLINE void stage(Args args, const typename Mma::Accumulators& accumulators, int warp) {
    constexpr int BLOCKS = Mma::warp_n / 16;  // Of 16 by 16, in a fragment.
    const int lane = THREAD % 32;
    // A step ahead, since no load may pass a store to shared memory.
    float4 next = operands_at<Mma>(warp, 0);
    FOR(block, Mma::fragments * BLOCKS) {
      const float4 own = next;
      if (block + 1 < Mma::fragments * BLOCKS) next = operands_at<Mma>(warp, block + 1);
      const float* sums = &accumulators[block / BLOCKS][block % BLOCKS * 8];
      // For the eight sums of a thread, by their columns.
      const float straight[] = {own.x, own.y, own.x, own.y, own.z, own.w, own.z, own.w};
      const float swapped[] = {own.x, own.x, own.y, own.y, own.x, own.x, own.y, own.y};
      float values[8];
      FOR(i, 8) values[i] = Rounding::before(args, sums[i], Config::swapped ? swapped[i] : straight[i]);
      unsigned words[4];
      FOR(i, 4) words[i] = pack(values[2 * i], values[2 * i + 1]);

      const int m = Mma::first_m(warp, block / BLOCKS);
      const int n = Mma::first_n(warp) + block % BLOCKS * 16;
      const char* row = Config::swapped ? at(n + lane / 16 * 8 + lane % 8, m + (lane & 8))
                                        : at(m + lane % 16, n + lane / 16 * 8);
      store_matrices<Config::swapped>(shared_address(row), words);
    }
    if constexpr (Rounding::is_last && Config::results_apart) fence_async_proxy();
  }

  // A warp starts to bring into L2 what the part after the rounding will read, such as a residual.
  static INLINE void prefetch(Args args, const Work& work) {
    if constexpr (Rounding::line > 0) {
      constexpr int LINES = CEIL_DIV(columns, Rounding::line);
#pragma unroll 4
      for (unsigned line = THREAD % 32; line < rows * LINES; line += 32) {
        const index_t at = result_offset<Config>(args, work, line / LINES, line % LINES * Rounding::line);
        if (at >= 0) Rounding::prefetch(args, at);
      }
    }
  }

  // Ends the work on the tile, whose room is free when all `Threads` have returned. TMA takes a little longer
  // than threads do, and far fewer instructions, so it is for when tensor cores are at work `Meanwhile`.
  template <int Threads, int Batch, bool Meanwhile>
  static INLINE void store(Args args, const Work& work, int thread) {
    if constexpr (Rounding::is_last && width < 8) {
      copy_realigned<Threads / 32>(args, work, thread / 32);
    } else if constexpr (Rounding::is_last && Meanwhile) {
      copy_by_tma<Threads / 32>(args, work, thread / 32);
    } else {
      finish_tile<Config, Threads, 1, Batch>(
          args, work, thread,
          [](int row, int column, bool, float* values) { read(at(row, column), values); });
    }
  }

 private:
  static INLINE int columns_of(Args args, const Work& work) {
    return index_min(columns, Config::B::extent(args) - work.column_tile * columns);
  }

  // A warp's copies are issued one at a time, so each warp takes as few as it can.
  template <int Warps>
  static INLINE void copy_by_tma(Args args, const Work& work, int warp) {
#pragma unroll 1
    for (int row = THREAD % 32 * Warps + warp; row < rows; row += 32 * Warps) {
      const index_t offset = result_offset<Config>(args, work, row, 0);
      if (offset < 0) continue;
      store_bulk(Rounding::destination(args) + offset, shared_address(at(row, 0)),
                 2 * columns_of(args, work));
    }
    await_bulk_stores();
  }

  // For rows that begin anywhere, as those of a vocabulary's logits do. A warp stores a row's aligned
  // vectors, and then the few elements before and behind them.
  template <int Warps>
  static INLINE void copy_realigned(Args args, const Work& work, int warp) {
    const int lane = THREAD % 32;
    const int length = columns_of(args, work);
#pragma unroll 2
    for (int row = warp; row < rows; row += Warps) {
      const index_t offset = result_offset<Config>(args, work, row, 0);
      if (offset < 0) continue;
      unsigned short* to = Rounding::destination(args) + offset;
      const int head = min((int)(-offset & 7), length);
      const int vectors = (length - head) / 8;
      if (lane < vectors) ((uint4*)(to + head))[lane] = shifted((const uint4*)at(row, 0) + lane, head);
      const int single = lane < head ? lane : lane + 8 * vectors;
      if (single < length) to[single] = *(const unsigned short*)at(row, single);
    }
  }

  // The eight elements that begin so many into two vectors.
  static INLINE uint4 shifted(const uint4* from, int elements) {
    const uint4 low = from[0], high = from[1];
    unsigned words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    FOR(i, 6) words[i] = elements & 4 ? words[i + 2] : words[i];
    FOR(i, 5) words[i] = elements & 2 ? words[i + 1] : words[i];
    FOR(i, 4) words[i] = __funnelshift_r(words[i], words[i + 1], 16 * elements);
    return make_uint4(words[0], words[1], words[2], words[3]);
  }

  static INLINE char* at(int row, int column) { return shared + Start + row * pitch + 2 * column; }
  static INLINE float* operands() { return (float*)(shared + OperandsStart); }

  // Those of a thread's columns in one of its blocks.
  template <class Mma>
  static INLINE float4 operands_at(int warp, int block) {
    constexpr int BLOCKS = Mma::warp_n / 16;
    if constexpr (Config::swapped) {
      const float* first = operands() + Mma::first_m(warp, block / BLOCKS) + THREAD % 32 / 4;
      return make_float4(first[0], first[8], 0.0f, 0.0f);
    } else {
      const float2* first =
          (const float2*)(operands() + Mma::first_n(warp) + block % BLOCKS * 16) + THREAD % 4;
      return make_float4(first[0].x, first[0].y, first[4].x, first[4].y);
    }
  }

  static INLINE unsigned pack(float low, float high) {
    unsigned word;
    if constexpr (is_float16) {
      PACK(word, float16, f16, low, high);
    } else {
      PACK(word, bfloat16, bf16, low, high);
    }
    return word;
  }

  static INLINE void read(const char* from, float* values) {
    struct alignas(2 * width) Vector {
      Conditional<width == 1, unsigned short, unsigned> words[CEIL_DIV(width, 2)];
    };
    const Vector vector = *(const Vector*)from;
    FOR(i, width) {
      values[i] = is_float16 ? unpack_float16(vector.words[i / 2], i % 2)
                             : unpack_bfloat16(vector.words[i / 2], i % 2);
    }
  }
};
