// Which tile a block takes, and which part of its K.
//
// Config: phases, band_rows, cluster, batches(), splits() and k_extent(); in A and B, tile, extent() and
// origin(); in Result, origin().

#include "contraction/tile_order.cl"

template <class Config>
struct TileScheduler {
  using A = typename Config::A;
  using B = typename Config::B;

  static_assert(Config::cluster >= 1 && Config::cluster <= 8, "a portable cluster has at most 8 blocks");

  static INLINE int cluster_rank() { return blockIdx.x % Config::cluster; }

  // The blocks of a cluster share one tile.
  static INLINE Work work(Args args, index_t block = BLOCK) {
    return group<1, 1>(args, (uindex_t)block / Config::cluster);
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
    work.k_extent = Config::k_extent(args, work.phase);
    work.a = A::origin(args, work.phase, work.batch);
    work.b = B::origin(args, work.phase, work.batch);
    work.out = Config::Result::origin(args, work.phase, work.batch);
    return work;
  }

  // This block's share of a K of length `whole`, cut at multiples of `step`.
  static INLINE Span k_share(Args args, const Work& work, index_t whole, int step) {
    return share_of(whole, step, work.split * Config::cluster + cluster_rank(),
                    Config::splits(args) * Config::cluster);
  }
};
