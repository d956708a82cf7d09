// The scales of cooperative_gemm.cu. Warps of their own copy each step's into its stage, from any strides, so
// that the consumers find them in shared memory.
//
// Config: scales_along_k; in A and B, one_scale, if a whole tile shares it, and scale().

#include "contraction/cooperative_layout.cuh"
#include "contraction/tile_scheduler.cuh"

template <class Config>
class BlockScales {
  using Shared = CooperativeLayout<Config>;
  using Stage = ::Stage<Config>;
  using M = typename Stage::M;
  using N = typename Stage::N;

 public:
  static constexpr int threads = 96;

  // Scales that are the same along K come only with the last step, and apply to the totals.
  static INLINE void load(Args args, const Work& work, Span steps, typename Shared::Pipeline& pipeline,
                          int thread) {
    const index_t row = first_row<Config>(work), column = work.column_tile * Config::B::tile;
#pragma unroll 1
    for (index_t step = steps.begin; step < steps.end; ++step, pipeline.advance()) {
      pipeline.producer_acquire();
      if (Config::scales_along_k || step + 1 == steps.end) {
        const unsigned to = shared_address(Shared::scales(pipeline.stage));
        copy<M>(args, work, Config::swapped ? column : row, step, to, thread);
        copy<N>(args, work, Config::swapped ? row : column, step, to + 4 * M::tile, thread);
      }
      // It arrives when this thread's copies have landed.
      asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(pipeline.full_barrier())
                   : "memory");
    }
  }

  // Whether a Fragment holds all of its scales, and so no longer needs its stage.
  static constexpr bool are_held = N::one_scale;

  // A thread's scales in one stage, for its accumulators in a fragment that begins at `first_m`.
  class Fragment {
   public:
    INLINE Fragment(int stage, int first_m) : along_n_(Shared::scales(stage) + M::tile) {
      FOR(half, 2) {
        m_[half] = Shared::scales(stage)[M::one_scale ? 0 : first_m + THREAD % 32 / 4 + 8 * half];
        if constexpr (are_held) m_[half] *= along_n_[0];
      }
    }

    // Calls `use(i, scale)` for each accumulator.
    template <class Use>
    INLINE void for_each(Use use) const {
      FOR(j, N::tile / 8) {
        const float2 n =
            are_held ? make_float2(1.0f, 1.0f) : *(const float2*)&along_n_[8 * j + THREAD % 4 * 2];
        FOR(half, 2) {
          use(4 * j + 2 * half, are_held ? m_[half] : m_[half] * n.x);
          use(4 * j + 2 * half + 1, are_held ? m_[half] : m_[half] * n.y);
        }
      }
    }

   private:
    const float* along_n_;
    float m_[2];
  };

 private:
  // Past the operand's edge the last scale is read again. What comes of it is never stored.
  template <class Operand>
  static INLINE void copy(Args args, const Work& work, index_t first, index_t step, unsigned to, int thread) {
    constexpr int COUNT = Operand::one_scale ? 1 : Operand::tile;
    FOR(i, CEIL_DIV(COUNT, threads)) {
      const int slot = i * threads + thread;
      if (slot >= COUNT) break;
      const float* from =
          Operand::scale(args, work.batch, index_min(first + slot, Operand::extent(args) - 1), step);
      asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to + 4 * slot), "l"(from) : "memory");
    }
  }
};
