// Softmax, layer norm and RMS norm of a tensor seen as [outer, LENGTH, INNER]. A team takes one row. If it
// is HELD in registers it is read once; if not, once more for the result, and layer norm twice more. The
// blocks of a cluster share a row that is too long for one.
//
// A softmax of an odd length may be TRIMMED: its body is the aligned vectors that lie within the row, and
// the elements at both ends go to one lane each.
//
// Given: MODE, ROWS, LENGTH, INNER, EPSILON, VECTOR, HELD, TRIMMED, CLUSTER, UNROLL, STEPS, CHUNK, IN, OUT
// and epilogue().

#include "team.cl"
#if CLUSTER > 1
#include "cluster.cuh"
#define CLUSTERED __cluster_dims__(CLUSTER, 1, 1)
#else
#define CLUSTERED
#endif

enum { SOFTMAX, LOG_SOFTMAX, LAYER_NORM, RMS_NORM };
enum { LARGEST, PLAIN_SUM, RESIDUAL_SUM, SUM_OF_SQUARES, SUM_OF_EXPONENTIALS, STATISTICS };

typedef struct {
  index_t origin, length;  // Of the body.
  float values[UNROLL][VECTOR];
  index_t stray_offset;  // Of this lane's element outside the body, or -1.
  float stray;
} Row;

INLINE index_t position(index_t step) {
  return ((step * CLUSTER + (index_t)((uindex_t)BLOCK % CLUSTER)) * LANES + LANE) * VECTOR;
}

// The first test is mostly settled by the compiler.
INLINE bool in_body(Args args, const Row* row, index_t step) {
  return position(step) + 2 * VECTOR <= LENGTH || position(step) < row->length;
}
INLINE index_t column_of(Args args, const Row* row, index_t step) {
  return in_body(args, row, step) ? position(step) * INNER : 0;
}

INLINE void trim(Args args, Row* row) {
  const index_t head = -row->origin & (VECTOR - 1);
  const index_t lane = position(0) / VECTOR;
  row->length = (LENGTH - head) & -VECTOR;
  const index_t column = lane < head ? lane : row->length + lane;
  row->stray_offset = column < LENGTH ? row->origin + column : -1;
  row->stray = -INFINITE;
  if (column < LENGTH) load_elements(IN + row->stray_offset, 1, &row->stray);
  row->origin += head;
}

// Combines over all threads that share a row. Each kind of statistic may come only once.
INLINE float row_combine(int statistic, float value, LOCAL float* exchange) {
  const int kind = statistic == LARGEST ? MAXIMUM : SUM;
  team_combine(kind, &value, 1, exchange);
#if CLUSTER > 1
  __shared__ float shares[STATISTICS];
  if (THREAD == 0) shares[statistic] = value;
  share_with_cluster();
  value = identity(kind);
  FOR(rank, CLUSTER)
  value = combine(kind, value, *(float*)__cluster_map_shared_rank(shares + statistic, rank));
#endif
  return value;
}

INLINE void fetch(Args args, Row* row, index_t step) {
  FOR(u, UNROLL) load_elements(IN + row->origin + column_of(args, row, step + u), VECTOR, row->values[u]);
}

INLINE float term_of(int statistic, float x) {
  return statistic == SUM_OF_SQUARES ? x * x : statistic == SUM_OF_EXPONENTIALS ? quick_exp(x) : x;
}

// A statistic of the whole row, after `centre` is taken from each element.
INLINE float measure(Args args, Row* row, int statistic, float centre, LOCAL float* exchange) {
  const int kind = statistic == LARGEST ? MAXIMUM : SUM;
  float total = TRIMMED ? term_of(statistic, row->stray - centre) : identity(kind);
  FOR_EACH_CHUNK(chunk) {
    float part = identity(kind);
    FOR_EACH_STEP(step, chunk) {
      if (!HELD) fetch(args, row, step);
      FOR(u, UNROLL) {
        float vector = term_of(statistic, row->values[u][0] - centre);
        FOR(i, VECTOR - 1) vector = combine(kind, vector, term_of(statistic, row->values[u][i + 1] - centre));
        part = combine(kind, part, in_body(args, row, step + u) ? vector : identity(kind));
      }
    }
    total = combine(kind, total, part);
  }
  return row_combine(statistic, total, exchange);
}

