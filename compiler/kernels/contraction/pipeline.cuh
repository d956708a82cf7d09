// A pipeline of stages between threads that only load and warpgroups that only multiply. They meet at two
// barriers a stage: `full` counts what has landed, and `empty` the warps that are done with it.

// The barriers lie behind both the stages and the results.
constexpr int STAGES_END = STAGES * STAGE_BYTES;
constexpr int BARRIERS_START = STAGES_END > RESULTS_END ? STAGES_END : RESULTS_END;

// Where a producer, or a consumer, stands in the pipeline.
struct Pipeline {
  int stage = 0;
  unsigned phase = 0;

  INLINE unsigned data() const { return shared_address(shared) + stage * STAGE_BYTES; }
  INLINE unsigned full() const { return shared_address(shared) + BARRIERS_START + stage * 16; }
  INLINE unsigned empty() const { return full() + 8; }
#if SPLIT_FLOATS
  // A byte for each of the four warps that filled the stage: whether it met an outlier.
  INLINE char* outliers() const { return shared + BARRIERS_START + STAGES * 16 + stage * 4; }
#endif
  // By at most STAGES.
  INLINE void advance(int stages = 1) {
    stage += stages;
    if (stage >= STAGES) stage -= STAGES, phase ^= 1;
  }
};

// A barrier of the block must follow.
template <int Arrivals>
INLINE void init_pipeline() {
  if (THREAD > 0) return;
  FOR(stage, STAGES) {
    const Pipeline pipeline{stage};
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(pipeline.full()), "n"(Arrivals));
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(pipeline.empty()), "n"(CONSUMERS / 32));
  }
  publish_stage();
}

INLINE void arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

INLINE void await_barrier(unsigned barrier, unsigned parity) {
  asm volatile(
      "{\n.reg .pred done;\nagain:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n@!done bra "
      "again;\n}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

#if SPLIT_FLOATS

// While one warpgroup adds a step to its totals, the tensor cores serve another.
INLINE void multiply_steps(Accumulators& totals, Pipeline& pipeline, index_t steps, int warp) {
  Accumulators accumulators = {};
  fence_operands(accumulators);
#pragma unroll 1
  for (index_t step = 0; step < steps; ++step, pipeline.advance()) {
    await_barrier(pipeline.full(), pipeline.phase);
    start_multiplying(accumulators, pipeline.data(), warp);
    const bool has_outlier = __any_sync(~0u, *(const unsigned*)pipeline.outliers() != 0);
    await_multiplying<0>(accumulators);
    accumulate_step(totals, accumulators, shared + pipeline.stage * STAGE_BYTES, has_outlier, warp);
    __syncwarp();
    if (THREAD % 32 == 0) arrive(pipeline.empty());
  }
}

#else

INLINE void multiply_steps(Accumulators& accumulators, Pipeline& pipeline, index_t steps, int warp) {
  fence_operands(accumulators);
  unsigned previous = 0;
#pragma unroll 1
  for (index_t step = 0; step < steps; ++step, pipeline.advance()) {
    await_barrier(pipeline.full(), pipeline.phase);
    start_multiplying(accumulators, pipeline.data(), warp);
    // One stage stays in flight, so that the tensor cores never drain; the one before it is free.
    await_multiplying<1>(accumulators);
    if (step > 0 && THREAD % 32 == 0) arrive(previous);
    previous = pipeline.empty();
  }
  await_multiplying<0>(accumulators);
  if (steps > 0 && THREAD % 32 == 0) arrive(previous);
}

#endif

// Every warp of a block of one tile calls this when it is done with the stages, whose place the accumulators
// take. The producers need not, but racecheck loses track of warps that wait at one barrier while another
// opens.
INLINE void vacate_stages() { asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory"); }

// All that a multiplying warp does in a block of one tile.
INLINE void multiply_and_stage(index_t steps, int warp) {
  Pipeline pipeline;
  Accumulators accumulators = {};
  multiply_steps(accumulators, pipeline, steps, warp);
  vacate_stages();
  stage_accumulators(accumulators, warp);
}
