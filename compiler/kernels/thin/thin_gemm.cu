// A few rows of activations, X, times a large matrix of weights, W, both contiguous along K. Memory bounds
// it, so each weight is read once, as it lies, and is unpacked in registers.
//
// A block's warps divide its columns and each step of K. The blocks of a cluster, and then `splits` of those,
// divide K too. All shares are added in a fixed order.

#include "cluster.cuh"
#include "thin/group_table.cuh"
#include "thin/held_activations.cuh"
#include "thin/multipliers.cuh"

template <class Config>
struct ThinGemm {
  using X = typename Config::X;
  using W = typename Config::W;
  using Result = typename Config::Result;
  using Multiplier = Conditional<Config::wgmma, WarpgroupMultiplier<Config>, WarpMultiplier<Config>>;
  using WeightTile = typename Multiplier::WeightTile;
  using ActivationTile = typename Multiplier::ActivationTile;
  using Accumulators = typename Multiplier::Accumulators;

  static constexpr int threads = Config::threads, stages = Config::stages;
  static constexpr int tile_rows = Multiplier::rows, tile_columns = Multiplier::columns;
  static constexpr int row_bytes = Config::k * W::bits / 8, step_k = Multiplier::step_k;
  static constexpr int parts = Config::cluster * Config::splits;
  static constexpr int steps = CEIL_DIV(Config::k, step_k), part_steps = CEIL_DIV(steps, parts);
  // The steps whose copies are under way when one is multiplied.
  static constexpr int ahead = stages - 1 - Multiplier::lag;

  static constexpr int stage_bytes = WeightTile::bytes + (X::is_held ? 0 : ActivationTile::bytes);
  static constexpr int stages_bytes = (stages < part_steps ? stages : part_steps) * stage_bytes;
  using Held = HeldActivations<Config, ActivationTile, part_steps, stages_bytes>;
  static constexpr int groups_start = stages_bytes + (X::is_held ? Held::bytes : 0);
  using Groups = GroupTable<Config, typename Multiplier::Unpack::Operands, tile_columns, part_steps * step_k,
                            groups_start>;
  static constexpr int loop_bytes = groups_start + Groups::bytes;
  // After the main loop, the warps' sums take the place of all that.
  static constexpr int sums_pitch = tile_columns + 4;
  static constexpr int sums_bytes = Config::warps_k * tile_rows * sums_pitch * 4;

  static_assert((parts - 1) * part_steps < steps, "every part of K has a step");
  static_assert(ahead >= 1, "copies must overlap the products");
  static_assert(Config::columns % Result::vector == 0 && Result::vector <= 4, "results go in whole vectors");
  static_assert(Config::shared_bytes == (loop_bytes > sums_bytes ? loop_bytes : sums_bytes),
                "the host's count of shared memory is wrong");

  // A block's share of the product.
  struct Work {
    index_t first_row, first_column;
    int part;

    INLINE explicit Work(Args args) {
      index_t rest = BLOCK;
      part = take_digit(&rest, parts);
      first_row = take_digit(&rest, CEIL_DIV(X::extent(args), tile_rows)) * tile_rows;
      first_column = rest * tile_columns;
    }
  };

  static INLINE void run(Args args) {
    const Work work(args);
    Accumulators accumulators = {};
    main_loop(args, work, accumulators);
    __syncthreads();
    stash(accumulators);
    __syncthreads();
    finish(args, work);
  }

