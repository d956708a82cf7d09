// A scatter into its own input, which touches only the results that an update names. A thread takes a vector
// of one update. If no earlier update has the same target, it combines all that do, in their order.
//
// The results are [lines, TARGETS, INNER], and the updates [lines, LENGTH, INNER], or COUNT in all.
//
// Given: those; and what scatter_terms.cl names, with key_of().

#include "combine.cl"
#include "scatter_terms.cl"

KERNEL void scatter_in_place_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  index_t line = (BLOCK * THREADS + THREAD) * VECTOR;
  if (line >= COUNT) return;
  const index_t inner = take_digit(&line, INNER);
  const index_t own = take_digit(&line, LENGTH);
  const index_t first = line * TARGETS * INNER + inner;
  const int64 target = key_of(args, first, own);
  if (target < 0 || target >= TARGETS) return;

  const index_t row = first + (index_t)target * INNER;
  Value totals[VECTOR], lost[VECTOR];
  FOR(i, VECTOR) totals[i] = TYPED(identity)(KIND), lost[i] = 0;
  for (index_t column = 0; column < LENGTH; ++column) {
    if (key_of(args, first, column) != target) continue;
    if (column < own) return;
    add_update(args, row, column, totals, lost);
  }
  finish_totals(args, row, totals);
}
