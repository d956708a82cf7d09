// A few rows of activations times int8 or int4 weights, on the float32 units of any device. A team of lanes
// walks along K, straight from memory, and computes TEAM_ROWS by TEAM_COLUMNS results.
//
// Given: ROWS, COLUMNS, K, STEPS, CHUNK, UNROLL; BYTES, which a lane takes of a column in one step; WIDTH,
// the sums that it keeps of each result; X_START(row) with LOAD_X, and W_START(column) with LOAD_W; BITS,
// HIGH_FIRST, IS_SIGNED and ZERO, which say what a field stands for; OPERANDS, operands() and scaled(), which
// makes a weight of that; and finish().

#include "team.cl"

#define FIELDS (8 / BITS)
#define VECTOR (BYTES * FIELDS)
#define PIECE (VECTOR < 16 ? VECTOR : 16)
#define RESULTS (TEAM_ROWS * TEAM_COLUMNS)

INLINE float field_value(int byte, int field) {
  const int bits = (byte >> (BITS * (HIGH_FIRST ? FIELDS - 1 - field : field)) & ((1 << BITS) - 1)) ^
                   (IS_SIGNED << (BITS - 1));
#ifdef FOR_CPU
  return bits - ZERO;
#else
  // A GPU converts integers at a fraction of its rate. The last place of 2^23 is 1.
  return float_from_bits(0x4b000000 | bits) - (0x1p23f + ZERO);
#endif
}

INLINE void add_products(Args args, index_t row, index_t column, index_t k, float* sums) {
  float x[TEAM_ROWS][FIELDS][BYTES];
  FOR(r, TEAM_ROWS) {
    const index_t own = index_min(row + r, ROWS - 1);
    float in_order[VECTOR];
    FOR(p, VECTOR / PIECE) LOAD_X(X_START(own) + k + p * PIECE, PIECE, in_order + p * PIECE);
    FOR(field, FIELDS) FOR(i, BYTES) x[r][field][i] = in_order[i * FIELDS + field];
  }
  FOR(c, TEAM_COLUMNS) {
    const index_t own = index_min(column + c, COLUMNS - 1);
    int bytes[BYTES];
    float of_group[OPERANDS + 1];
    LOAD_W(W_START(own) + (uindex_t)k / FIELDS, BYTES, bytes);
    operands(args, own, k, of_group);
    FOR(field, FIELDS) FOR(i, BYTES) {
      const float weight = scaled(field_value(bytes[i], field), of_group);
      FOR(r, TEAM_ROWS) sums[(r * TEAM_COLUMNS + c) * WIDTH + i % WIDTH] += x[r][field][i] * weight;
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
    float sums[RESULTS * WIDTH];
    FOR(i, RESULTS * WIDTH) sums[i] = 0.0f;
    FOR_EACH_STEP(step, chunk) {
      FOR(u, UNROLL) {
        const index_t k = ((step + u) * LANES + LANE) * VECTOR;
        if (STEPS * LANES * VECTOR == K || k < K) add_products(args, row, column, k, sums);
      }
    }
    FOR(i, RESULTS * WIDTH) totals[i / WIDTH] += sums[i];
  }
  team_combine(SUM, totals, RESULTS, exchange);

  FOR(r, TEAM_ROWS) FOR(c, TEAM_COLUMNS) {
    if (LANE == 0 && row + r < ROWS && column + c < COLUMNS)
      finish(args, (row + r) * COLUMNS + column + c, &totals[r * TEAM_COLUMNS + c]);
  }
}
