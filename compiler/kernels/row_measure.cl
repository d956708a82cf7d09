// A sum, a maximum or a minimum of a whole row. rows.cl includes this once for each type, VALUE, whose
// functions TYPED names, and whose results are the member STATISTICS.

// Combines over all threads that share a row. Each slot may come only once.
INLINE VALUE TYPED(row_combine)(int slot, int kind, VALUE value, LOCAL VALUE* exchange) {
  TYPED(team_combine)(kind, &value, 1, exchange);
#if CLUSTER > 1
  __shared__ VALUE shares[REDUCTIONS * SLOTS];
  if (THREAD == 0) shares[slot] = value;
  share_with_cluster();
  value = TYPED(identity)(kind);
  FOR(rank, CLUSTER)
  value = TYPED(combine)(kind, value, *(VALUE*)__cluster_map_shared_rank(shares + slot, rank));
#endif
  return value;
}

INLINE void TYPED(step_terms)(Args args, Row* row, int r, index_t step, VALUE x[UNROLL][VECTOR]) {
  if (!HELD) fetch_step(args, row, step);
  FOR(u, UNROLL)
  TYPED(terms)(args, r, row->number, column_of(args, row, step + u), row->held + u, &row->statistics, x[u]);
}

INLINE VALUE TYPED(stray_term)(Args args, const Row* row, int r, VALUE otherwise) {
#if TRIMMED
  VALUE term;
  TYPED(terms_one)(args, r, row->number, row->stray, &row->held_stray, &row->statistics, &term);
  return row->has_stray ? term : otherwise;
#else
  return otherwise;
#endif
}

INLINE void TYPED(measure)(Args args, Row* row, int r, int kind, LOCAL VALUE* exchange) {
  const VALUE nothing = TYPED(identity)(kind);
  VALUE total = TYPED(stray_term)(args, row, r, nothing);
  FOR_EACH_CHUNK(chunk) {
    VALUE part = nothing;
    FOR_EACH_STEP(step, chunk) {
      VALUE x[UNROLL][VECTOR];
      TYPED(step_terms)(args, row, r, step, x);
      FOR(u, UNROLL) {
        VALUE vector = x[u][0];
        FOR(i, VECTOR - 1) vector = TYPED(combine)(kind, vector, x[u][i + 1]);
        part = TYPED(combine)(kind, part, in_body(args, row, step + u) ? vector : nothing);
      }
    }
    total = TYPED(combine)(kind, total, part);
  }
  row->statistics.STATISTICS[r * SLOTS] = TYPED(row_combine)(r * SLOTS, kind, total, exchange);
}

#undef VALUE
#undef TYPED
#undef STATISTICS
