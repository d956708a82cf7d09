// The contraction for Hopper where TMA cannot reach an operand, or floats must be split. Warpgroups
// of producers take the steps in turn, so that one waits for memory while another fills a stage.
//
// Given: PRODUCER_GROUPS, at most STAGES; LAUNCH_REGISTERS, and how CONSUMER_REGISTERS and PRODUCER_REGISTERS
// share them; and what gather_loader.cuh needs.

#include "contraction/stage.cuh"
#include "contraction/wgmma.cuh"
#include "contraction/results.cuh"
#include "contraction/split_floats.cuh"
#include "contraction/pipeline.cuh"

constexpr int GATHERERS = 128;
#include "contraction/gather_loader.cuh"

template <int From, int To>
INLINE void change_registers() {
  if constexpr (To > From) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(To));
  if constexpr (To < From) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(To));
}

INLINE void produce(Args args, const Work& work, Span span, int group) {
  GatherA a(args, work.a, work.row_tile * A_TILE, A_OUTER_STRIDE, A_K_STRIDE);
  GatherB b(args, work.b, work.column_tile * B_TILE, B_OUTER_STRIDE, B_K_STRIDE);
  Pipeline pipeline{group};
#pragma unroll 1
  for (index_t k = span.begin + group * STEP; k < span.end; k += PRODUCER_GROUPS * STEP) {
    a.fetch(args, work.phase, k, span.end);
    b.fetch(args, work.phase, k, span.end);
    await_barrier(pipeline.empty(), pipeline.phase ^ 1);
    a.copy(args, work.phase, k, span.end, pipeline.data());
    b.copy(args, work.phase, k, span.end, pipeline.data());
    [[maybe_unused]] const bool met_outlier = deposit(a, b, shared + pipeline.stage * STAGE_BYTES);
#if SPLIT_FLOATS
    const bool warp_met_outlier = __any_sync(~0u, met_outlier);
    if (THREAD % 32 == 0) pipeline.outliers()[THREAD / 32 % 4] = warp_met_outlier;
#endif
    if (GatherA::copied || GatherB::copied) await_copies();
    publish_stage();
    arrive(pipeline.full());
    pipeline.advance(PRODUCER_GROUPS);
  }
}

KERNEL CLUSTERED void warp_specialized_gemm_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  const int warp = warp_index();
  init_pipeline<GATHERERS>();
  const Work work = tile_work(args);
  const Span span = tile_share(args, work, work.k_extent, STEP);
  BARRIER();

  // The registers are evened out again at the end: a function that the epilogue calls may use the launch's
  // share.
  if (warp < CONSUMERS / 32) {
    change_registers<LAUNCH_REGISTERS, CONSUMER_REGISTERS>();
    multiply_and_stage(CEIL_DIV(span.end - span.begin, STEP), warp);
    change_registers<CONSUMER_REGISTERS, LAUNCH_REGISTERS>();
  } else {
    change_registers<LAUNCH_REGISTERS, PRODUCER_REGISTERS>();
    produce(args, work, span, (warp - CONSUMERS / 32) / 4);
    vacate_stages();
    change_registers<PRODUCER_REGISTERS, LAUNCH_REGISTERS>();
  }
  finish_tile<THREADS>(args, work);
}
