// The GEMM on tensor cores for any layout and alignment, on sm_80 and later. Every thread both loads and
// multiplies, with cp.async several stages ahead.
//
// Config: wgmma, which chooses the instructions, and what each part names.

#include "contraction/epilogue.cuh"
#include "contraction/gather_loader.cuh"
#include "contraction/shared_layout.cuh"
#include "contraction/split_floats.cuh"
#include "contraction/stage.cuh"
#include "contraction/tile_scheduler.cuh"
#include "cuda/memory.cuh"
#include "cuda/mma.cuh"
#include "cuda/traits.cuh"
#include "cuda/warps.cuh"
#include "cuda/wgmma.cuh"

template <class Config>
struct MultistageGemm {
  using Scheduler = TileScheduler<Config>;
  using Stage = ::Stage<Config>;
  using Shared = SharedLayout<Config>;
  using Loader = GatherLoader<Config, Config::threads>;
  using Mma = Conditional<Config::wgmma, typename Stage::template MmaOf<Wgmma>,
                          typename Stage::template MmaOf<::Mma>>;
  using Epilogue = ::Epilogue<Config>;

  static constexpr int stages = Config::stages;
  static constexpr int step = Stage::k_extent;
  static constexpr bool split_floats = Config::split_floats;

  static_assert(Config::threads == Config::consumers, "every thread holds accumulators");
  static_assert(stages >= 2, "one stage is filled while another is multiplied");

  static INLINE void run(Args args) {
    const int warp = warp_index();
    const Work work = Scheduler::work(args);
    const Span span = Scheduler::k_share(args, work, work.k_extent, step);

    Loader loader(args, work);
    const auto copy = [&](index_t k, int stage) {
      loader.copy(args, k, span.end, Shared::stage_address(stage));
      commit_copies();
    };
#pragma unroll 1
    for (int stage = 0; stage < stages - 1; ++stage) copy(span.begin + stage * step, stage);
    loader.fetch(args, span.begin, span.end);

    typename Mma::Accumulators accumulators = {};
    typename Mma::Accumulators totals = {};
    Mma::fence_operands(accumulators);
    int stage = 0;
    bool has_outlier = false;
    const auto previous = [&] { return stage == 0 ? stages - 1 : stage - 1; };
    // With split floats, a last turn ends the last step, so that its code appears once.
#pragma unroll 1
    for (index_t k = span.begin; split_floats || k < span.end; k += step) {
      // All this overlaps the multiplying of the step before, which reads another stage.
      bool met_outlier = false;
      if (k < span.end) {
        met_outlier = loader.deposit(Shared::stage(stage));
        await_copy_groups<stages - 2>();
        if constexpr (Mma::is_async) fence_async_proxy();
        loader.fetch(args, k + step, span.end);
      }
      Mma::template await_groups<0>(accumulators);
      if constexpr (split_floats) {
        accumulate_step<Stage, Mma>(totals, accumulators, Shared::stage(previous()), has_outlier, warp);
      }
      if (k >= span.end) break;

      if constexpr (split_floats) {
        has_outlier = __syncthreads_or(met_outlier);
      } else {
        BARRIER();
      }
      // Whichever runs by itself is started first.
      if constexpr (!Mma::is_async) copy(k + (stages - 1) * step, previous());
      Stage::template multiply<Mma>(accumulators, Shared::stage_address(stage), warp);
      if constexpr (Mma::is_async) copy(k + (stages - 1) * step, previous());
      stage = stage + 1 == stages ? 0 : stage + 1;
    }
    Mma::template await_groups<0>(accumulators);
    await_copies();

    BARRIER();
    Epilogue::template stage<Mma>(split_floats ? totals : accumulators, warp);
    Epilogue::template sync_and_store<Config::threads>(args, work);
  }
};
