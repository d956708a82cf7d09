// The GEMM for Hopper where TMA cannot reach an operand, or floats must be split. Producer warpgroups take
// the steps in turn, so that one waits for memory while another fills a stage.
//
// Config: producers, in warpgroups; launch_registers, and how consumer_registers and producer_registers
// share them; and what each part names.

#include "contraction/consumer.cuh"
#include "contraction/epilogue.cuh"
#include "contraction/gather_loader.cuh"
#include "contraction/shared_layout.cuh"
#include "contraction/stage.cuh"
#include "contraction/tile_scheduler.cuh"
#include "cuda/memory.cuh"
#include "cuda/warps.cuh"

template <class Config>
struct WarpSpecializedGemm {
  static constexpr int group_threads = 128;
  static constexpr int producer_threads = Config::producers * group_threads;
  static constexpr int step = Stage<Config>::k_extent;

  using Scheduler = TileScheduler<Config>;
  using Shared = SharedLayout<Config>;
  using Pipeline = typename Shared::Pipeline;
  using Loader = GatherLoader<Config, group_threads>;
  using Consumer = ::Consumer<Config>;
  using Epilogue = ::Epilogue<Config>;
  // The results take the place of the stages once all warps are here. The producers need not come, but
  // racecheck loses track of warps that wait at one barrier while another opens.
  using StagesDone = NamedBarrier<1, Config::threads>;

  static_assert(Config::threads == Config::consumers + producer_threads, "each thread has one role");
  static_assert(Config::consumers * Config::consumer_registers +
                        producer_threads * Config::producer_registers <=
                    Config::threads * Config::launch_registers,
                "setmaxnreg would wait for ever for registers that the block does not have");

  static INLINE void run(Args args) {
    const int warp = warp_index();
    Pipeline::template init<group_threads, Consumer::releases>();
    const Work work = Scheduler::work(args);
    const Span span = Scheduler::k_share(args, work, work.k_extent, step);
    BARRIER();

    // The registers are evened out again at the end: a function that the epilogue calls may use the launch's
    // share.
    if (warp < Consumer::warps) {
      change_registers<Config::launch_registers, Config::consumer_registers>();
      consume(CEIL_DIV(span.end - span.begin, step), warp);
      change_registers<Config::consumer_registers, Config::launch_registers>();
    } else {
      change_registers<Config::launch_registers, Config::producer_registers>();
      produce(args, work, span, (warp - Consumer::warps) / 4);
      StagesDone::sync();
      change_registers<Config::producer_registers, Config::launch_registers>();
    }
    Epilogue::template sync_and_store<Config::threads>(args, work);
  }

 private:
  static INLINE void produce(Args args, const Work& work, Span span, int group) {
    Loader loader(args, work);
    Pipeline pipeline{group};
#pragma unroll 1
    for (index_t k = span.begin + group * step; k < span.end; k += Config::producers * step) {
      loader.fetch(args, k, span.end);
      pipeline.producer_acquire();
      loader.copy(args, k, span.end, Shared::stage_address(pipeline.stage));
      [[maybe_unused]] const bool met_outlier = loader.deposit(Shared::stage(pipeline.stage));
      if constexpr (Config::split_floats) {
        const bool warp_met_outlier = __any_sync(~0u, met_outlier);
        if (THREAD % 32 == 0) Shared::outlier_flags(pipeline.stage)[THREAD / 32 % 4] = warp_met_outlier;
      }
      if constexpr (Loader::has_copies) await_copies();
      fence_async_proxy();
      pipeline.producer_commit();
      pipeline.template advance<Config::producers>();
    }
  }

  static INLINE void consume(index_t steps, int warp) {
    Pipeline pipeline;
    typename Consumer::Accumulators accumulators = {};
    Consumer::multiply(accumulators, pipeline, steps, warp);
    StagesDone::sync();
    Epilogue::template stage<typename Consumer::Mma>(accumulators, warp);
  }
};
