// Attention by mma.sync, on sm_80 and later, for a prompt and for decoding. A block holds a tile of rows and
// streams tiles of keys past it, with cp.async several stages ahead. Its warps form a grid: a long prompt
// puts them all along the rows, and a few tokens put them along the keys, each with a softmax of its own.
//
// The blocks of a cluster, and then `splits` clusters, take the tiles of keys in turns. That shares the work
// evenly under any mask and at any length. A cluster joins its results through shared memory, and splits
// leave theirs to join_splits.cu.
//
// Config: Q, K and V; row_warps, strips, key_warps, warp_keys and stages; holds_queries, which keeps them in
// registers; is_split, splits() and partials(); and what each part names.

#include "attention/operand_tile.cuh"
#include "attention/partial.cuh"
#include "attention/softmax.cuh"
#include "attention/visible_tiles.cuh"
#include "cuda/cluster_inbox.cuh"
#include "cuda/warps.cuh"

template <class Config>
struct MmaAttention {
  static constexpr int strips = Config::strips;
  static constexpr int warp_rows = 16 * strips;
  static constexpr int warp_keys = Config::warp_keys;
  static constexpr int key_warps = Config::key_warps;
  static constexpr int tile_rows = Config::row_warps * warp_rows;
  static constexpr int tile_keys = key_warps * warp_keys;
  static constexpr int cluster = Config::cluster;

  using Pairs = typename Config::Pairs;
  using Queries = OperandTile<typename Config::Q, tile_rows>;
  using Keys = OperandTile<typename Config::K, tile_keys>;
  using Values = OperandTile<typename Config::V, tile_keys>;
  using Partial = ::Partial<Config>;
  using Totals = float[strips][8 * Values::steps];
  using Softmaxes = OnlineSoftmax<Config>[strips];

  static constexpr int stage_bytes = Keys::bytes + Values::bytes;
  static constexpr int operand_bytes = Queries::bytes + Config::stages * stage_bytes;
  // In the end the same memory has the rows of each warp along the keys.
  static constexpr int part_floats = Config::most_rows * Partial::pitch;
  static constexpr int tile_bytes = LARGER(operand_bytes, 4 * key_warps * part_floats);
  // An item is a piece of a row. Each block of a cluster finishes so many, with a message from every block.
  static constexpr int share = CEIL_DIV(Config::most_rows * Partial::pieces, cluster);
  using Inbox = ClusterInbox<tile_bytes, cluster * share, Partial::message_floats>;

  static_assert(Config::threads == 32 * Config::row_warps * key_warps && Config::tile_keys == tile_keys);
  static_assert(Config::shared_bytes ==
                    tile_bytes + (cluster > 1 ? Inbox::bytes : 0) + TileWalk<Config>::bytes,
                "the host's count of shared memory is wrong");

  struct Work {
    index_t group_number;
    Point group;
    index_t row, row_end;
    index_t split;
    int rank;  // In the cluster.

    INLINE int items() const { return (row_end - row) * Partial::pieces; }
    INLINE int own_items() const { return max(0, min(share, items() - rank * share)); }
  };

  static INLINE void run(Args args) {
    const Work work = work_of(args);
    if constexpr (cluster > 1) Inbox::open(cluster * work.own_items());
    const int warp = warp_index();
    const int warp_row = warp / key_warps * warp_rows;
    Totals totals = {};
    Softmaxes softmaxes;
    attend(args, work, warp_row, warp % key_warps * warp_keys, totals, softmaxes);

    await_copies();
    if constexpr (cluster > 1) Inbox::await_opening();
    BARRIER();
    FOR(s, strips) {
      softmaxes[s].join_sums();
      FOR(half, 2) {
        const int row = warp_row + 16 * s + 8 * half + first_row();
        if (row >= Config::most_rows) continue;
        float* own = part_row(warp % key_warps, row);
        spill_row(totals[s], half, own);
        if (first_column() == 0)
          Partial::write_statistics(own, softmaxes[s].maxima[half], softmaxes[s].sums[half]);
      }
    }
    BARRIER();
    join_and_store(args, work);
  }

 private:
  static INLINE Work work_of(Args args) {
    Work work;
    work.group_number = BLOCK;
    work.rank = take_digit(&work.group_number, cluster);
    work.split = take_digit(&work.group_number, Config::splits(args));
    // Under a causal mask the last rows take longest, so they start first.
    const index_t row_tiles = CEIL_DIV(Config::rows(args), tile_rows);
    work.row = (row_tiles - 1 - take_digit(&work.group_number, row_tiles)) * tile_rows;
    work.row_end = index_min(work.row + tile_rows, Config::rows(args));
    work.group = group_at(work.group_number);
    return work;
  }

