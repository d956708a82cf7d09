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

  static constexpr int warps = Config::consumers / 32;
  // Of the arrivals that empty a stage.
  static constexpr int releases = Config::split_floats ? Config::consumers : warps;

  // Adds the products of the pipeline's next stages to the accumulators.
  static INLINE void multiply(Accumulators& accumulators, Pipeline& pipeline, index_t steps, int warp) {
    if constexpr (Config::split_floats) {
      multiply_split(accumulators, pipeline, steps, warp);
    } else if constexpr (Mma::needs_a_in_registers) {
      multiply_in_halves(accumulators, pipeline, steps, warp);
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

  // One half of a step is in flight while the other's fragments are loaded.
  static INLINE void multiply_in_halves(Accumulators& accumulators, Pipeline& pipeline, index_t steps,
                                        int warp) {
    Mma::fence_operands(accumulators);
    unsigned previous = 0;
#pragma unroll 1
    for (index_t step = 0; step < steps; ++step, pipeline.advance()) {
      pipeline.consumer_wait();
      FOR(half, 2) {
        Mma::multiply_through_registers(accumulators, Shared::stage(pipeline.stage), warp, half);
        Mma::template await_groups<1>(accumulators);
        if (half == 0 && step > 0 && THREAD % 32 == 0) Pipeline::consumer_release(previous);
      }
      __syncwarp();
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
      const bool is_first = THREAD % 32 == 0;
      const bool has_outlier =
          __any_sync(~0u, is_first && *(const unsigned*)Shared::outlier_flags(pipeline.stage) != 0);
      Mma::template await_groups<0>(products);
      accumulate_step<Stage, Mma>(totals, products, Shared::stage(pipeline.stage), has_outlier, warp);
      // A lane that has read the stage arrives for itself, since racecheck sees no order through another.
      __syncwarp();
      if (is_first || has_outlier) Pipeline::consumer_release(pipeline.empty_barrier(), has_outlier ? 1 : 32);
    }
  }
};
