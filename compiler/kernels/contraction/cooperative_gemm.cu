// The GEMM for Hopper that takes 8-bit operands, scales for blocks of K, and groups of rows. It is
// persistent: a block takes tile after tile. One producer thread keeps the pipeline full by TMA, and runs
// ahead into the next tile while the consumer warpgroups store their results.
//
// The two blocks of a cluster take neighbouring tiles. Each loads half of the operand that they share, for
// both.
//
// Config: pairs_rows, if those tiles lie one above the other; without groups turns(), the tiles or pairs of
// tiles; consumer_registers, or 0 to leave the registers as they are; and what each part names.

#include "cluster.cuh"
#include "contraction/block_scales.cuh"
#include "contraction/cooperative_consumer.cuh"
#include "contraction/cooperative_layout.cuh"
#include "contraction/group_scheduler.cuh"
#include "contraction/tma_producer.cuh"
#include "contraction/warp_epilogue.cuh"
#include "cuda/warps.cuh"

template <class Config>
struct CooperativeGemm {
  static constexpr int cluster = Config::cluster;
  static constexpr int row_blocks = Config::pairs_rows ? cluster : 1;
  static constexpr int column_blocks = cluster / row_blocks;
  // The consumer warps come first, then this thread's, and then those that load scales.
  static constexpr int producer = Config::consumers;

  using Shared = CooperativeLayout<Config>;
  using Pipeline = typename Shared::Pipeline;
  using Groups = GroupScheduler<Config, Shared::groups_start>;
  using Producer = TmaProducer<Config, column_blocks, row_blocks>;
  using Scales = BlockScales<Config>;
  using Consumer = CooperativeConsumer<Config>;

  static_assert(Config::threads == Config::consumers + 32 + Scales::threads, "each warp has one role");
  static_assert(!Config::grouped || cluster == 1, "groups are not cut into pairs of tiles");

  static INLINE void set_up(Args, const TensorMap* a_map, const TensorMap* b_map) {
    if (THREAD == producer) prefetch_map(a_map), prefetch_map(b_map);
    Pipeline::template init<1 + (Config::scaled ? Scales::threads : 0), cluster * Consumer::warps>();
    if constexpr (cluster > 1) share_barriers_with_cluster();
    if constexpr (!Config::grouped) BARRIER();
  }

  static INLINE void run(Args args, const TensorMap* a_map, const TensorMap* b_map) {
    const int warp = warp_index();
    if constexpr (Config::grouped) {
      if (warp == 1) Groups::prepare(args);
      BARRIER();
    }
    Pipeline pipeline;
    if (warp < Consumer::warps) {
      share_registers<Config::consumer_registers>();
      for_each_tile(args, [&](const Work& work, Span steps) { consume(args, work, steps, pipeline, warp); });
      WarpEpilogue<Config>::await_copied_rows();
      return;
    }
    share_registers<40>();
    if (THREAD == producer) {
      for_each_tile(args, [&](const Work& work, Span steps) {
        Producer::produce(args, work, steps, pipeline, a_map, b_map);
      });
      if constexpr (cluster > 1) pipeline.producer_drain();
    } else if constexpr (Config::scaled) {
      if (warp == Consumer::warps) return;
      for_each_tile(args, [&](const Work& work, Span steps) {
        Scales::load(args, work, steps, pipeline, THREAD - producer - 32);
      });
      await_copies();
    }
  }

 private:
  template <int Registers>
  static INLINE void share_registers() {
    if constexpr (Config::consumer_registers > 0)
      change_registers<65536 / Config::threads / 8 * 8, Registers>();
  }

  static INLINE index_t turns(Args args) {
    if constexpr (Config::grouped) {
      return Groups::tiles(args);
    } else {
      return Config::turns(args);
    }
  }

  // The second tile of a pair may lie past the edge. Its block still loads its share.
  static INLINE Work work_of(Args args, index_t turn) {
    if constexpr (Config::grouped) {
      return Groups::work(args, turn);
    } else {
      Work work = TileScheduler<Config>::template group<row_blocks, column_blocks>(args, turn);
      work.row_tile += blockIdx.x % row_blocks;
      work.column_tile += blockIdx.x % column_blocks;
      return work;
    }
  }

  template <class Role>
  static INLINE void for_each_tile(Args args, Role role) {
#pragma unroll 1
    for (index_t turn = blockIdx.x / cluster; turn < turns(args); turn += gridDim.x / cluster) {
      const Work work = work_of(args, turn);
      role(work, share_of(Producer::steps(args, work), 1, work.split, Config::splits(args)));
    }
  }

  static INLINE void consume(Args args, const Work& work, Span steps, Pipeline& pipeline, int warp) {
    // Most groups end inside a tile. A warpgroup that has no rows leaves the tensor cores to the other.
    if (Config::grouped && !Config::swapped && first_row<Config>(work) + warp / 4 * 64 >= work.end_row) {
      Consumer::pass_over(pipeline, steps.end - steps.begin);
      return;
    }
    typename Consumer::Totals totals = {};
    Consumer::multiply(totals, pipeline, steps.end - steps.begin, warp);
    WarpEpilogue<Config>::await_copied_rows();
    FOR(part, Consumer::parts) {
      WarpEpilogue<Config>::store(args, work, totals[part][0], Consumer::first_m(warp, part), warp);
    }
  }
};
