// A scatter, turned into a gather: each team takes a vector of results, and its lanes take turns at the
// updates that name them. So it needs no atomics, and gives the same bits on every run.
//
// With KEYS, it finds those updates in its line of keys, which are sorted by their target and then by their
// column; STARTS spares it the search. Without, it looks at every update of the line.
//
// Given: ROWS, LENGTH, TARGETS and COLUMN_BITS; target_of(), and line_of() or key_of(); and what
// scatter_terms.cl and team.cl name.

#include "search.cl"
#include "team.cl"

#include "scatter_terms.cl"

// The updates whose loads are under way together, where one target has many, as a common token does.
#define BATCH 4

INLINE index_t column_of(int64 key) { return key & ((1 << COLUMN_BITS) - 1); }

INLINE int has_target(Args args, GLOBAL const int64* keys, index_t at, int64 target) {
  return at < LENGTH && keys[at] >> COLUMN_BITS == target;
}

KERNEL void scatter_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  DECLARE_EXCHANGE_OF(Value, exchange, VECTOR);
  const index_t own = (BLOCK * TEAMS + TEAM) * VECTOR;
  const index_t row = index_min(own, ROWS - VECTOR);
  Value totals[VECTOR], lost[VECTOR];
  FOR(i, VECTOR) totals[i] = TYPED(identity)(KIND), lost[i] = 0;

  const int64 target = target_of(args, row, 0);
  if (own < ROWS && target >= 0 && target < TARGETS) {
#ifdef KEYS
    const index_t line = line_of(args, row, 0);
    GLOBAL const int64* keys = KEYS + line * LENGTH;
#ifdef STARTS
    index_t at = STARTS[line * TARGETS + (index_t)target];
#else
    index_t at = count_below(keys, LENGTH, target << COLUMN_BITS);
#endif
    for (at += LANE; has_target(args, keys, at, target); at += LANES) {
      add_update(args, row, column_of(keys[at]), totals, lost);
      for (; has_target(args, keys, at + BATCH * LANES, target); at += BATCH * LANES) {
        Value terms[BATCH][VECTOR];
        FOR(b, BATCH) compute(args, row, column_of(keys[at + (b + 1) * LANES]), terms[b]);
        FOR(b, BATCH) add_terms(terms[b], totals, lost);
      }
    }
#else
    for (index_t column = LANE; column < LENGTH; column += LANES) {
      if (key_of(args, row, column) == target) add_update(args, row, column, totals, lost);
    }
#endif
  }
  TYPED(team_combine)(KIND, totals, VECTOR, exchange);
  if (own >= ROWS || LANE > 0) return;
  finish_totals(args, row, totals);
}
