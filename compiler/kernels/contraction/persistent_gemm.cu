// The GEMM for large products on Hopper whose sums are rounded to 16 bits. A block takes many tiles. One
// thread loads by TMA, the consumer warpgroups multiply, and the remaining warps store one tile while the
// next is multiplied. All of them store the last.
//
// The two blocks of a cluster take neighbouring tiles. Each loads half of the operand that they share, for
// both.
//
// Config: pairs_rows, if those tiles lie one above the other; turns(), the tiles or pairs of tiles; stages;
// results_apart, without which each block has one tile; store_batch; launch_registers, and how
// consumer_registers and other_registers share them; and what each part names.

#include "cluster.cuh"
#include "contraction/rounded_tile.cuh"
#include "contraction/stage.cuh"
#include "contraction/tile_scheduler.cuh"
#include "contraction/tma_producer.cuh"
#include "cuda/pipeline.cuh"
#include "cuda/warps.cuh"
#include "cuda/wgmma.cuh"

template <class Config>
struct PersistentGemm {
  static constexpr int cluster = Config::cluster;
  static constexpr int row_blocks = Config::pairs_rows ? cluster : 1;
  static constexpr int column_blocks = cluster / row_blocks;
  // The consumer warps come first, then those that store, and then the producer's.
  static constexpr int producer = Config::threads - 32;
  static constexpr int storers = producer - Config::consumers;

  using Stage = ::Stage<Config>;
  using Mma = typename Stage::template MmaOf<Wgmma>;
  using Producer = TmaProducer<Config, column_blocks, row_blocks>;

  static constexpr int stages_end = Config::stages * Stage::bytes;
  static constexpr int tile_start = Config::results_apart ? stages_end : 0;
  static constexpr int tile_end = tile_start + Config::A::tile * (2 * Config::B::tile + 16);
  static constexpr int operands_start = stages_end > tile_end ? stages_end : tile_end;
  static constexpr int barriers_start = operands_start + 4 * Config::B::tile;

  using Tile = RoundedTile<Config, tile_start, operands_start>;
  using Stages = Pipeline<Config::stages, barriers_start>;
  // The storers produce room for a tile, with its columns' operands, and the consumers use it up.
  using Room = Pipeline<1, barriers_start + Stages::bytes>;
  using LastStaged = NamedBarrier<2, Config::threads>;

  static_assert(barriers_start + Stages::bytes + Room::bytes == Config::shared_bytes,
                "the host's count of shared memory is wrong");
  static_assert(Config::threads % 128 == 0 && storers > 0, "registers are dealt to whole warpgroups");
  static_assert(Config::consumers * Config::consumer_registers + (storers + 32) * Config::other_registers <=
                    Config::threads * Config::launch_registers,
                "setmaxnreg would wait for ever for registers that the block does not have");

  static INLINE void set_up(Args, const TensorMap* a_map, const TensorMap* b_map) {
    if (THREAD == producer) prefetch_map(a_map), prefetch_map(b_map);
    Stages::template init<1, cluster * Config::consumers / 32>();
    Room::template init<storers, Config::consumers>();
    if constexpr (cluster > 1) share_barriers_with_cluster();
    BARRIER();
  }

  static INLINE void run(Args args, const TensorMap* a_map, const TensorMap* b_map) {
    const int warp = warp_index();
    Stages stages;
    Work last;
    if (warp < Config::consumers / 32) {
      change_registers<Config::launch_registers, Config::consumer_registers>();
      last = last_work(args);
      consume(args, warp);
      change_registers<Config::consumer_registers, Config::launch_registers>();
      LastStaged::sync();
    } else {
      change_registers<Config::launch_registers, Config::other_registers>();
      if (warp < producer / 32) {
        store_all_but_last(args);
      } else if (THREAD == producer) {
        for_each_tile(args, [&](index_t turn) {
          const Work work = work_of(args, turn);
          Producer::produce(args, work, {0, Producer::steps(args, work)}, stages, a_map, b_map);
        });
      }
      __syncwarp();
      last = last_work(args);
      if (warp == producer / 32) Tile::prefetch(args, last);
      // Any sooner, a block with one tile could take its registers back before the consumers have had them.
      LastStaged::sync();
      change_registers<Config::other_registers, Config::launch_registers>();
    }
    Tile::template store<Config::threads, 4, false>(args, last, THREAD);
    if (cluster > 1 && THREAD == producer) stages.producer_drain();
  }

 private:
  static INLINE index_t first_turn() { return blockIdx.x / cluster; }
  static INLINE index_t clusters() { return gridDim.x / cluster; }
  // Its divisions are slow, so each warp does them while it has time.
  static INLINE Work last_work(Args args) {
    const uindex_t later = Config::turns(args) - 1 - first_turn();
    return work_of(args, first_turn() + later - later % (uindex_t)clusters());
  }

  template <class Role>
  static INLINE void for_each_tile(Args args, Role role) {
#pragma unroll 1
    for (index_t turn = first_turn(); turn < Config::turns(args); turn += clusters()) role(turn);
  }

  // The second tile of a pair may lie past the edge. Its block still loads its share.
  static INLINE Work work_of(Args args, index_t turn) {
    Work work = TileScheduler<Config>::template group<row_blocks, column_blocks>(args, turn);
    work.row_tile += blockIdx.x % row_blocks;
    work.column_tile += blockIdx.x % column_blocks;
    return work;
  }

  static INLINE void consume(Args args, int warp) {
    Stages stages;
    Room room;
    typename Mma::Accumulators accumulators;
    for_each_tile(args, [&](index_t turn) {
      multiply(accumulators, stages, Producer::steps(args, work_of(args, turn)), warp);
      if constexpr (!Config::results_apart) NamedBarrier<1, Config::consumers>::sync();
      room.consumer_wait();
      Tile::template stage<Mma>(args, accumulators, warp);
      Room::consumer_release(room.empty_barrier());
      room.advance();
    });
  }

  // A stage is let go as soon as it has been read, since there are few. While one warpgroup waits for that,
  // the tensor cores serve another.
  static INLINE void multiply(typename Mma::Accumulators& accumulators, Stages& stages, index_t steps,
                              int warp) {
    const auto take_step = [&](bool is_first) {
      stages.consumer_wait();
      Mma::begin_group();
      Mma::multiply(accumulators, shared_address(shared) + stages.stage * Stage::bytes, warp, 0, 0, is_first);
      Mma::commit_group();
      Mma::template await_groups<0>(accumulators);
      release(stages.empty_barrier());
      stages.advance();
    };
    take_step(true);
#pragma unroll 1
    for (index_t step = 1; step < steps; ++step) take_step(false);
  }

  static INLINE void release(unsigned barrier) {
    if (THREAD % 32 >= cluster) return;
    if constexpr (cluster > 1) {
      Stages::consumer_release_in(THREAD % 32, barrier);
    } else {
      Stages::consumer_release(barrier);
    }
  }

  static INLINE void store_all_but_last(Args args) {
    const int thread = THREAD - Config::consumers;
    Room room;
    for_each_tile(args, [&](index_t turn) {
      room.producer_acquire();
      Tile::template load_operands<storers>(args, work_of(args, turn), thread);
      if (Config::results_apart && turn != first_turn())
        Tile::template store<storers, Config::store_batch, true>(args, work_of(args, turn - clusters()),
                                                                 thread);
      room.producer_commit();
      room.advance();
    });
  }
};
