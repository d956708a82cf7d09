// The contraction for any GPU's float32 units. A block computes A_TILE by B_TILE results from two buffers of
// shared memory: while it multiplies from one, the loads for the other are in flight.
//
// Given: TILE_K, THREAD_ROWS and THREAD_COLUMNS (each 4 or 8), and what simt_loader.cl needs.

#include "contraction/work.cl"

// Keeps rows aligned for 16-byte reads, and spreads a transposing write over the banks.
#define PITCH(tile) ((tile) + 4)

#define OPERAND A
#define lower(name) a_##name
#define UPPER(name) A_##name
#include "contraction/simt_loader.cl"

#define OPERAND B
#define lower(name) b_##name
#define UPPER(name) B_##name
#include "contraction/simt_loader.cl"

// A thread's results are squares of 4 by 4, spread so that neighbouring threads read neighbouring vectors.
// A warp covers 4 by 8 such squares where it can, which makes each of its reads one pass over the banks.
#define THREADS_DOWN (A_TILE / THREAD_ROWS)
#define THREADS_ACROSS (B_TILE / THREAD_COLUMNS)
#define WARP_ACROSS (THREADS_ACROSS % 8 == 0 ? 8 : THREADS_ACROSS)
#define THREAD_DOWN (THREAD / WARP_ACROSS % THREADS_DOWN)
#define THREAD_ACROSS (THREAD / (WARP_ACROSS * THREADS_DOWN) * WARP_ACROSS + THREAD % WARP_ACROSS)
#define ROW_AT(i) (((i) / 4 * THREADS_DOWN + THREAD_DOWN) * 4 + (i) % 4)
#define COLUMN_AT(j) (((j) / 4 * THREADS_ACROSS + THREAD_ACROSS) * 4 + (j) % 4)

INLINE void multiply(LOCAL const float* a_tile, LOCAL const float* b_tile,
                     float accumulators[THREAD_ROWS][THREAD_COLUMNS]) {
  FOR(k, TILE_K) {
    float a[THREAD_ROWS];
    float b[THREAD_COLUMNS];
    FOR(i, THREAD_ROWS / 4) load_shared4(a_tile + k * PITCH(A_TILE) + ROW_AT(4 * i), a + 4 * i);
    FOR(j, THREAD_COLUMNS / 4) load_shared4(b_tile + k * PITCH(B_TILE) + COLUMN_AT(4 * j), b + 4 * j);
    FOR(i, THREAD_ROWS) FOR(j, THREAD_COLUMNS) accumulators[i][j] += a[i] * b[j];
  }
}

KERNEL void simt_gemm_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  SHARED float a_tiles[2][TILE_K * PITCH(A_TILE)];
  SHARED float b_tiles[2][TILE_K * PITCH(B_TILE)];

  const Work work = work_at(args, BLOCK, A_TILE, CEIL_DIV(COLUMNS, B_TILE), 8);
  const Span span = share_of(work.k_extent, TILE_K, work.split, SPLITS);
  const index_t first_row = work.first_row + work.row_tile * A_TILE, first_column = work.column_tile * B_TILE;
  a_loader a;
  b_loader b;
  a_aim(args, &a, work.a, first_row);
  b_aim(args, &b, work.b, first_column);
  a_fetch(args, &a, work.phase, span.begin, span.end);
  b_fetch(args, &b, work.phase, span.begin, span.end);

  float accumulators[THREAD_ROWS][THREAD_COLUMNS];
  FOR(i, THREAD_ROWS) FOR(j, THREAD_COLUMNS) accumulators[i][j] = 0.0f;
#if PROMOTES
  Total totals[THREAD_ROWS][THREAD_COLUMNS];
  FOR(i, THREAD_ROWS) FOR(j, THREAD_COLUMNS) totals[i][j] = 0;
#else
#define totals accumulators
#endif

  // One barrier a step is enough: a buffer is written again only after the barrier of the step between.
  int buffer = 0;
  _Pragma("unroll 1") for (index_t k = span.begin; k < span.end; k += TILE_K) {
    a_deposit(&a, a_tiles[buffer]);
    b_deposit(&b, b_tiles[buffer]);
    BARRIER();
    a_fetch(args, &a, work.phase, k + TILE_K, span.end);
    b_fetch(args, &b, work.phase, k + TILE_K, span.end);
    multiply(a_tiles[buffer], b_tiles[buffer], accumulators);
    buffer ^= 1;
#if PROMOTES
    if ((k + TILE_K) % PROMOTES != 0 && k + TILE_K < span.end) continue;
    FOR(i, THREAD_ROWS) FOR(j, THREAD_COLUMNS) {
      totals[i][j] +=
          promoted(args, &work, first_row + ROW_AT(i), first_column + COLUMN_AT(j), k, accumulators[i][j]);
      accumulators[i][j] = 0.0f;
    }
#endif
  }

  // Mesa will not unroll a long epilogue, and puts what it indexes in memory. So it gets a copy.
  Total results[THREAD_ROWS][THREAD_COLUMNS];
  FOR(i, THREAD_ROWS) FOR(j, THREAD_COLUMNS) results[i][j] = totals[i][j];
  FOR(i, THREAD_ROWS) FOR(j, THREAD_COLUMNS / OUT_VECTOR) {
    store_results(args, &work, first_row + ROW_AT(i), first_column + COLUMN_AT(j * OUT_VECTOR),
                  &results[i][j * OUT_VECTOR]);
  }
}
