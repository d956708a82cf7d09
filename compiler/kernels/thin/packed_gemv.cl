// A few rows of activations times int8 or int4 weights, on the float32 units of any device. A team of lanes
// walks along K, straight from memory, and computes TEAM_ROWS by TEAM_COLUMNS results.
//
// Given: ROWS, COLUMNS, K, STEPS, CHUNK, UNROLL; BYTES, which a lane takes of a column in one step;
// X_START(row) with LOAD_X, and W_START(column); OPERANDS, operands() and SCALED(), which makes weights of
// fields; and finish().

#include "team.cl"
#include "thin/packed_values.cl"

#define VECTOR (BYTES * FIELDS)
#define PIECE (VECTOR < 16 ? VECTOR : 16)
#define RESULTS (TEAM_ROWS * TEAM_COLUMNS)

INLINE void add_products(Args args, index_t row, index_t column, index_t k, Values* sums) {
  float x[TEAM_ROWS][VECTOR];
  FOR(r, TEAM_ROWS) {
    const index_t own = index_min(row + r, ROWS - 1);
    FOR(p, VECTOR / PIECE) LOAD_X(X_START(own) + k + p * PIECE, PIECE, x[r] + p * PIECE);
  }
  FOR(c, TEAM_COLUMNS) {
    const index_t own = index_min(column + c, COLUMNS - 1);
    Bytes bytes[BYTES / WIDTH];
    float of_group[OPERANDS + 1];
    LOAD_BYTES(W_START(own) + (uindex_t)k / FIELDS, bytes);
    operands(args, own, k, of_group);
    FOR(i, BYTES / WIDTH) FOR(field, FIELDS) {
      const Values weights = SCALED(field_values(bytes[i], field), of_group);
      FOR(r, TEAM_ROWS) sums[r * TEAM_COLUMNS + c] += of_field(x[r] + i * FIELDS, field) * weights;
    }
  }
}

KERNEL void packed_gemv_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  DECLARE_EXCHANGE(exchange, RESULTS);

  // Teams that share their weights are neighbours.
  index_t team = BLOCK * TEAMS + TEAM;
  const index_t row = take_digit(&team, CEIL_DIV(ROWS, TEAM_ROWS)) * TEAM_ROWS;
  const index_t column = team * TEAM_COLUMNS;

  float totals[RESULTS];
  FOR(i, RESULTS) totals[i] = 0.0f;
  FOR_EACH_CHUNK(chunk) {
    Values sums[RESULTS];
    FOR(i, RESULTS) sums[i] = 0.0f;
    FOR_EACH_STEP(step, chunk) {
      FOR(u, UNROLL) {
        const index_t k = ((step + u) * LANES + LANE) * VECTOR;
        if (STEPS * LANES * VECTOR == K || k < K) add_products(args, row, column, k, sums);
      }
    }
    FOR(i, RESULTS) totals[i] += sum_of(sums[i]);
  }
  team_combine(SUM, totals, RESULTS, exchange);

  FOR(r, TEAM_ROWS) FOR(c, TEAM_COLUMNS) {
    if (LANE == 0 && row + r < ROWS && column + c < COLUMNS)
      finish(args, (row + r) * COLUMNS + column + c, &totals[r * TEAM_COLUMNS + c]);
  }
}
