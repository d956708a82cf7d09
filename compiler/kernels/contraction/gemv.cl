// Contractions with too few rows or columns to share operands through a tile: a matrix times a vector, or a
// convolution of many small groups. A team of lanes walks along K, straight from memory, and computes
// TEAM_ROWS by TEAM_COLUMNS results. With one lane it needs no shared memory, and so runs on any device.
//
// Given: TEAM_ROWS, TEAM_COLUMNS, VECTOR along K, UNROLL, STEPS, CHUNK and ALL_TEAMS.

#include "contraction/work.cl"
#include "team.cl"

#define RESULTS (TEAM_ROWS * TEAM_COLUMNS)

// A team's own rows and columns lie far apart, so that those of neighbouring teams lie together.
INLINE index_t row_of(const Work* work, int r) {
  return work->first_row + work->row_tile + r * CEIL_DIV(work->end_row - work->first_row, TEAM_ROWS);
}
INLINE index_t column_of(Args args, const Work* work, int c) {
  return work->column_tile + c * CEIL_DIV(COLUMNS, TEAM_COLUMNS);
}

INLINE void add_products(Args args, const Work* work, const Coordinate* rows, const Coordinate* columns,
                         index_t k, float* accumulators) {
  const Coordinate a_step = a_k(args, work->phase, k);
  const Coordinate b_step = b_k(args, work->phase, k);
  float a[TEAM_ROWS][VECTOR];
  float b[TEAM_COLUMNS][VECTOR];
  FOR(r, TEAM_ROWS) {
    const Coordinate coordinate = plus(rows[r], a_step);
    a_load_or_zero(A + coordinate.offset, k < work->k_extent && a_inside(coordinate), VECTOR, a[r]);
  }
  FOR(c, TEAM_COLUMNS) {
    const Coordinate coordinate = plus(columns[c], b_step);
    b_load_or_zero(B + coordinate.offset, k < work->k_extent && b_inside(coordinate), VECTOR, b[c]);
  }
  FOR(r, TEAM_ROWS) FOR(c, TEAM_COLUMNS) {
    float* accumulator = &accumulators[r * TEAM_COLUMNS + c];
#if PROMOTES
    float sum = 0.0f;
    FOR(i, VECTOR) sum += a[r][i] * b[c][i];
    if (k < work->k_extent)
      *accumulator += promoted(args, work, row_of(work, r), column_of(args, work, c), k, sum);
#else
    FOR(i, VECTOR)* accumulator += a[r][i] * b[c][i];
#endif
  }
}

KERNEL void gemv_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  DECLARE_EXCHANGE(exchange, RESULTS);

  const index_t team = BLOCK * TEAMS + TEAM;
  const Work work =
      work_at(args, index_min(team, ALL_TEAMS - 1), TEAM_ROWS, CEIL_DIV(COLUMNS, TEAM_COLUMNS), 1);

  Coordinate rows[TEAM_ROWS];
  Coordinate columns[TEAM_COLUMNS];
  FOR(r, TEAM_ROWS) rows[r] = plus(work.a, a_outer(args, index_min(row_of(&work, r), ROWS - 1)));
  FOR(c, TEAM_COLUMNS) {
    columns[c] = plus(work.b, b_outer(args, index_min(column_of(args, &work, c), COLUMNS - 1)));
  }

  float totals[RESULTS];
  FOR(i, RESULTS) totals[i] = 0.0f;
  FOR_EACH_CHUNK(chunk) {
    float parts[RESULTS];
    FOR(i, RESULTS) parts[i] = 0.0f;
    FOR_EACH_STEP(step, chunk) {
      FOR(u, UNROLL) {
        add_products(args, &work, rows, columns, ((work.split * STEPS + step + u) * LANES + LANE) * VECTOR,
                     parts);
      }
    }
    FOR(i, RESULTS) totals[i] = chunk == 0 ? parts[i] : totals[i] + parts[i];
  }
  team_combine(SUM, totals, RESULTS, exchange);

  if (LANE == 0 && team < ALL_TEAMS) {
    FOR(r, TEAM_ROWS) FOR(c, TEAM_COLUMNS) {
      store_results(args, &work, row_of(&work, r), column_of(args, &work, c), &totals[r * TEAM_COLUMNS + c]);
    }
  }
}
