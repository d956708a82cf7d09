// The GEMM for Hopper where TMA can reach both operands. One producer thread keeps the pipeline full.
//
// With epilogue warps the kernel is persistent: a block takes many tiles, and they store one while the next
// is multiplied. It pays where K is short, so that starting and ending a tile is much of its time.
//
// Config: epilogue_threads, and tiles() if there are any; k_run(), the length of K's fastest axis; and what
// each part names.

#include "contraction/consumer.cuh"
#include "contraction/epilogue.cuh"
#include "contraction/shared_layout.cuh"
#include "contraction/stage.cuh"
#include "contraction/tile_scheduler.cuh"
#include "contraction/tma_loader.cuh"
#include "cuda/warps.cuh"

template <class Config>
struct TmaGemm {
  using Scheduler = TileScheduler<Config>;
  using Stage = ::Stage<Config>;
  using Shared = SharedLayout<Config>;
  using Pipeline = typename Shared::Pipeline;
  using Consumer = ::Consumer<Config>;
  using Epilogue = ::Epilogue<Config>;

  static constexpr bool persistent = Config::epilogue_threads > 0;
  // The consumer warps come first, then the epilogue warps, and then this thread's.
  static constexpr int producer = Config::consumers + Config::epilogue_threads;
  static constexpr int step = Stage::k_extent;

  static_assert(producer % 32 == 0 && Config::threads == producer + 32, "each warp has one role");
  static_assert(!persistent || Config::results_apart, "the next tile's stages would overwrite the results");
  static_assert(!persistent || Config::cluster == 1, "epilogue warps do not work across a cluster");

  static INLINE void run(Args args, const TensorMap* a_map, const TensorMap* b_map) {
    if (THREAD == producer) prefetch_map(a_map), prefetch_map(b_map);
    Pipeline::template init<1, Consumer::warps>();
    BARRIER();
    if constexpr (persistent) {
      run_many_tiles(args, warp_index(), a_map, b_map);
    } else {
      run_one_tile(args, warp_index(), a_map, b_map);
    }
  }

 private:
  static INLINE void run_one_tile(Args args, int warp, const TensorMap* a_map, const TensorMap* b_map) {
    // The results take the place of the stages once all warps are here. The producer need not come, but
    // racecheck loses track of warps that wait at one barrier while another opens.
    using StagesDone = NamedBarrier<1, Config::threads>;
    const Work work = Scheduler::work(args);
    Pipeline pipeline;
    if (warp < Consumer::warps) {
      consume<StagesDone>(args, work, pipeline, warp);
    } else {
      if (THREAD == producer) produce(args, work, pipeline, a_map, b_map);
      __syncwarp();
      StagesDone::sync();
    }
    Epilogue::template sync_and_store<Config::consumers>(args, work);
  }

  static INLINE void run_many_tiles(Args args, int warp, const TensorMap* a_map, const TensorMap* b_map) {
    // Consumer and epilogue warps come here twice a tile: when the room for the results is free, and when it
    // is full.
    using Handover = NamedBarrier<1, producer>;
    Pipeline pipeline;
    if (warp < Consumer::warps) {
      for_each_tile(args, [&](const Work& work) {
        consume<Handover>(args, work, pipeline, warp);
        Handover::sync();
      });
    } else if (warp < producer / 32) {
      for_each_tile(args, [&](const Work& work) {
        Handover::sync();
        Handover::sync();
        Epilogue::template store<Config::epilogue_threads>(args, work, THREAD - Config::consumers);
        __syncwarp();
      });
    } else if (THREAD == producer) {
      for_each_tile(args, [&](const Work& work) { produce(args, work, pipeline, a_map, b_map); });
    }
  }

  template <class Role>
  static INLINE void for_each_tile(Args args, Role role) {
#pragma unroll 1
    for (index_t tile = BLOCK; tile < Config::tiles(args); tile += gridDim.x)
      role(Scheduler::work(args, tile));
  }

  // A step never crosses from one run of K into the next: TMA fills the end of each with zeros.
  static INLINE index_t steps_in_run(Args args) { return CEIL_DIV(Config::k_run(args), step); }

  static INLINE Span steps_of(Args args, const Work& work) {
    const uindex_t runs = (uindex_t)work.k_extent / (uindex_t)Config::k_run(args);
    return Scheduler::k_share(args, work, runs * steps_in_run(args), 1);
  }

  static INLINE void produce(Args args, const Work& work, Pipeline& pipeline, const TensorMap* a_map,
                             const TensorMap* b_map) {
    const TmaLoader<typename Stage::A> a(args, a_map, work.a, work.row_tile * Config::A::tile);
    const TmaLoader<typename Stage::B> b(args, b_map, work.b, work.column_tile * Config::B::tile);
    const Span steps = steps_of(args, work);
    const index_t run_length = Config::k_run(args);
    index_t run = steps.begin;
    index_t in_run = take_digit(&run, steps_in_run(args)) * step;
#pragma unroll 1
    for (index_t i = steps.begin; i < steps.end; ++i, pipeline.advance()) {
      pipeline.producer_acquire();
      pipeline.template producer_expect<Stage::bytes>();
      const index_t k = run * run_length + in_run;
      a.load(args, work.phase, k, Shared::stage_address(pipeline.stage), pipeline.full_barrier());
      b.load(args, work.phase, k, Shared::stage_address(pipeline.stage), pipeline.full_barrier());
      in_run += step;
      if (in_run >= run_length) in_run = 0, ++run;
    }
  }

  // Multiplies a tile, and stages its results once the barrier `RoomIsFree` opens.
  template <class RoomIsFree>
  static INLINE void consume(Args args, const Work& work, Pipeline& pipeline, int warp) {
    const Span steps = steps_of(args, work);
    typename Consumer::Accumulators accumulators = {};
    Consumer::multiply(accumulators, pipeline, steps.end - steps.begin, warp);
    RoomIsFree::sync();
    Epilogue::template stage<typename Consumer::Mma>(accumulators, warp);
  }
};
