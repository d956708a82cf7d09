// The contraction for Hopper where TMA can reach both operands. One thread keeps the pipeline full.
//
// With EPILOGUE_THREADS, a block stays for many tiles, and that many further threads store one tile while the
// next is multiplied. It pays where K is short, so that starting and ending a tile is much of its time.
//
// Given: EPILOGUE_THREADS and TILES; K_RUN, the length of K's fastest axis; and for each operand a tensor
// map and its VIEW.

#include "contraction/stage.cuh"
#include "contraction/wgmma.cuh"
#include "contraction/results.cuh"
#include "contraction/pipeline.cuh"
#include "contraction/tma_loader.cuh"

constexpr int PRODUCER = CONSUMERS + EPILOGUE_THREADS;

// A step never crosses from one run of K into the next: TMA fills the end of each with zeros.
INLINE index_t steps_in_run(Args args) { return CEIL_DIV(K_RUN, STEP); }

INLINE Span steps_of(Args args, const Work& work) {
  return tile_share(args, work, (uindex_t)work.k_extent / (uindex_t)K_RUN * steps_in_run(args), 1);
}

INLINE void load_tile(Args args, const Work& work, Pipeline& pipeline, const TensorMap* a_map,
                      const TensorMap* b_map) {
  const auto a_view = A_VIEW;
  const auto b_view = B_VIEW;
  const TmaLoader<OperandA, decltype(a_view)> a(args, a_map, a_view, work.a, work.row_tile * A_TILE);
  const TmaLoader<OperandB, decltype(b_view)> b(args, b_map, b_view, work.b, work.column_tile * B_TILE);
  const Span steps = steps_of(args, work);
  index_t run = steps.begin;
  index_t within = take_digit(&run, steps_in_run(args)) * STEP;
#pragma unroll 1
  for (index_t step = steps.begin; step < steps.end; ++step, pipeline.advance()) {
    await_barrier(pipeline.empty(), pipeline.phase ^ 1);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(pipeline.full()),
                 "n"(STAGE_BYTES)
                 : "memory");
    a.load(args, work.phase, run * K_RUN + within, pipeline.data(), pipeline.full());
    b.load(args, work.phase, run * K_RUN + within, pipeline.data(), pipeline.full());
    within += STEP;
    if (within >= K_RUN) within = 0, ++run;
  }
}

#if EPILOGUE_THREADS

// Consumer and epilogue warps meet twice a tile: when the room for the results is vacant, and when it is
// full.
INLINE void named_barrier() { asm volatile("bar.sync 1, %0;" ::"n"(PRODUCER) : "memory"); }

#define FOR_EACH_TILE(tile) _Pragma("unroll 1") for (index_t tile = BLOCK; tile < TILES; tile += gridDim.x)

INLINE void run_role(Args args, int warp, const TensorMap* a_map, const TensorMap* b_map) {
  Pipeline pipeline;
  if (warp < CONSUMERS / 32) {
    FOR_EACH_TILE(tile) {
      const Span steps = steps_of(args, tile_work(args, tile));
      Accumulators accumulators = {};
      multiply_steps(accumulators, pipeline, steps.end - steps.begin, warp);
      named_barrier();
      stage_accumulators(accumulators, warp);
      named_barrier();
    }
  } else if (warp < PRODUCER / 32) {
    FOR_EACH_TILE(tile) {
      const Work work = tile_work(args, tile);
      named_barrier();
      named_barrier();
      store_staged<EPILOGUE_THREADS>(args, work, THREAD - CONSUMERS);
      __syncwarp();
    }
  } else if (THREAD == PRODUCER) {
    FOR_EACH_TILE(tile) load_tile(args, tile_work(args, tile), pipeline, a_map, b_map);
  }
}

#else

INLINE void run_role(Args args, int warp, const TensorMap* a_map, const TensorMap* b_map) {
  const Work work = tile_work(args);
  if (warp < CONSUMERS / 32) {
    const Span steps = steps_of(args, work);
    multiply_and_stage(steps.end - steps.begin, warp);
  } else {
    Pipeline pipeline;
    if (THREAD == PRODUCER) load_tile(args, work, pipeline, a_map, b_map);
    __syncwarp();
    vacate_stages();
  }
  finish_tile<CONSUMERS>(args, work);
}

#endif

KERNEL CLUSTERED void tma_gemm_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  if (THREAD == PRODUCER) prefetch_map(&a_map), prefetch_map(&b_map);
  init_pipeline<1>();
  BARRIER();
  run_role(args, warp_index(), &a_map, &b_map);
}
