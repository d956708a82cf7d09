// The GEMM for Hopper that takes 8-bit operands, scales for blocks of K, and groups of rows. It is
// persistent: a block takes tile after tile. One producer thread keeps the pipeline full by TMA, and runs
// ahead into the next tile while the consumer warpgroups store their results.
//
// Config: grouped; consumer_registers, or 0 to leave the registers as they are; and what each part names.

#include "contraction/block_scales.cuh"
#include "contraction/cooperative_consumer.cuh"
#include "contraction/cooperative_layout.cuh"
#include "contraction/group_scheduler.cuh"
#include "contraction/tma_loader.cuh"
#include "contraction/warp_epilogue.cuh"
#include "cuda/warps.cuh"

template <class Config>
struct CooperativeGemm {
  using Stage = ::Stage<Config>;
  using Shared = CooperativeLayout<Config>;
  using Pipeline = typename Shared::Pipeline;
  using Scheduler = Conditional<Config::grouped, GroupScheduler<Config>, PlainScheduler<Config>>;
  using Scales = BlockScales<Config>;
  using Consumer = CooperativeConsumer<Config>;

  // The consumer warps come first, then this thread's, and then those that load scales.
  static constexpr int producer = Config::consumers;

  static_assert(Config::threads == Config::consumers + 32 + Scales::threads, "each warp has one role");

  static INLINE void run(Args args, const TensorMap* a_map, const TensorMap* b_map) {
    const int warp = warp_index();
    if (THREAD == producer) prefetch_map(a_map), prefetch_map(b_map);
    Pipeline::template init<1 + (Config::scaled ? Scales::threads : 0), Consumer::warps>();
    if (warp == 1) Scheduler::prepare(args);
    BARRIER();

    Pipeline pipeline;
    if (warp < Consumer::warps) {
      share_registers<Config::consumer_registers>();
      for_each_tile(args, [&](const Work& work, Span steps) { consume(args, work, steps, pipeline, warp); });
    } else {
      share_registers<40>();
      if (THREAD == producer) {
        for_each_tile(
            args, [&](const Work& work, Span steps) { produce(args, work, steps, pipeline, a_map, b_map); });
      } else if constexpr (Config::scaled) {
        if (warp == Consumer::warps) return;
        for_each_tile(args, [&](const Work& work, Span steps) {
          Scales::load(args, work, steps, pipeline, THREAD - producer - 32);
        });
        await_copies();
      }
    }
  }

 private:
  template <int Registers>
  static INLINE void share_registers() {
    if constexpr (Config::consumer_registers > 0)
      change_registers<65536 / Config::threads / 8 * 8, Registers>();
  }

  template <class Role>
  static INLINE void for_each_tile(Args args, Role role) {
    const index_t tiles = Scheduler::tiles(args);
#pragma unroll 1
    for (index_t tile = BLOCK; tile < tiles; tile += gridDim.x) {
      const Work work = Scheduler::work(args, tile);
      role(work, share_of(CEIL_DIV(work.k_extent, Stage::k_extent), 1, work.split, Config::splits(args)));
    }
  }

  static INLINE void produce(Args args, const Work& work, Span steps, Pipeline& pipeline,
                             const TensorMap* a_map, const TensorMap* b_map) {
    const TmaLoader<typename Stage::A> a(args, a_map, work.a, first_row<Config>(work));
    const TmaLoader<typename Stage::B> b(args, b_map, work.b, first_column<Config>(work));
#pragma unroll 1
    for (index_t step = steps.begin; step < steps.end; ++step, pipeline.advance()) {
      pipeline.producer_acquire();
      pipeline.template producer_expect<Stage::bytes>();
      const unsigned stage = Shared::stage_address(pipeline.stage);
      a.load(args, 0, step * Stage::k_extent, stage, pipeline.full_barrier());
      b.load(args, 0, step * Stage::k_extent, stage, pipeline.full_barrier());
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
    FOR(part, Consumer::parts) {
      WarpEpilogue<Config>::store(args, work, totals[part][0], Consumer::first_m(warp, part), warp);
    }
  }
};
