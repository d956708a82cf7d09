// Sums, maxima and minima over any axes, several at once. A team takes one row, or a vector of rows if the
// fastest axis is kept. With SPLITS above 1 it takes only a share of the terms, and a second launch combines
// the shares.
//
// Given: ROWS, LENGTH, SPLITS, VECTOR, UNROLL, STEPS and CHUNK; REALS and WHOLES, the numbers of reductions
// of each type, with REAL_KIND(r) and WHOLE_KIND(r); finish(); and compute(), which gives a vector of each
// one's terms and, if it is wanted, stores the results that these points have.

#include "team.cl"

#define TERM_VECTOR (LANES_ADJACENT ? VECTOR : 1)
#define ROW_VECTOR (LANES_ADJACENT ? 1 : VECTOR)

#if WHOLES
#define IF_WHOLES(...) __VA_ARGS__
#else
#define IF_WHOLES(...)
#endif

typedef struct {
  float real[(REALS > 0 ? REALS : 1) * VECTOR];
  IF_WHOLES(int64 whole[WHOLES * VECTOR];)
} Totals;

INLINE void clear(Totals* totals) {
  FOR(i, REALS * VECTOR) totals->real[i] = identity(REAL_KIND(i / VECTOR));
  IF_WHOLES(FOR(i, WHOLES * VECTOR) totals->whole[i] = identity_whole(WHOLE_KIND(i / VECTOR));)
}

INLINE void add(Totals* totals, const Totals* terms, bool exist) {
  FOR(i, REALS * VECTOR) {
    const int kind = REAL_KIND(i / VECTOR);
    totals->real[i] = combine(kind, totals->real[i], exist ? terms->real[i] : identity(kind));
  }
#if WHOLES
  FOR(i, WHOLES * VECTOR) {
    if (exist) totals->whole[i] = combine_whole(WHOLE_KIND(i / VECTOR), totals->whole[i], terms->whole[i]);
  }
#endif
}

#if ROW_VECTOR > 1
#define COMBINE_LANES(suffix, kind, values) \
  team_combine_vectors##suffix(kind, values, ROW_VECTOR, ROW_VECTOR, exchange##suffix)
#else
#define COMBINE_LANES(suffix, kind, values) team_combine##suffix(kind, values, 1, exchange##suffix)
#endif

// Leaves ROW_VECTOR values of each reduction side by side.
#define CONCLUDE(values, count, kind_of, suffix)                                                            \
  FOR(r, count) {                                                                                           \
    FOR(i, ROW_VECTOR) values[r * ROW_VECTOR + i] = values[r * VECTOR + i];                                 \
    FOR(i, TERM_VECTOR - 1) values[r] = combine##suffix(kind_of(r), values[r], values[r * VECTOR + i + 1]); \
    COMBINE_LANES(suffix, kind_of(r), values + r * ROW_VECTOR);                                             \
  }

KERNEL void reduce_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  DECLARE_EXCHANGE(exchange, ROW_VECTOR);
  IF_WHOLES(DECLARE_EXCHANGE_OF(int64, exchange_whole, ROW_VECTOR);)

  index_t split = BLOCK;
  const index_t own = (take_digit(&split, CEIL_DIV(ROWS, TEAMS * ROW_VECTOR)) * TEAMS + TEAM) * ROW_VECTOR;
  const index_t row = index_min(own, ROWS - ROW_VECTOR);

  Totals total;
  clear(&total);
  FOR_EACH_CHUNK(chunk) {
    Totals part;
    clear(&part);
    FOR_EACH_STEP(step, chunk) {
      FOR(u, UNROLL) {
        const index_t column = (((SPLITS > 1 ? split : 0) * STEPS + step + u) * LANES + LANE) * TERM_VECTOR;
        Totals terms;
        compute(args, row, index_min(column, LENGTH - TERM_VECTOR), column < LENGTH && own < ROWS,
                terms.real IF_WHOLES(, terms.whole));
        add(&part, &terms, column < LENGTH);
      }
    }
    add(&total, &part, true);
  }
  CONCLUDE(total.real, REALS, REAL_KIND, )
  IF_WHOLES(CONCLUDE(total.whole, WHOLES, WHOLE_KIND, _whole))

  if (LANE == 0 && own < ROWS)
    finish(args, (SPLITS > 1 ? split : 0) * ROWS + own, total.real IF_WHOLES(, total.whole));
}
