// How the scatters combine the updates that name one vector of results.
//
// Given: VECTOR, KIND and WHOLES; compute() for a vector of terms; finish(); and combine.cl.

#include "value.cl"

INLINE void add_terms(const Value* terms, Value* totals, Value* lost) {
  FOR(i, VECTOR) {
    if (KIND == SUM) TYPED(add_compensated)(totals + i, lost + i, terms[i]);
    if (KIND != SUM) totals[i] = TYPED(combine)(KIND, totals[i], terms[i]);
  }
}

INLINE void add_update(Args args, index_t row, index_t column, Value* totals, Value* lost) {
  Value terms[VECTOR];
  compute(args, row, column, terms);
  add_terms(terms, totals, lost);
}

INLINE void finish_totals(Args args, index_t row, Value* totals) {
#if WHOLES
  finish(args, row, 0, totals);
#else
  finish(args, row, totals);
#endif
}