// Both statistics of a softmax in one read: a lane's sum follows the largest element that it has seen.
INLINE float measure_softmax(Args args, Row* row, float* centre, LOCAL float* exchange) {
  float largest = TRIMMED ? row->stray : -INFINITE;
  float total = largest == -INFINITE ? 0.0f : 1.0f;
  FOR_EACH_CHUNK(chunk) {
    float part = 0.0f;
    FOR_EACH_STEP(step, chunk) {
      fetch(args, row, step);
      const float before = largest;
      FOR(u, UNROLL) FOR(i, VECTOR) largest = op_max(largest, row->values[u][i]);
      // A row may begin with masked elements, whose exponential is zero from any finite centre.
      const float base = largest == -INFINITE ? 0.0f : largest;
      const float shrink = quick_exp(before - base);
      total *= shrink;
      part *= shrink;
      FOR(u, UNROLL) {
        float vector = 0.0f;
        FOR(i, VECTOR) vector += quick_exp(row->values[u][i] - base);
        part += in_body(args, row, step + u) ? vector : 0.0f;
      }
    }
    total += part;
  }
  *centre = row_combine(LARGEST, largest, exchange);
  return row_combine(SUM_OF_EXPONENTIALS, total * quick_exp(largest - *centre), exchange);
}

// The mean is `centre` + `residual`, which together have more bits than a float. It is taken around the row's
// first element, so that equal values give exactly 0; the variance is taken around it in turn, since the mean
// of squares cancels badly far from zero.
INLINE float measure_variance(Args args, Row* row, float* centre, float* residual, LOCAL float* exchange) {
  load_elements(IN + row->origin, 1, centre);
  *centre += measure(args, row, PLAIN_SUM, *centre, exchange) / (float)LENGTH;
  float totals[2] = {0.0f, 0.0f};
  FOR_EACH_CHUNK(chunk) {
    float parts[2] = {0.0f, 0.0f};
    FOR_EACH_STEP(step, chunk) {
      if (!HELD) fetch(args, row, step);
      FOR(u, UNROLL) {
        float sum = 0.0f, squares = 0.0f;
        FOR(i, VECTOR) {
          const float deviation = row->values[u][i] - *centre;
          sum += deviation, squares += deviation * deviation;
        }
        if (in_body(args, row, step + u)) parts[0] += sum, parts[1] += squares;
      }
    }
    FOR(i, 2) totals[i] += parts[i];
  }
  // Results of 16 bits would not show it.
  if (sizeof(element_t) == 4) *residual = row_combine(RESIDUAL_SUM, totals[0], exchange) / (float)LENGTH;
  return op_relu(row_combine(SUM_OF_SQUARES, totals[1], exchange) / (float)LENGTH - *residual * *residual);
}

INLINE float result_of(float x, float factor) {
  return MODE == SOFTMAX ? quick_exp(x) * factor : MODE == LOG_SOFTMAX ? x - factor : x * factor;
}

KERNEL CLUSTERED void normalize_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  DECLARE_EXCHANGE(exchange, 1);

  const index_t own = (uindex_t)BLOCK / CLUSTER * TEAMS + TEAM;
  const bool exists = TEAMS == 1 || own < ROWS;
  index_t outer = index_min(own, ROWS - 1);
  Row row;
  row.origin = take_digit(&outer, INNER);
  row.origin += outer * LENGTH * INNER;
  row.length = LENGTH;
  if (TRIMMED) trim(args, &row);
  if (HELD) fetch(args, &row, 0);

  float centre = 0.0f;
  float residual = 0.0f;
  float factor;
  if (MODE == SOFTMAX || MODE == LOG_SOFTMAX) {
    if (HELD) centre = measure(args, &row, LARGEST, 0.0f, exchange);
    const float sum = HELD ? measure(args, &row, SUM_OF_EXPONENTIALS, centre, exchange)
                           : measure_softmax(args, &row, &centre, exchange);
    factor = MODE == SOFTMAX ? 1.0f / sum : op_log(sum);
  } else if (MODE == LAYER_NORM) {
    factor = op_rsqrt(measure_variance(args, &row, &centre, &residual, exchange) + EPSILON);
  } else {
    factor = op_rsqrt(measure(args, &row, SUM_OF_SQUARES, 0.0f, exchange) / (float)LENGTH + EPSILON);
  }

  for (index_t step = 0; step < STEPS; step += UNROLL) {
    if (!HELD) fetch(args, &row, step);
    FOR(u, UNROLL) {
      float results[VECTOR];
      FOR(i, VECTOR) results[i] = result_of(row.values[u][i] - centre - residual, factor);
      const index_t column = column_of(args, &row, step + u);
      epilogue(args, column, results);
      if (exists && in_body(args, &row, step + u)) store_elements(OUT + row.origin + column, VECTOR, results);
    }
  }
  if (TRIMMED && exists && row.stray_offset >= 0) {
    const float result = result_of(row.stray - centre, factor);
    store_elements(OUT + row.stray_offset, 1, &result);
  }
#if CLUSTER > 1
  leave_cluster();
#endif
}
