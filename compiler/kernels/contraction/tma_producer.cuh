// The main loop of the thread that fills a pipeline's stages by TMA. They lie at the start of shared memory.
//
// Config: k_run(), the length of K's fastest axis; and what each part names.

#include "contraction/stage.cuh"
#include "contraction/tile_scheduler.cuh"
#include "contraction/tma_loader.cuh"
#include "cuda/memory.cuh"

// So many blocks of the cluster share the tile of A, and so many that of B.
template <class Config, int ABlocks = 1, int BBlocks = 1>
class TmaProducer {
  using Stage = ::Stage<Config>;

  static constexpr int step = Stage::k_extent;

 public:
  // Of the whole of a tile's K.
  static INLINE index_t steps(Args args, const Work& work) {
    return (uindex_t)work.k_extent / (uindex_t)Config::k_run(args) * steps_in_run(args);
  }

  template <class Pipeline>
  static INLINE void produce(Args args, const Work& work, Span steps, Pipeline& pipeline,
                             const TensorMap* a_map, const TensorMap* b_map) {
    const TmaLoader<typename Stage::A, ABlocks> a(args, a_map, work.a, first_row<Config>(work));
    const TmaLoader<typename Stage::B, BBlocks> b(args, b_map, work.b, work.column_tile * Config::B::tile);
    const index_t run_length = Config::k_run(args);
    index_t run = steps.begin;
    index_t in_run = take_digit(&run, steps_in_run(args)) * step;
#pragma unroll 1
    for (index_t i = steps.begin; i < steps.end; ++i, pipeline.advance()) {
      pipeline.producer_acquire();
      pipeline.template producer_expect<Stage::bytes>();
      const index_t k = run * run_length + in_run;
      const unsigned stage = shared_address(shared) + pipeline.stage * Stage::bytes;
      a.load(args, work.phase, k, stage, pipeline.full_barrier());
      b.load(args, work.phase, k, stage, pipeline.full_barrier());
      in_run += step;
      if (in_run >= run_length) in_run = 0, ++run;
    }
  }

 private:
  // A step never crosses from one run of K into the next: TMA fills the end of each with zeros.
  static INLINE index_t steps_in_run(Args args) { return CEIL_DIV(Config::k_run(args), step); }
};
