// Which tile a block takes, and which part of its K.
//
// Config: phases, band_rows, cluster, batches(), splits(), k_extent() and, if grouped, group_end(); in A and
// B, tile, extent() and origin(); in Result, origin().

#include "contraction/tile_order.cl"

template <class Config>
INLINE index_t first_row(const Work& work) {
  return work.first_row + work.row_tile * Config::A::tile;
}

template <class Config>
struct TileScheduler {
  using A = typename Config::A;
  using B = typename Config::B;

  static_assert(Config::cluster >= 1 && Config::cluster <= 8, "a portable cluster has at most 8 blocks");

  static INLINE int cluster_rank() { return blockIdx.x % Config::cluster; }

  // The blocks of a cluster share one tile.
  static INLINE Work work(Args args, index_t block = BLOCK) {
    index_t index = (uindex_t)block / Config::cluster;
    if constexpr (Config::grouped) {
      const index_t groups = Config::batches(args), all = A::extent(args);
      Span rows = {0, 0};
      index_t g = 0;
      while (g <= groups && !lies_in_next_group(&index, &rows, g < groups ? Config::group_end(args, g) : all,
                                                all, A::tile, across(args)))
        ++g;
      return of_group(args, g, rows, index);
    } else {
      return group<1, 1>(args, index);
    }
  }

  // The first tile of a group of `Rows` by `Columns` neighbours.
  template <int Rows, int Columns>
  static INLINE Work group(Args args, index_t index) {
    Work work;
    find_tile(&work, index, CEIL_DIV(A::extent(args), Rows * A::tile),
              CEIL_DIV(B::extent(args), Columns * B::tile), Config::band_rows / Rows, Config::batches(args),
              Config::splits(args), Config::phases);
    work.row_tile *= Rows;
    work.column_tile *= Columns;
    place(args, work, {0, A::extent(args)});
    return work;
  }

  // The tiles, with their splits, that have the same rows.
  static INLINE index_t across(Args args) {
    return CEIL_DIV(B::extent(args), B::tile) * Config::splits(args);
  }

  // A tile of a group of rows. The rows past the last offset are one more group, which has no terms. Tiles
  // that are left over have no rows.
  static INLINE Work of_group(Args args, index_t group, Span rows, index_t index) {
    Work work;
    find_tile(&work, index, index_max(CEIL_DIV(rows.end - rows.begin, A::tile), 1),
              CEIL_DIV(B::extent(args), B::tile), Config::band_rows, 1, Config::splits(args), 1);
    work.batch = index_min(group, Config::batches(args) - 1);
    place(args, work, rows);
    if (group >= Config::batches(args)) work.k_extent = 0;
    return work;
  }

  // This block's share of a K of length `whole`, cut at multiples of `step`.
  static INLINE Span k_share(Args args, const Work& work, index_t whole, int step) {
    return share_of(whole, step, work.split * Config::cluster + cluster_rank(),
                    Config::splits(args) * Config::cluster);
  }

 private:
  static INLINE void place(Args args, Work& work, Span rows) {
    work.first_row = rows.begin;
    work.end_row = rows.end;
    work.k_extent = Config::k_extent(args, work.phase);
    work.a = A::origin(args, work.phase, work.batch);
    work.b = B::origin(args, work.phase, work.batch);
    work.out = Config::Result::origin(args, work.phase, work.batch);
  }
};
