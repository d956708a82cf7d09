// The tiles of a persistent kernel whose rows come in groups, in the order of TileScheduler. A block takes
// many, so it reads the offsets once, into a table in shared memory.

#include "contraction/tile_scheduler.cuh"
#include "cuda/memory.cuh"

// The table lies `Start` bytes into shared memory. For each group, for the rows past the last, and for the
// end, it has the first row in `x` and the tiles of rows before that in `y`.
template <class Config, int Start>
struct GroupScheduler {
  // One whole warp calls this, and a barrier of the block follows.
  static INLINE void prepare(Args args) {
    const int lane = THREAD % 32;
    const int groups = Config::batches(args), rows = Config::A::extent(args);
    int2 before = {0, 0};
    if (lane == 0) table()[0] = before;
#pragma unroll 1
    for (int group = lane; group - lane <= groups; group += 32) {
      int end = clamped_offset(group < groups ? Config::group_end(args, group) : rows, before.x, rows);
      // A lane with no neighbour that far below gets its own value back.
      FOR(i, 5) end = max(end, __shfl_up_sync(~0u, end, 1 << i));
      const int previous = __shfl_up_sync(~0u, end, 1);
      int row_tiles = CEIL_DIV(end - (lane > 0 ? previous : before.x), Config::A::tile);
      FOR(i, 5) {
        const int below = __shfl_up_sync(~0u, row_tiles, 1 << i);
        row_tiles += lane >= 1 << i ? below : 0;
      }
      row_tiles += before.y;
      if (group <= groups) table()[group + 1] = {end, row_tiles};
      before = {__shfl_sync(~0u, end, 31), __shfl_sync(~0u, row_tiles, 31)};
    }
  }

  static INLINE index_t tiles(Args args) {
    return table()[Config::batches(args) + 1].y * Tiles::across(args);
  }

  static INLINE Work work(Args args, index_t tile) {
    const int row_tile = (uindex_t)tile / (uindex_t)Tiles::across(args);
    // The last group that begins at or before this tile. Any that are empty lie before it.
    int group = 0;
    for (int beyond = Config::batches(args) + 1; beyond - group > 1;) {
      const int middle = (group + beyond) / 2;
      const bool has_begun = table()[middle].y <= row_tile;
      group = has_begun ? middle : group;
      beyond = has_begun ? beyond : middle;
    }
    const int2 start = table()[group];
    return Tiles::of_group(args, group, {start.x, table()[group + 1].x},
                           tile - start.y * Tiles::across(args));
  }

 private:
  using Tiles = TileScheduler<Config>;

  static INLINE int2* table() { return (int2*)(shared + Start); }
};
