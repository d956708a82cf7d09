// A ring of stages between threads that only load and warpgroups that only multiply. They meet at two
// barriers a stage: `full` counts what has landed, and `empty` the warps that are done with it.

// The barriers lie behind both the stages and the results.
constexpr int STAGES_END = STAGES * STAGE_BYTES;
constexpr int BARRIERS_START = STAGES_END > RESULTS_END ? STAGES_END : RESULTS_END;

// Where a loader, or a multiplier, stands in the ring.
struct Ring {
  int stage = 0;
  unsigned lap = 0;

  INLINE unsigned data() const { return shared_address(shared) + stage * STAGE_BYTES; }
  INLINE unsigned full() const { return shared_address(shared) + BARRIERS_START + stage * 16; }
  INLINE unsigned empty() const { return full() + 8; }
#if SPLIT_FLOATS
  // A byte for each of the four warps that filled the stage: whether it met an outlier.
  INLINE char* outliers() const { return shared + BARRIERS_START + STAGES * 16 + stage * 4; }
#endif
  // By at most a lap.
  INLINE void advance(int stages = 1) {
    stage += stages;
    if (stage >= STAGES) stage -= STAGES, lap ^= 1;
  }
};

// A barrier of the block must follow.
template <int Arrivals>
INLINE void open_ring() {
  if (THREAD > 0) return;
  FOR(stage, STAGES) {
    const Ring ring{stage};
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(ring.full()), "n"(Arrivals));
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(ring.empty()), "n"(MULTIPLIERS / 32));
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
INLINE void multiply_steps(Sums& totals, Ring& ring, index_t steps, int warp) {
  Sums sums = {};
  pin(sums);
#pragma unroll 1
  for (index_t step = 0; step < steps; ++step, ring.advance()) {
    await_barrier(ring.full(), ring.lap);
    start_multiplying(sums, ring.data(), warp);
    const bool has_outlier = __any_sync(~0u, *(const unsigned*)ring.outliers() != 0);
    await_multiplying<0>(sums);
    accumulate_step(totals, sums, shared + ring.stage * STAGE_BYTES, has_outlier, warp);
    __syncwarp();
    if (THREAD % 32 == 0) arrive(ring.empty());
  }
}

#else

INLINE void multiply_steps(Sums& sums, Ring& ring, index_t steps, int warp) {
  pin(sums);
  unsigned previous = 0;
#pragma unroll 1
  for (index_t step = 0; step < steps; ++step, ring.advance()) {
    await_barrier(ring.full(), ring.lap);
    start_multiplying(sums, ring.data(), warp);
    // One stage stays in flight, so that the tensor cores never drain; the one before it is free.
    await_multiplying<1>(sums);
    if (step > 0 && THREAD % 32 == 0) arrive(previous);
    previous = ring.empty();
  }
  await_multiplying<0>(sums);
  if (steps > 0 && THREAD % 32 == 0) arrive(previous);
}

#endif

// Every warp of a block of one tile calls this when it is done with the stages, whose place the sums take.
// The loaders need not, but racecheck loses track of warps that wait at one barrier while another opens.
INLINE void vacate_stages() { asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory"); }

// All that a multiplying warp does in a block of one tile.
INLINE void multiply_and_stage(index_t steps, int warp) {
  Ring ring;
  Sums sums = {};
  multiply_steps(sums, ring, steps, warp);
  vacate_stages();
  stage_sums(sums, warp);
}
