// Combines the lanes of each team. team.cl includes this once for each type, VALUE, whose functions TYPED
// names.

// Combines each group of `radix` threads that lie `distance` apart.
INLINE void TYPED(exchange_among)(int distance, int radix, int kind, VALUE* values, int count,
                                  LOCAL VALUE* exchange) {
  FOR(i, count) exchange[i * THREADS + THREAD] = values[i];
  BARRIER();
  const int first = THREAD & ~((radix - 1) * distance);
  FOR(i, count) {
    values[i] = exchange[i * THREADS + first];
    FOR(other, radix - 1) {
      values[i] = TYPED(combine)(kind, values[i], exchange[i * THREADS + first + (other + 1) * distance]);
    }
  }
  BARRIER();
}

// Every thread of the block must call this. All lanes of a team get the same bits, in a fixed order of sums.
INLINE void TYPED(team_combine)(int kind, VALUE* values, int count, LOCAL VALUE* exchange) {
#ifdef __CUDACC__
  FOR(bit, 5) {
    if (1 << bit >= LANE_DISTANCE && 1 << bit < LANE_DISTANCE * LANES) {
      FOR(i, count) values[i] = TYPED(combine)(kind, values[i], __shfl_xor_sync(~0u, values[i], 1 << bit));
    }
  }
#endif
#if LANES_APART > 16
  TYPED(exchange_among)(NEAREST_APART, 8, kind, values, count, exchange);
  TYPED(exchange_among)(NEAREST_APART * 8, LANES_APART / 8, kind, values, count, exchange);
#elif LANES_APART > 1
  TYPED(exchange_among)(NEAREST_APART, LANES_APART, kind, values, count, exchange);
#endif
}

#undef VALUE
#undef TYPED
