// The contraction on tensor cores for any layout and alignment, on sm_80 and later. Every thread both loads
// and multiplies. Strict float32 comes here too, with SPLIT_FLOATS.
//
// Given: WGMMA, and for each operand ALONG_K, VECTOR, LINEAR, EVEN, REREAD, OUTER_STRIDE and
// K_STRIDE.

#include "contraction/stage.cuh"
#if WGMMA
#include "contraction/wgmma.cuh"
#else
#include "contraction/mma.cuh"
#endif
#include "contraction/results.cuh"
#include "contraction/split_floats.cuh"

constexpr int GATHERERS = THREADS;
#include "contraction/gather_loader.cuh"

KERNEL CLUSTERED void multistage_gemm_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  const int warp = warp_index();
  const unsigned stages = shared_address(shared);
  const Work work = tile_work(args);
  const Span span = tile_share(args, work, work.k_extent, STEP);

  GatherA a(args, work.a, work.row_tile * A_TILE, A_OUTER_STRIDE, A_K_STRIDE);
  GatherB b(args, work.b, work.column_tile * B_TILE, B_OUTER_STRIDE, B_K_STRIDE);
  const auto copy = [&](index_t k, int stage) {
    a.copy(args, work.phase, k, span.end, stages + stage * STAGE_BYTES);
    b.copy(args, work.phase, k, span.end, stages + stage * STAGE_BYTES);
    asm volatile("cp.async.commit_group;");
  };
  const auto fetch = [&](index_t k) {
    a.fetch(args, work.phase, k, span.end);
    b.fetch(args, work.phase, k, span.end);
  };

#pragma unroll 1
  for (int stage = 0; stage < STAGES - 1; ++stage) copy(span.begin + stage * STEP, stage);
  fetch(span.begin);

  Accumulators accumulators = {};
  Accumulators totals = {};
  fence_operands(accumulators);
  int stage = 0;
  bool has_outlier = false;
  const auto previous = [&] { return stage == 0 ? STAGES - 1 : stage - 1; };
  // With SPLIT_FLOATS, a last turn ends the last step, so that its code appears once.
#pragma unroll 1
  for (index_t k = span.begin; SPLIT_FLOATS || k < span.end; k += STEP) {
    // All this overlaps the multiplying of the step before, which reads another stage.
    bool met_outlier = false;
    if (k < span.end) {
      met_outlier = deposit(a, b, shared + stage * STAGE_BYTES);
      asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
      publish_stage();
      fetch(k + STEP);
    }
    await_multiplying<0>(accumulators);
    if (SPLIT_FLOATS)
      accumulate_step(totals, accumulators, shared + previous() * STAGE_BYTES, has_outlier, warp);
    if (k >= span.end) break;

    if (SPLIT_FLOATS) {
      has_outlier = __syncthreads_or(met_outlier);
    } else {
      BARRIER();
    }
    if (!WGMMA) copy(k + (STAGES - 1) * STEP, previous());
    start_multiplying(accumulators, stages + stage * STAGE_BYTES, warp);
    if (WGMMA) copy(k + (STAGES - 1) * STEP, previous());
    stage = stage + 1 == STAGES ? 0 : stage + 1;
  }
  await_multiplying<0>(accumulators);
  await_copies();

  BARRIER();
  stage_accumulators(SPLIT_FLOATS ? totals : accumulators, warp);
  finish_tile<THREADS>(args, work);
}