  // The warp's rows and keys begin so far into a tile's.
  static INLINE void attend(Args args, const Work& work, int warp_row, int warp_key, Totals& totals,
                            Softmaxes& softmaxes) {
    const index_t length = Pairs::length(args, work.group);
    const unsigned queries = shared_address(shared);
    const auto keys_in = [&](int stage) { return queries + Queries::bytes + stage * stage_bytes; };
    Queries::load(args, TileShare<Config, tile_rows>::of_rows(args, work.group, work.row), queries);
    commit_copies();

    const index_t first_key = (work.split * cluster + work.rank) * tile_keys;
    const index_t stride = Config::splits(args) * cluster * tile_keys;
    const auto tile_at = [&](index_t number) {
      const index_t key = first_key + number * stride;
      return PairTile{work.group, work.row, work.row_end, key, index_min(key + tile_keys, length)};
    };
    const auto load = [&](index_t number, int stage) {
      const auto share = TileShare<Config, tile_keys>::of_keys(args, work.group, tile_at(number).key, length);
      Keys::load(args, share, keys_in(stage));
      Values::load(args, share, keys_in(stage) + Keys::bytes);
    };
    TileQueue<Config, Config::stages> queue{
        {(index_t)((uindex_t)(length - first_key + stride - 1) / stride)}};
    queue.fill(args, tile_at, load);

    unsigned held[strips][Queries::steps][4];
    const unsigned own_queries = Queries::as_rows(queries, warp_row);
    const auto query_words = [&](int s, int step, unsigned (&words)[4]) {
      if constexpr (Config::holds_queries) {
        FOR(i, 4) words[i] = held[s][step][i];
      } else {
        Queries::template read<false>(own_queries, s, step, words);
      }
    };

    const index_t row = work.row + warp_row;
    const auto row_at = [&](int offset) {
      return pair_at(work.group, index_min(row + offset + first_row(), work.row_end - 1), 0);
    };
#pragma unroll 1
    for (bool is_first = true; !queue.is_empty(); is_first = false) {
      const index_t key = tile_at(queue.front()).key + warp_key;
      const PairTile own{work.group, row, index_min(row + warp_rows, work.row_end), key,
                         index_min(key + warp_keys, length)};
      const auto strip_at = [&](int s) {
        return QueryStrip<Config, true>{args, {row_at(16 * s), row_at(16 * s + 8)}, key, length};
      };
      const VisiblePairs<Config, strips, warp_keys / 2> visible(args, own, key + warp_keys <= length,
                                                                strip_at);
      const unsigned keys = keys_in(queue.pop(args, tile_at, load));
      if (Config::holds_queries && is_first) {
        FOR(s, strips)
        FOR(step, Queries::steps) Queries::template read<false>(own_queries, s, step, held[s][step]);
      }
      if (!visible.some) continue;

      float scores[strips][warp_keys / 2];
      Keys::multiply(scores, query_words, Keys::as_columns(keys, warp_key));
      FOR(s, strips) strip_at(s).score(scores[s]);
      visible.hide_others(scores, -INFINITE);
      FOR(s, strips) {
        float factors[2];
        softmaxes[s].weigh(scores[s], factors);
        scale_rows(totals[s], factors);
        strip_at(s).drop(scores[s]);
      }
      Values::accumulate(totals, scores, Values::as_rows(keys + Keys::bytes, warp_key));
    }
  }

  static INLINE float* part_row(int part, int row) {
    return (float*)shared + part * part_floats + row * Partial::pitch;
  }

  static INLINE void join_and_store(Args args, const Work& work) {
    constexpr int pieces = Partial::pieces;
    const auto of_block = [](int item) {
      return Partial::template joined<key_warps>(
          [&](int n) { return Partial::read(part_row(n, item / pieces), item % pieces); });
    };
    if constexpr (cluster > 1) {
      for (int item = THREAD; item < work.items(); item += Config::threads)
        of_block(item).template send<Inbox>(item / share, work.rank * share + item % share);
    }
    for (int own = THREAD; own < work.own_items(); own += Config::threads) {
      const int item = work.rank * share + own;
      Partial whole;
      if constexpr (cluster > 1) {
        Inbox::await();
        whole = Partial::template joined<cluster>(
            [&](int rank) { return Partial::received(Inbox::message(rank * share + own)); });
      } else {
        whole = of_block(item);
      }
      const index_t row = work.row + item / pieces;
      if constexpr (Config::is_split) {
        const index_t number =
            (work.group_number * Config::rows(args) + row) * Config::splits(args) + work.split;
        whole.write(Config::partials(args) + number * Partial::pitch, item % pieces);
      } else {
        whole.finish(args, work.group, row, item % pieces);
      }
    }
  }
};
