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

INLINE VALUE TYPED(combine_in_warp)(int kind, VALUE value) {
#ifdef __CUDACC__
  FOR(bit, 5) {
    if (1 << bit >= LANE_DISTANCE && 1 << bit < LANE_DISTANCE * LANES)
      value = TYPED(combine)(kind, value, __shfl_xor_sync(~0u, value, 1 << bit));
  }
#endif
  return value;
}

// Every thread of the block must call this. All lanes of a team get the same bits, in a fixed order of sums.
INLINE void TYPED(team_combine)(int kind, VALUE* values, int count, LOCAL VALUE* exchange) {
  FOR(i, count) values[i] = TYPED(combine_in_warp)(kind, values[i]);
#if LANES_APART > 16
  TYPED(exchange_among)(NEAREST_APART, 8, kind, values, count, exchange);
  TYPED(exchange_among)(NEAREST_APART * 8, LANES_APART / 8, kind, values, count, exchange);
#elif LANES_APART > 1
  TYPED(exchange_among)(NEAREST_APART, LANES_APART, kind, values, count, exchange);
#endif
}

#if !LANES_ADJACENT
// The same for teams that each hold vectors of `width` rows, a vector for each of `kinds`. With so many
// values it pays that only one thread sums each. `exchange` has room for count * TEAMS * MOST_PARTS.
INLINE void TYPED(team_combine_vectors)(uint64 kinds, VALUE* values, int count, int width,
                                        LOCAL VALUE* exchange) {
  FOR(i, count) values[i] = TYPED(combine_in_warp)(kind_at(kinds, i / width), values[i]);
#if LANES_APART > 1
  const int slots = count * TEAMS;
  if (THREAD % NEAREST_APART < TEAMS) {
    FOR(i, count) exchange[THREAD / NEAREST_APART * slots + i * TEAMS + TEAM] = values[i];
  }
  BARRIER();
  for (int slot = THREAD; slot < slots; slot += THREADS) {
    VALUE total = exchange[slot];
    for (int part = 1; part < LANES_APART; ++part)
      total = TYPED(combine)(kind_at(kinds, slot / TEAMS / width), total, exchange[part * slots + slot]);
    exchange[slot] = total;
  }
  BARRIER();
  FOR(i, count) values[i] = exchange[i * TEAMS + TEAM];
  BARRIER();
#endif
}
#endif

#undef VALUE
#undef TYPED
