// The end of a tile where each warp stores its own accumulators. They go through a little shared memory, 16
// by 32 at a time, which turns the instruction's scattered fragments into whole vectors along the output.
//
// Stores are slow enough to hold the tensor cores up. So if Config::copies, the results, which are then of 16
// bits and dense, go back to shared memory, and TMA copies them while the next tile is multiplied.
//
// Config::Result: vector, elements(), row(), column(), Sum, Results, epilogue() and store(); and for copies
// keep(), which writes a vector of Results anywhere, and destination(), the address of the first result.

#include "contraction/cooperative_layout.cuh"
#include "contraction/tile_store.cuh"
#include "cuda/async_store.cuh"

template <class Config>
class WarpEpilogue {
  using Result = typename Config::Result;
  using Shared = CooperativeLayout<Config>;

  static constexpr int width = Result::vector;
  static constexpr int tile_n = Stage<Config>::N::tile;
  // A piece lies as the output does: 16 rows of 32 columns, or if swapped 32 of 16.
  static constexpr int piece_columns = Config::swapped ? 16 : 32;

  static_assert(width <= 8, "a vector must not leave the tile");
  static_assert(!Config::copies || (width == 8 && !Config::swapped),
                "a warp copies rows, in units of 16 bytes");

 public:
  // Of a warp's fragment, which begins at `first_m` and has all of N.
  template <class Sum>
  static INLINE void store(Args args, const Work& work, const Sum (&fragment)[tile_n / 2], int first_m,
                           int warp) {
    Sum* piece = Shared::template results<Sum>(warp);
    FOR(p, CEIL_DIV(tile_n, 32)) {
      const int count_n = min(32, tile_n - 32 * p);
      __syncwarp();
      FOR(j, 4) if (8 * j < count_n) stage(piece, &fragment[16 * p + 4 * j], 8 * j);
      __syncwarp();
      store_piece(args, work, piece, Config::swapped ? 32 * p : first_m, Config::swapped ? first_m : 32 * p,
                  count_n);
    }
    if constexpr (Config::copies) copy_rows(args, work, first_m);
  }

  // Before a warp stores a tile, and before it ends.
  static INLINE void await_copied_rows() {
    if constexpr (Config::copies) await_bulk_stores();
  }

 private:
  static INLINE void copy_rows(Args args, const Work& work, int first_m) {
    fence_async_proxy();
    __syncwarp();
    const int row = first_m + THREAD % 16;
    const index_t offset = result_offset<Config>(args, work, row, 0);
    if (THREAD % 32 < 16 && offset >= 0) {
      const int columns = index_min(tile_n, Config::B::extent(args) - work.column_tile * tile_n);
      store_bulk(Result::destination(args) + offset, shared_address(Shared::tile_row(row)), 2 * columns);
    }
  }

  template <class Sum, int Count>
  struct alignas(4 * Count) Vector {
    Sum sums[Count];
  };

  // Chunks of 16 bytes are swizzled in each line of 32 sums, so that no write or read has a bank conflict.
  static INLINE unsigned slot(unsigned index) { return index ^ ((index >> 2 & 24) | (index >> 3 & 4)); }

  // A thread's four accumulators of the 16 by 8 that begin at `first_n` in the piece.
  template <class Sum>
  static INLINE void stage(Sum* piece, const Sum* four, int first_n) {
    FOR(half, 2) {
      const int m = THREAD % 32 / 4 + 8 * half, n = first_n + THREAD % 4 * 2;
      if constexpr (Config::swapped) {
        FOR(i, 2) piece[slot((n + i) * 16 + m)] = four[2 * half + i];
      } else {
        *(Vector<Sum, 2>*)&piece[slot(m * 32 + n)] = {four[2 * half], four[2 * half + 1]};
      }
    }
  }

  template <class Sum>
  static INLINE void store_piece(Args args, const Work& work, const Sum* piece, int top, int left,
                                 int count_n) {
    constexpr int CHUNK = width < 4 ? width : 4;
    // Two at a time, so that their loads are in flight together.
    constexpr int BATCH = 2;
    const int end = Config::swapped ? 16 * count_n : 16 * 32;
#pragma unroll 1
    for (int first = 0; first < end; first += BATCH * 32 * width) {
      typename Result::Results results[BATCH];
      index_t offsets[BATCH];
      FOR(b, BATCH) {
        const int index = first + (b * 32 + THREAD % 32) * width;
        const bool in_tile = (Config::swapped ? index / 16 : index % 32) < count_n;
        offsets[b] = in_tile ? result_offset<Config>(args, work, top + index / piece_columns,
                                                     left + index % piece_columns)
                             : -1;
        typename Result::Sum values[width];
        FOR(c, width / CHUNK) {
          const auto chunk = *(const Vector<Sum, CHUNK>*)&piece[slot(index + c * CHUNK)];
          FOR(i, CHUNK) values[c * CHUNK + i] = chunk.sums[i];
        }
        Result::epilogue(args, index_max(offsets[b], 0), values, &results[b]);
      }
      FOR(b, BATCH) {
        if (offsets[b] < 0) continue;
        if constexpr (Config::copies) {
          Result::keep(Shared::tile_row(top + 8 * b + THREAD % 32 / 4) + left + THREAD % 4 * 8, &results[b]);
        } else {
          Result::store(args, work.split * Result::elements(args) + offsets[b], &results[b]);
        }
      }
    }
  }
};
