// A cumulative sum. A team walks along one row, and at each step sums a vector for each lane in a fixed
// order. A row may be cut into segments. Then a first launch, with TOTALS, only sums each of them, and the
// second starts each from the totals of those before it.
//
// Given: ROWS, LENGTH, VECTOR, STEPS, REVERSE, TOTALS and WHOLES; PARTIAL, the segments' totals; compute()
// for a vector of terms; and finish(), which takes their sums.

#include "team.cl"
#include "value.cl"

INLINE Value plus_value(Value a, Value b) { return TYPED(combine)(SUM, a, b); }

// The sum of `value` over the lanes before this one, by Hillis and Steele's doubling. `all` gets that of
// every lane.
INLINE Value sum_before(Value value, Value* all, LOCAL Value* exchange) {
#if LANES > 1
  int half_used = 0;
  exchange[THREAD] = value;
  BARRIER();
  _Pragma("unroll") for (int distance = 1; distance < LANES; distance *= 2) {
    if (LANE >= distance) value = plus_value(exchange[half_used + THREAD - distance * LANE_DISTANCE], value);
    half_used ^= THREADS;
    exchange[half_used + THREAD] = value;
    BARRIER();
  }
  *all = exchange[half_used + THREAD + (LANES - 1 - LANE) * LANE_DISTANCE];
  value = LANE > 0 ? exchange[half_used + THREAD - LANE_DISTANCE] : 0;
  BARRIER();
  return value;
#else
  *all = value;
  return 0;
#endif
}

KERNEL void scan_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  DECLARE_EXCHANGE_OF(Value, exchange, 2);

  index_t split = BLOCK;
  const index_t own = take_digit(&split, CEIL_DIV(ROWS, TEAMS)) * TEAMS + TEAM;
  const index_t row = index_min(own, ROWS - 1);
  Value carry = 0, lost = 0;
#if defined(PARTIAL) && !TOTALS
  for (index_t earlier = 0; earlier < split; ++earlier)
    TYPED(add_compensated)(&carry, &lost, PARTIAL[earlier * ROWS + row]);
#endif

  for (index_t step = 0; step < STEPS; ++step) {
    const index_t position = ((split * STEPS + step) * LANES + LANE) * VECTOR;
    const bool exists = position < LENGTH;
    const index_t column = !exists ? 0 : REVERSE ? LENGTH - VECTOR - position : position;
    Value sums[VECTOR];
    compute(args, row, column, sums);
    FOR(i, VECTOR - 1) {
      const int next = REVERSE ? VECTOR - 2 - i : i + 1;
      sums[next] = plus_value(sums[REVERSE ? next + 1 : i], sums[next]);
    }
    Value all;
    const Value before = sum_before(exists ? sums[REVERSE ? 0 : VECTOR - 1] : 0, &all, exchange);
#if !TOTALS
    FOR(i, VECTOR) sums[i] = plus_value(carry, plus_value(before, sums[i]));
    if (exists && own < ROWS) finish(args, row, column, sums);
#endif
    TYPED(add_compensated)(&carry, &lost, all);
  }
#if TOTALS
  if (LANE == 0 && own < ROWS) PARTIAL[split * ROWS + row] = carry;
#endif
}