 private:
  static INLINE void main_loop(Args args, Work work, Accumulators& accumulators) {
    // A tile that overhangs repeats the last row or column.
    const auto column = [&](int own) {
      const index_t at = work.first_column + own;
      return Config::columns % tile_columns == 0 ? at : index_min(at, Config::columns - 1);
    };
    const auto row = [&](int own) { return index_min(work.first_row + own, X::extent(args) - 1); };
    const RowCopier<WeightTile, threads, row_bytes> weights(
        [&](int own) { return W::start(args, column(own)); });
    const RowCopier<ActivationTile, threads, 2 * Config::k> activations(
        [&](int own) { return X::start(args, row(own)); });

    const int first = work.part * part_steps;
    const int count = steps % parts == 0 ? part_steps : min(part_steps, steps - first);
    const auto start_copies = [&](int step, int stage) {
      if (step < count) {
        const unsigned to = shared_address(shared) + stage * stage_bytes;
        weights.copy(first + step, to);
        if constexpr (!X::is_held) activations.copy(first + step, to + WeightTile::bytes);
      }
      commit_copies();
    };
    const Groups groups(first * step_k);
    groups.fill(args, column, [&] { FOR(step, ahead) start_copies(step, step); });
    if constexpr (X::is_held) Held::fill(args, row, first * step_k);

    int stage = 0, vacant = ahead;
    Multiplier::settle(accumulators);
#pragma unroll 1
    for (int step = 0; step < count; ++step) {
      await_copy_groups<ahead - 1>();
      Multiplier::publish_copies();
      __syncthreads();
      start_copies(step + ahead, vacant);
      const char* tile = shared + stage * stage_bytes;
      Multiplier::multiply(tile, X::is_held ? Held::tile(step) : tile + WeightTile::bytes,
                           (first + step) * step_k, groups, accumulators);
      vacant = vacant + 1 == stages ? 0 : vacant + 1;
      stage = stage + 1 == stages ? 0 : stage + 1;
    }
    Multiplier::settle(accumulators);
  }

  static INLINE float* sums(int share, int row, int column) {
    return (float*)shared + (share * tile_rows + row) * sums_pitch + column;
  }

  static INLINE void stash(const Accumulators& accumulators) {
    const int lane = THREAD % 32;
    const int share = Multiplier::warp_k();
    FOR(f, Config::fragments) FOR(r, Multiplier::row_fragments) FOR(i, 4) {
      const int row = 8 * r + lane % 4 * 2 + i % 2;
      const int column = 16 * Multiplier::fragment(f) + lane / 4 + i / 2 * 8;
      if (row < tile_rows) *sums(share, row, column) = accumulators[f][4 * r + i];
    }
  }

  struct alignas(4 * Result::vector) Vector {
    float at[Result::vector];
  };

  template <int Count, class Share>
  static INLINE Vector total(const Share& share) {
    Vector sum = *(const Vector*)share(0);
    FOR(s, Count - 1) {
      const Vector next = *(const Vector*)share(s + 1);
      FOR(i, Result::vector) sum.at[i] += next.at[i];
    }
    return sum;
  }

  // Calls `each(row, column)` for the tile's vectors, of which so many blocks take a part each.
  template <int Blocks, class Each>
  static INLINE void for_vectors(int rank, const Each& each) {
    constexpr int in_row = tile_columns / Result::vector, count = tile_rows * in_row;
    constexpr int share = CEIL_DIV(count, Blocks);
#pragma unroll 1
    for (int v = rank * share + THREAD; v < min(count, (rank + 1) * share); v += threads)
      each(v / in_row, v % in_row * Result::vector);
  }

  static INLINE void finish(Args args, Work work) {
    const auto of_warps = [](int row, int column) {
      return total<Config::warps_k>([&](int share) { return sums(share, row, column); });
    };
    if constexpr (Config::cluster > 1) {
      if constexpr (Config::warps_k > 1)
        for_vectors<1>(0,
                       [&](int row, int column) { *(Vector*)sums(0, row, column) = of_warps(row, column); });
      share_with_cluster();
    }
    for_vectors<Config::cluster>(work.part % Config::cluster, [&](int row, int column) {
      if (work.first_row + row >= X::extent(args) || work.first_column + column >= Config::columns) return;
      Vector sum = Config::cluster == 1 ? of_warps(row, column) : total<Config::cluster>([&](int rank) {
        return in_block(sums(0, row, column), rank);
      });
      const index_t result_row = work.part / Config::cluster * X::extent(args) + work.first_row + row;
      Result::finish(args, result_row * Config::columns + work.first_column + column, sum.at);
    });
    if constexpr (Config::cluster > 1) leave_cluster();
  }
};
