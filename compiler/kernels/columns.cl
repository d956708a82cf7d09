// Reductions whose results go back into rows that lie across memory, as a batch norm's channels do when they
// are last. A team takes a vector of neighbouring rows, and goes over them once for each pass: after the
// first they come from the cache. The blocks of a cluster share the rows' length.
//
// Given: ROWS, LENGTH, VECTOR, CLUSTER, UNROLL, STEPS and CHUNK; MOST_REDUCTIONS, of one pass; ALL_PASSES, a
// call of run_pass() for each; and the struct Statistics, with terms() and conclude() for a pass; the struct
// Results, with compute() and store() for a vector of points; and finish_row().

#include "team.cl"
#if CLUSTER > 1
#include "cluster.cuh"
#define CLUSTERED __cluster_dims__(CLUSTER, 1, 1)
#else
#define CLUSTERED
#endif

#define MOST_TOTALS (MOST_REDUCTIONS * VECTOR)

INLINE index_t column_at(index_t step) {
  return (step * CLUSTER + (index_t)((uindex_t)BLOCK % CLUSTER)) * LANES + LANE;
}

#if CLUSTER > 1
// Passes take turns with two sets of shares, so that none is overwritten while a neighbour still reads it.
INLINE void combine_in_cluster(int pass, uint64 kinds, float* totals, int count, float* exchange) {
  __shared__ float shares[2][MOST_TOTALS * TEAMS];
  if (LANE == 0) FOR(i, count) shares[pass % 2][i * TEAMS + TEAM] = totals[i];
  share_with_cluster();
  for (int slot = THREAD; slot < count * TEAMS; slot += THREADS) {
    float parts[CLUSTER];
    FOR(rank, CLUSTER) parts[rank] = *in_block(shares[pass % 2] + slot, rank);
    FOR(rank, CLUSTER - 1)
    parts[0] = combine(kind_at(kinds, slot / TEAMS / VECTOR), parts[0], parts[rank + 1]);
    exchange[slot] = parts[0];
  }
  BARRIER();
  FOR(i, count) totals[i] = exchange[i * TEAMS + TEAM];
  BARRIER();
}
#endif

INLINE void run_pass(Args args, int pass, int reductions, uint64 kinds, index_t row, Statistics* statistics,
                     LOCAL float* exchange) {
  const int count = reductions * VECTOR;
  float totals[MOST_TOTALS];
  FOR(i, count) totals[i] = identity(kind_at(kinds, i / VECTOR));
  FOR_EACH_CHUNK(chunk) {
    float parts[MOST_TOTALS];
    FOR(i, count) parts[i] = identity(kind_at(kinds, i / VECTOR));
    FOR_EACH_STEP(step, chunk) {
      FOR(u, UNROLL) {
        const index_t column = column_at(step + u);
        float x[MOST_TOTALS];
        terms(args, pass, row, index_min(column, LENGTH - 1), statistics, x);
        FOR(i, count) {
          const int kind = kind_at(kinds, i / VECTOR);
          parts[i] = combine(kind, parts[i], column < LENGTH ? x[i] : identity(kind));
        }
      }
    }
    FOR(i, count) totals[i] = combine(kind_at(kinds, i / VECTOR), totals[i], parts[i]);
  }
  team_combine_vectors(kinds, totals, count, VECTOR, exchange);
#if CLUSTER > 1
  combine_in_cluster(pass, kinds, totals, count, exchange);
#endif
  conclude(args, pass, row, totals, statistics);
}

KERNEL CLUSTERED void columns_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  SHARED float exchange[MOST_TOTALS * TEAMS * MOST_PARTS];

  const index_t own = ((uindex_t)BLOCK / CLUSTER * TEAMS + TEAM) * VECTOR;
  const index_t row = index_min(own, ROWS - VECTOR);
  Statistics statistics;
  ALL_PASSES;

  for (index_t step = 0; step < STEPS; step += UNROLL) {
    // All of a step's loads come before its first store.
    Results results[UNROLL];
    FOR(u, UNROLL) compute(args, row, index_min(column_at(step + u), LENGTH - 1), &statistics, results + u);
    FOR(u, UNROLL) {
      if (own < ROWS && column_at(step + u) < LENGTH) store(args, row, column_at(step + u), results + u);
    }
  }
  if (own < ROWS && column_at(0) == 0) finish_row(args, row, &statistics);
#if CLUSTER > 1
  leave_cluster();
#endif
}
