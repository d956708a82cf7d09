// The tiles of cooperative_gemm.cu, for a product with groups of rows and for one without.
//
// Config: band_rows, batches(), splits(), k_extent() and, with groups, group_end(); in A and B, tile,
// extent() and origin(); in Result, origin().

#include "contraction/cooperative_layout.cuh"
#include "contraction/tile_order.cl"

template <class Config>
INLINE index_t first_row(const Work& work) {
  return work.first_row + work.row_tile * Config::A::tile;
}

template <class Config>
INLINE index_t first_column(const Work& work) {
  return work.column_tile * Config::B::tile;
}

template <class Config>
INLINE index_t column_tiles(Args args) {
  return CEIL_DIV(Config::B::extent(args), Config::B::tile);
}

// Tile `index` among those of `batches` products, each of the rows from `first` to below `end`.
template <class Config>
INLINE Work tile_among(Args args, index_t index, index_t first, index_t end, index_t first_batch,
                       index_t batches) {
  Work work;
  find_tile(&work, index, CEIL_DIV(end - first, Config::A::tile), column_tiles<Config>(args),
            Config::band_rows, batches, Config::splits(args), 1);
  work.batch += first_batch;
  work.first_row = first;
  work.end_row = end;
  work.k_extent = Config::k_extent(args, 0);
  work.a = Config::A::origin(args, 0, work.batch);
  work.b = Config::B::origin(args, 0, work.batch);
  work.out = Config::Result::origin(args, 0, work.batch);
  return work;
}

template <class Config>
struct PlainScheduler {
  static INLINE void prepare(Args) {}

  static INLINE index_t tiles(Args args) {
    return CEIL_DIV(Config::A::extent(args), Config::A::tile) * column_tiles<Config>(args) *
           Config::batches(args) * Config::splits(args);
  }

  static INLINE Work work(Args args, index_t tile) {
    return tile_among<Config>(args, tile, 0, Config::A::extent(args), 0, Config::batches(args));
  }
};

// Each group starts a new tile. The rows past the last offset are one more group, which has no terms.
//
// A table in shared memory says where each group begins: its first row in `x`, and the tiles of rows before
// it in `y`. An offset counts as no less than those before it and no more than the rows, whatever it is.
template <class Config>
struct GroupScheduler {
  using Shared = CooperativeLayout<Config>;

  // One whole warp calls this, and a barrier of the block follows.
  static INLINE void prepare(Args args) {
    const int lane = THREAD % 32;
    const int groups = Config::batches(args), rows = Config::A::extent(args);
    int2 before = {0, 0};
    if (lane == 0) Shared::groups()[0] = before;
#pragma unroll 1
    for (int group = lane; group - lane <= groups; group += 32) {
      const int64 offset = group < groups ? Config::group_end(args, group) : rows;
      int end = offset < before.x ? before.x : offset > rows ? rows : (int)offset;
      // A lane with no neighbour that far below gets its own value back.
      FOR(i, 5) end = max(end, __shfl_up_sync(~0u, end, 1 << i));
      const int previous = __shfl_up_sync(~0u, end, 1);
      int row_tiles = CEIL_DIV(end - (lane > 0 ? previous : before.x), Config::A::tile);
      FOR(i, 5) {
        const int below = __shfl_up_sync(~0u, row_tiles, 1 << i);
        row_tiles += lane >= 1 << i ? below : 0;
      }
      row_tiles += before.y;
      if (group <= groups) Shared::groups()[group + 1] = {end, row_tiles};
      before = {__shfl_sync(~0u, end, 31), __shfl_sync(~0u, row_tiles, 31)};
    }
  }

  static INLINE index_t tiles(Args args) {
    return Shared::groups()[Config::batches(args) + 1].y * tiles_across(args);
  }

  static INLINE Work work(Args args, index_t tile) {
    const int groups = Config::batches(args);
    const int row_tile = (uindex_t)tile / (uindex_t)tiles_across(args);
    // The last group that begins at or before this tile. Any that are empty lie before it.
    int group = 0;
    for (int beyond = groups + 1; beyond - group > 1;) {
      const int middle = (group + beyond) / 2;
      (Shared::groups()[middle].y <= row_tile ? group : beyond) = middle;
    }
    const int2 start = Shared::groups()[group];
    Work work = tile_among<Config>(args, tile - start.y * tiles_across(args), start.x,
                                   Shared::groups()[group + 1].x, min(group, groups - 1), 1);
    if (group == groups) work.k_extent = 0;
    return work;
  }

 private:
  static INLINE index_t tiles_across(Args args) { return column_tiles<Config>(args) * Config::splits(args); }
};
