// Elementwise work. Each thread computes UNROLL vectors of the flat results, a block's width apart.
//
// Given: COUNT, VECTOR, UNROLL and RAGGED; epilogue() and store() for a vector; and finish_one().

KERNEL void map_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  const index_t vectors = COUNT / VECTOR;
  const index_t first = BLOCK * (THREADS * UNROLL) + THREAD;

  if (first < vectors) {
    // Past the end the last vector is computed again: with no branch between them, all loads fly at once.
    Results results[UNROLL];
    FOR(u, UNROLL) epilogue(args, index_min(first + u * THREADS, vectors - 1) * VECTOR, 0, results + u);
    FOR(u, UNROLL) {
      const index_t vector = first + u * THREADS;
      if (vector < vectors) store(args, vector * VECTOR, results + u);
    }
  }

#if RAGGED
  if (BLOCK == 0) {
    for (index_t at = vectors * VECTOR + THREAD; at < COUNT; at += THREADS) finish_one(args, at, 0);
  }
#endif
}
