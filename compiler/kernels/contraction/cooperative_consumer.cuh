// The main loop of the warpgroups of cooperative_gemm.cu.
//
// Hopper sums products of 8-bit floats with only about 14 bits. So if Config::promotes, each step starts from
// zero and is added to totals in ordinary registers, with its scales if it has any. While one warpgroup adds,
// the tensor cores serve the other.

#include "contraction/block_scales.cuh"
#include "contraction/cooperative_layout.cuh"
#include "cuda/wgmma.cuh"

template <class Config>
class CooperativeConsumer {
  using Stage = ::Stage<Config>;
  using Shared = CooperativeLayout<Config>;
  using Pipeline = typename Shared::Pipeline;
  using Scales = BlockScales<Config>;

 public:
  // One lane of each releases a stage, in each block of the cluster.
  static constexpr int warps = Config::consumers / 32;
  // The tile is cut along M into parts, in which each warp has one fragment. They are multiplied in turn, so
  // that a step's accumulators are only those of one.
  static constexpr int part_m = 16 * warps;
  static constexpr int parts = Stage::M::tile / part_m;
  using Mma = Wgmma<part_m, Stage::N::tile, typename Stage::M::Layout, typename Stage::N::Layout, warps>;
  using Totals = typename Mma::Accumulators[parts];

  static_assert(Config::promotes || !Config::scaled, "scales are applied as sums are promoted");

  static INLINE int first_m(int warp, int part) { return part * part_m + Mma::first_m(warp, 0); }

  // Adds the products of the pipeline's next stages to the totals.
  static INLINE void multiply(Totals& totals, Pipeline& pipeline, index_t steps, int warp) {
    if constexpr (Config::promotes) {
      multiply_and_promote(totals, pipeline, steps, warp);
    } else {
      multiply_in_place(totals, pipeline, steps, warp);
    }
  }

  static INLINE void pass_over(Pipeline& pipeline, index_t steps) {
#pragma unroll 1
    for (index_t step = 0; step < steps; ++step, pipeline.advance()) {
      pipeline.consumer_wait();
      __syncwarp();
      release(pipeline.empty_barrier());
    }
  }

 private:
  static constexpr int accumulators = Stage::N::tile / 2;

  // Whether a stage is done with once its products are.
  static constexpr bool releases_early = !Config::scaled || (Config::scales_along_k && Scales::are_held);

  static INLINE void release(unsigned barrier) {
    if (THREAD % 32 >= Config::cluster) return;
    if constexpr (Config::cluster > 1) {
      Pipeline::consumer_release_in(THREAD % 32, barrier);
    } else {
      Pipeline::consumer_release(barrier);
    }
  }

  static INLINE void start(typename Mma::Accumulators& sums, const Pipeline& pipeline, int warp, int part) {
    Mma::multiply(sums, Shared::stage_address(pipeline.stage), warp,
                  part * part_m * Stage::M::Layout::row_bytes, 0,
                  /*replaces=*/Config::promotes);
  }

  static INLINE void multiply_in_place(Totals& totals, Pipeline& pipeline, index_t steps, int warp) {
    FOR(part, parts) Mma::fence_operands(totals[part]);
    unsigned previous = 0;
#pragma unroll 1
    for (index_t step = 0; step < steps; ++step, pipeline.advance()) {
      pipeline.consumer_wait();
      Mma::begin_group();
      FOR(part, parts) start(totals[part], pipeline, warp, part);
      Mma::commit_group();
      // One stage stays in flight, so that the tensor cores never drain; the one before it is free.
      FOR(part, parts) Mma::template await_groups<1>(totals[part]);
      if (step > 0) release(previous);
      previous = pipeline.empty_barrier();
    }
    FOR(part, parts) Mma::template await_groups<0>(totals[part]);
    if (steps > 0) release(previous);
  }

  static INLINE void multiply_and_promote(Totals& totals, Pipeline& pipeline, index_t steps, int warp) {
    typename Mma::Accumulators sums = {};
    Mma::fence_operands(sums);
#pragma unroll 1
    for (index_t step = 0; step < steps; ++step, pipeline.advance()) {
      pipeline.consumer_wait();
      FOR(part, parts) {
        Mma::begin_group();
        start(sums, pipeline, warp, part);
        Mma::commit_group();
        float* total = totals[part][0];
        if constexpr (Config::scales_along_k) {
          const typename Scales::Fragment scales(pipeline.stage, first_m(warp, part));
          Mma::template await_groups<0>(sums);
          if (releases_early && part + 1 == parts) __syncwarp(), release(pipeline.empty_barrier());
          scales.for_each([&](int i, float scale) { total[i] += sums[0][i] * scale; });
        } else {
          Mma::template await_groups<0>(sums);
          if (releases_early && part + 1 == parts) release(pipeline.empty_barrier());
          FOR(i, accumulators) total[i] += sums[0][i];
        }
        // The additions must not sink below the next wgmma, which would need other registers for its sums.
        Mma::fence_operands(totals[part]);
      }
      if constexpr (!releases_early) {
        if (!Config::scales_along_k && step + 1 == steps) scale_totals(totals, pipeline.stage, warp);
        __syncwarp();
        release(pipeline.empty_barrier());
      }
    }
  }

  static INLINE void scale_totals(Totals& totals, int stage, int warp) {
    FOR(part, parts) {
      typename Scales::Fragment(stage, first_m(warp, part)).for_each([&](int i, float scale) {
        totals[part][0][i] *= scale;
      });
    }
  }
};
