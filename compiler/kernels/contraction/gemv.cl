// Contractions with too few rows or columns to share operands through a tile: a matrix times a vector, or a
// convolution of many small groups. A team of lanes walks along K, straight from memory, and computes
// TEAM_ROWS by TEAM_COLUMNS results. With one lane it needs no shared memory, and so runs on any device.
//
// Given: TEAM_ROWS, TEAM_COLUMNS, VECTOR along K, UNROLL, STEPS, CHUNK and ALL_TEAMS.

#include "contraction/work.cl"
#include "team.cl"

#define RESULTS (TEAM_ROWS * TEAM_COLUMNS)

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
  FOR(r, TEAM_ROWS)
  FOR(c, TEAM_COLUMNS) FOR(i, VECTOR) accumulators[r * TEAM_COLUMNS + c] += a[r][i] * b[c][i];
}

KERNEL void gemv_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  DECLARE_EXCHANGE(exchange, RESULTS);

  // A team's own rows and columns lie far apart, so that those of neighbouring teams lie together.
  const index_t row_pitch = CEIL_DIV(ROWS, TEAM_ROWS);
  const index_t column_pitch = CEIL_DIV(COLUMNS, TEAM_COLUMNS);
  const index_t team = BLOCK * TEAMS + TEAM;
  const Work work = work_at(args, index_min(team, ALL_TEAMS - 1), row_pitch, column_pitch, 1);

  Coordinate rows[TEAM_ROWS];
  Coordinate columns[TEAM_COLUMNS];
  FOR(r, TEAM_ROWS) rows[r] = plus(work.a, a_outer(args, index_min(work.row_tile + r * row_pitch, ROWS - 1)));
  FOR(c, TEAM_COLUMNS) {
    columns[c] = plus(work.b, b_outer(args, index_min(work.column_tile + c * column_pitch, COLUMNS - 1)));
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
      store_results(args, &work, work.row_tile + r * row_pitch, work.column_tile + c * column_pitch,
                    &totals[r * TEAM_COLUMNS + c]);
    }
  }
}
