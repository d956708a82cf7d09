// A scatter, turned into a gather: each thread takes a vector of results, and combines the updates that name
// them in their own order. So it needs no atomics, and gives the same bits on every run.
//
// With KEYS, it finds those updates in its line of keys, which are sorted by their target and then by their
// column; STARTS spares it the search. Without, it looks at every update of the line.
//
// Given: ROWS, LENGTH, VECTOR, KIND, WHOLES, TARGETS and COLUMN_BITS; target_of(), and line_of() or key_of();
// compute() for a vector of terms; and finish().

#include "combine.cl"
#include "search.cl"
#include "value.cl"

INLINE void add_update(Args args, index_t row, index_t column, Value* totals, Value* lost) {
  Value terms[VECTOR];
  compute(args, row, column, terms);
  FOR(i, VECTOR) {
    if (KIND == SUM) TYPED(add_compensated)(totals + i, lost + i, terms[i]);
    if (KIND != SUM) totals[i] = TYPED(combine)(KIND, totals[i], terms[i]);
  }
}

KERNEL void scatter_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  const index_t row = (BLOCK * THREADS + THREAD) * VECTOR;
  if (row >= ROWS) return;
  Value totals[VECTOR], lost[VECTOR];
  FOR(i, VECTOR) totals[i] = TYPED(identity)(KIND), lost[i] = 0;

  const int64 target = target_of(args, row, 0);
  if (target >= 0 && target < TARGETS) {
#ifdef KEYS
    const index_t line = line_of(args, row, 0);
    GLOBAL const int64* keys = KEYS + line * LENGTH;
#ifdef STARTS
    index_t at = STARTS[line * TARGETS + (index_t)target];
#else
    index_t at = count_below(keys, LENGTH, target << COLUMN_BITS);
#endif
    for (; at < LENGTH && keys[at] >> COLUMN_BITS == target; ++at)
      add_update(args, row, keys[at] & ((1 << COLUMN_BITS) - 1), totals, lost);
#else
    for (index_t column = 0; column < LENGTH; ++column) {
      if (key_of(args, row, column) == target) add_update(args, row, column, totals, lost);
    }
#endif
  }
#if WHOLES
  finish(args, row, 0, totals);
#else
  finish(args, row, totals);
#endif
}
