// Stores a tile, and on the way sums the columns of one of its results, as the host's ColumnSums asks.
//
// Config: sums_columns; and with it, in Sums: rows, columns(), term(), sums(), has_moments and squares().

#include "contraction/tile_store.cuh"

// As store_tile(), but each warp takes pieces of 32 columns and Sums::rows rows, and leaves their columns'
// sums. Those for a variance are taken around the piece's first row, so that little cancels.
template <class Config, int Threads, int Blocks, class Read>
INLINE void store_and_sum_tile(Args args, const Work& work, unsigned thread, Read read) {
  using Result = typename Config::Result;
  using Sums = typename Config::Sums;
  constexpr int WIDTH = Result::vector;
  constexpr int ACROSS = 32 / WIDTH;  // The lanes in one row.
  constexpr int STRIPS = CEIL_DIV(Config::B::tile, 32);
  constexpr int PIECES = Config::A::tile / Sums::rows * STRIPS;
  constexpr int BATCH = 16 / WIDTH;
  static_assert(Config::A::tile % Sums::rows == 0 && Sums::rows % (BATCH * WIDTH) == 0, "pieces are whole");
  if (thread >= Threads) return;
  const int lane = thread % 32;

#pragma unroll 1
  for (unsigned piece = blockIdx.x % Blocks + thread / 32 * Blocks; piece < PIECES;
       piece += Threads / 32 * Blocks) {
    const int top = piece / STRIPS * Sums::rows;
    const int own = piece % STRIPS * 32 + lane % ACROSS * WIDTH;
    const bool in_tile = Config::B::tile % 32 == 0 || own < Config::B::tile;
    const int column = in_tile ? own : 0;
    float centres[WIDTH] = {}, sums[WIDTH] = {}, squares[WIDTH] = {};
#pragma unroll 1
    for (int first = 0; first < Sums::rows; first += BATCH * WIDTH) {
      float values[BATCH][WIDTH];
      index_t offsets[BATCH];
      FOR(i, BATCH) {
        const int row = top + first + i * WIDTH + lane / ACROSS;
        offsets[i] = in_tile ? result_offset<Config>(args, work, row, column) : -1;
        read(row, column, offsets[i] >= 0, values[i]);
      }
      typename Result::Results results[BATCH];
      FOR(i, BATCH) Result::epilogue(args, index_max(offsets[i], 0), values[i], &results[i]);
      if (Sums::has_moments && first == 0) {
        FOR(c, WIDTH) {
          const float centre = __shfl_sync(~0u, Sums::term(results[0], c), lane % ACROSS);
          centres[c] = isfinite(centre) ? centre : 0.0f;
        }
      }
      FOR(i, BATCH) {
        if (offsets[i] < 0) continue;
        Result::store(args, offsets[i], &results[i]);
        FOR(c, WIDTH) {
          const float term =
              Sums::has_moments ? Sums::term(results[i], c) - centres[c] : Sums::term(results[i], c);
          sums[c] += term;
          squares[c] += term * term;
        }
      }
    }
#pragma unroll
    for (int distance = ACROSS; distance < 32; distance *= 2) {
      FOR(c, WIDTH) {
        sums[c] += __shfl_xor_sync(~0u, sums[c], distance);
        if constexpr (Sums::has_moments) squares[c] += __shfl_xor_sync(~0u, squares[c], distance);
      }
    }

    if (lane >= ACROSS || !in_tile || result_offset<Config>(args, work, top, column) < 0) continue;
    const index_t row = first_row<Config>(work) + top;
    const index_t at = row / Sums::rows * Sums::columns(args) + work.out.offset +
                       Result::column(args, work.column_tile * Config::B::tile + column).offset;
    if constexpr (Sums::has_moments) {
      const float count = index_min(work.end_row - row, Sums::rows);
      const float share = __frcp_rn(count);
      FOR(c, WIDTH) {
        squares[c] -= sums[c] * share * sums[c];
        sums[c] += count * centres[c];
      }
      store_float32(Sums::squares(args) + at, WIDTH, squares);
    }
    store_float32(Sums::sums(args) + at, WIDTH, sums);
  }
}

template <class Config, int Threads, int Blocks, int Batch = 4, class Read>
INLINE void finish_tile(Args args, const Work& work, unsigned thread, Read read) {
  if constexpr (Config::sums_columns) {
    store_and_sum_tile<Config, Threads, Blocks>(args, work, thread, read);
  } else {
    store_tile<Config, Threads, Blocks, Batch>(args, work, thread, read);
  }
}
