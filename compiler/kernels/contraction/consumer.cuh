// The main loop of the warpgroups that only multiply, on Hopper.

#include "contraction/shared_layout.cuh"
#include "contraction/split_floats.cuh"
#include "contraction/stage.cuh"
#include "cuda/wgmma.cuh"

template <class Config>
struct Consumer {
  using Stage = ::Stage<Config>;
  using Shared = SharedLayout<Config>;
  using Pipeline = typename Shared::Pipeline;
  using Mma = typename Stage::template MmaOf<Wgmma>;
  using Accumulators = typename Mma::Accumulators;

  // One lane of each releases a stage.
  static constexpr int warps = Config::consumers / 32;

  // Adds the products of the pipeline's next stages to the accumulators.
  static INLINE void multiply(Accumulators& accumulators, Pipeline& pipeline, index_t steps, int warp) {
    if constexpr (Config::split_floats) {
      multiply_split(accumulators, pipeline, steps, warp);
    } else {
      multiply_whole(accumulators, pipeline, steps, warp);
    }
  }

 private:
  static INLINE void multiply_whole(Accumulators& accumulators, Pipeline& pipeline, index_t steps, int warp) {
    Mma::fence_operands(accumulators);
    unsigned previous = 0;
#pragma unroll 1
    for (index_t step = 0; step < steps; ++step, pipeline.advance()) {
      pipeline.consumer_wait();
      Stage::template multiply<Mma>(accumulators, Shared::stage_address(pipeline.stage), warp);
      // One stage stays in flight, so that the tensor cores never drain; the one before it is free.
      Mma::template await_groups<1>(accumulators);
      if (step > 0 && THREAD % 32 == 0) Pipeline::consumer_release(previous);
      previous = pipeline.empty_barrier();
    }
    Mma::template await_groups<0>(accumulators);
    if (steps > 0 && THREAD % 32 == 0) Pipeline::consumer_release(previous);
  }

  // While one warpgroup adds a step to its totals, the tensor cores serve another.
  static INLINE void multiply_split(Accumulators& totals, Pipeline& pipeline, index_t steps, int warp) {
    Accumulators products = {};
    Mma::fence_operands(products);
#pragma unroll 1
    for (index_t step = 0; step < steps; ++step, pipeline.advance()) {
      pipeline.consumer_wait();
      Stage::template multiply<Mma>(products, Shared::stage_address(pipeline.stage), warp);
      const bool has_outlier = __any_sync(~0u, *(const unsigned*)Shared::outlier_flags(pipeline.stage) != 0);
      Mma::template await_groups<0>(products);
      accumulate_step<Stage, Mma>(totals, products, Shared::stage(pipeline.stage), has_outlier, warp);
      __syncwarp();
      if (THREAD % 32 == 0) Pipeline::consumer_release(pipeline.empty_barrier());
    }
  }
};
