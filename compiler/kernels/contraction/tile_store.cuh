// Takes a tile's sums through the region's epilogue to global memory, in whole vectors along its rows.
//
// Config::Result: vector, elements(), row(), column(), inside(), Results, epilogue() and store().

#include "contraction/tile_scheduler.cuh"

// The flat index of a result of the tile, or -1 if the tile has run past the output.
template <class Config>
INLINE index_t result_offset(Args args, const Work& work, int row_in_tile, int column_in_tile) {
  using Result = typename Config::Result;
  const index_t row = first_row<Config>(work) + row_in_tile;
  const index_t column = work.column_tile * Config::B::tile + column_in_tile;
  const Coordinate at = plus(plus(work.out, Result::row(args, row)), Result::column(args, column));
  const index_t rows = work.end_row, columns = Config::B::extent(args);
  return row < rows && column < columns && Result::inside(at) ? at.offset : -1;
}

// So many `Blocks` of a cluster share the work, and `thread` counts among the `Threads` of each that do. A
// thread has up to `Batch` vectors in flight. `read(row, column, wanted, values)` gives one vector of sums.
template <class Config, int Threads, int Blocks, int Batch, class Read>
INLINE void store_tile(Args args, const Work& work, unsigned thread, Read read) {
  using Result = typename Config::Result;
  constexpr int WIDTH = Result::vector;
  constexpr int ROW_VECTORS = Config::B::tile / WIDTH;
  constexpr int VECTORS = Config::A::tile * ROW_VECTORS;
  // A thread that stays in one column works out its coordinate there only once.
  constexpr bool STAYS = Threads >= ROW_VECTORS;
  constexpr int MOST_ROWS = STAYS ? Threads / ROW_VECTORS : 1;
  // A block reads its neighbours' memory slowly, so each takes as few rows as it can, though threads idle.
  constexpr int PASSES = CEIL_DIV(Config::A::tile, Blocks * MOST_ROWS);
  constexpr int ROWS = Blocks > 1 ? CEIL_DIV(Config::A::tile, Blocks * PASSES) : MOST_ROWS;
  constexpr int ACTIVE = STAYS ? ROWS * ROW_VECTORS : Threads;
  constexpr int BATCH = VECTORS >= Batch * Blocks * ACTIVE ? Batch : VECTORS > Blocks * ACTIVE ? 2 : 1;
  if (thread >= ACTIVE) return;

#pragma unroll 1
  for (int first = blockIdx.x % Blocks * ACTIVE; first < VECTORS; first += BATCH * Blocks * ACTIVE) {
    typename Result::Sum values[BATCH][WIDTH];
    index_t offsets[BATCH];
    FOR(i, BATCH) {
      const unsigned vector = first + i * Blocks * ACTIVE + thread;
      const int column = (STAYS ? thread : vector) % ROW_VECTORS * WIDTH;
      const int row = vector / ROW_VECTORS;
      const bool in_tile = VECTORS % (BATCH * Blocks * ACTIVE) == 0 || row < Config::A::tile;
      offsets[i] = in_tile ? result_offset<Config>(args, work, row, column) : -1;
      read(in_tile ? row : 0, column, offsets[i] >= 0, values[i]);
    }
    typename Result::Results results[BATCH];
    FOR(i, BATCH) Result::epilogue(args, index_max(offsets[i], 0), values[i], &results[i]);
    FOR(i, BATCH) {
      if (offsets[i] >= 0) Result::store(args, work.split * Result::elements(args) + offsets[i], &results[i]);
    }
  }
}
