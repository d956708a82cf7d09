// The GEMM for Hopper where TMA can reach both operands. One producer thread keeps the pipeline full.
//
// With epilogue warps the kernel is persistent: a block takes many tiles, and they store one while the next
// is multiplied. It pays where K is short, so that starting and ending a tile is much of its time.
//
// Config: epilogue_threads, and tiles() if there are any; and what each part names.

#include "contraction/consumer.cuh"
#include "contraction/epilogue.cuh"
#include "contraction/shared_layout.cuh"
#include "contraction/tile_scheduler.cuh"
#include "contraction/tma_producer.cuh"
#include "cuda/warps.cuh"

template <class Config>
struct TmaGemm {
  using Scheduler = TileScheduler<Config>;
  using Shared = SharedLayout<Config>;
  using Pipeline = typename Shared::Pipeline;
  using Producer = TmaProducer<Config>;
  using Consumer = ::Consumer<Config>;
  using Epilogue = ::Epilogue<Config>;

  static constexpr bool persistent = Config::epilogue_threads > 0;
  // The consumer warps come first, then the epilogue warps, and then this thread's.
  static constexpr int producer = Config::consumers + Config::epilogue_threads;

  static_assert(producer % 32 == 0 && Config::threads == producer + 32, "each warp has one role");
  static_assert(!persistent || Config::results_apart, "the next tile's stages would overwrite the results");
  static_assert(!persistent || Config::cluster == 1, "epilogue warps do not work across a cluster");

  static INLINE void set_up(Args, const TensorMap* a_map, const TensorMap* b_map) {
    if (THREAD == producer) prefetch_map(a_map), prefetch_map(b_map);
    Pipeline::template init<1, Consumer::releases>();
    BARRIER();
  }

  static INLINE void run(Args args, const TensorMap* a_map, const TensorMap* b_map) {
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
      if (THREAD == producer) Producer::produce(args, work, steps_of(args, work), pipeline, a_map, b_map);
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
      for_each_tile(args, [&](const Work& work) {
        Producer::produce(args, work, steps_of(args, work), pipeline, a_map, b_map);
      });
    }
  }

  template <class Role>
  static INLINE void for_each_tile(Args args, Role role) {
#pragma unroll 1
    for (index_t tile = BLOCK; tile < Config::tiles(args); tile += gridDim.x)
      role(Scheduler::work(args, tile));
  }

  static INLINE Span steps_of(Args args, const Work& work) {
    return Scheduler::k_share(args, work, Producer::steps(args, work), 1);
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
