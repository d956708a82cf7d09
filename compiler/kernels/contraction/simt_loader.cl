// Brings one operand's tile of simt_gemm.cl from memory, through registers, into shared memory as [k][outer].
// Included once for each operand: lower(x) and UPPER(X) put the operand's name before a name.
//
// The threads form a grid whose fast side lies along whichever index is contiguous in memory.
//
// Given for the operand: TILE, EXTENT, VECTOR, ALONG_K, and OUTER_THREADS, the grid's side along the
// outer index.

#define K_THREADS (THREADS / UPPER(OUTER_THREADS))
#define OUTER_VECTOR (UPPER(ALONG_K) ? 1 : UPPER(VECTOR))
#define K_VECTOR (UPPER(ALONG_K) ? UPPER(VECTOR) : 1)
#define OUTER_LOADS CEIL_DIV(UPPER(TILE), UPPER(OUTER_THREADS) * OUTER_VECTOR)
#define K_LOADS CEIL_DIV(TILE_K, K_THREADS* K_VECTOR)
#define OUTER_THREAD (UPPER(ALONG_K) ? THREAD / K_THREADS : THREAD % UPPER(OUTER_THREADS))
#define K_THREAD (UPPER(ALONG_K) ? THREAD % K_THREADS : THREAD / UPPER(OUTER_THREADS))
#define OUTER_AT(i) (((i) * UPPER(OUTER_THREADS) + OUTER_THREAD) * OUTER_VECTOR)
#define K_AT(i) (((i) * K_THREADS + K_THREAD) * K_VECTOR)
#define IN_TILE(o, d)                                                                         \
  ((UPPER(TILE) % (UPPER(OUTER_THREADS) * OUTER_VECTOR) == 0 || OUTER_AT(o) < UPPER(TILE)) && \
   (TILE_K % (K_THREADS * K_VECTOR) == 0 || K_AT(d) < TILE_K))

typedef struct {
  Coordinate coordinates[OUTER_LOADS];
  float values[K_LOADS][OUTER_LOADS][UPPER(VECTOR)];
} lower(loader);

// Past the operand's edge the last row is read again. What comes of it is never stored.
INLINE void lower(aim)(Args args, lower(loader) * loader, Coordinate origin, index_t first) {
  FOR(o, OUTER_LOADS) {
    const index_t outer = index_min(first + OUTER_AT(o), UPPER(EXTENT) - OUTER_VECTOR);
    loader->coordinates[o] = plus(origin, lower(outer)(args, outer));
  }
}

INLINE void lower(fetch)(Args args, lower(loader) * loader, index_t phase, index_t first, index_t end) {
  FOR(d, K_LOADS) {
    const index_t k = first + K_AT(d);
    const Coordinate step = lower(k)(args, phase, k);
    FOR(o, OUTER_LOADS) {
      const Coordinate coordinate = plus(loader->coordinates[o], step);
      lower(load_or_zero)(OPERAND + coordinate.offset, IN_TILE(o, d) && k < end && lower(inside)(coordinate),
                          UPPER(VECTOR), loader->values[d][o]);
    }
  }
}

INLINE void lower(deposit)(const lower(loader) * loader, LOCAL float* tile) {
  FOR(d, K_LOADS) FOR(o, OUTER_LOADS) {
    if (!IN_TILE(o, d)) continue;
    LOCAL float* to = tile + K_AT(d) * PITCH(UPPER(TILE)) + OUTER_AT(o);
    const float* from = loader->values[d][o];
    FOR(i, OUTER_VECTOR / 4) store_shared4(to + 4 * i, from + 4 * i);
    if (OUTER_VECTOR < 4) FOR(i, UPPER(VECTOR)) to[i * (UPPER(ALONG_K) ? PITCH(UPPER(TILE)) : 1)] = from[i];
  }
}

#undef OPERAND
#undef lower
#undef UPPER
