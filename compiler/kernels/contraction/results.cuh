// The end of a tensor-core kernel. The accumulators go through shared memory, which turns the instructions'
// scattered fragments into whole vectors along the output, and lets the blocks of a cluster add up their
// shares in a fixed order with no second launch.
//
// Given: RESULTS_START, which is 0 where the accumulators take the place of the stages.

// The padding makes the fragments' writes free of bank conflicts.
constexpr int RESULT_PITCH = B_TILE + (SWAPPED ? 4 : 8);
[[maybe_unused]] constexpr int RESULTS_END = RESULTS_START + A_TILE * RESULT_PITCH * 4;

// A thread reads 16 bytes at a time. So that neighbours read neighbours, a row holds the first halves of all
// vectors of eight, and then the second halves.
constexpr int SECOND_HALVES = B_TILE / 2 | 4;
INLINE float* staged(int row, unsigned column) {
  const int slot = OUT_VECTOR < 8 ? column : column / 8 * 4 + column % 4 + column / 4 % 2 * SECOND_HALVES;
  return (float*)(shared + RESULTS_START) + row * RESULT_PITCH + slot;
}

// Of each 16 by 8 accumulators, a thread holds two neighbours along N, and the two that lie 8 further along
// M.
INLINE void stage_accumulators(const Accumulators& accumulators, int warp) {
  constexpr int EIGHT_ROWS = 8 * RESULT_PITCH;
  constexpr int EIGHT_COLUMNS = OUT_VECTOR < 8 ? 8 : 4;
  FOR(f, FRAGMENTS) {
    const int m = fragment_m(warp, f) + THREAD % 32 / 4;
    const int n = warp_n(warp) + THREAD % 4 * 2;
    float* first = SWAPPED ? staged(n, m) : staged(m, n);
    FOR(i, WARP_N / 8) FOR(half, 2) {
      const float* pair = &accumulators[f][4 * i + 2 * half];
#if SWAPPED
      first[half * EIGHT_COLUMNS + i * EIGHT_ROWS] = pair[0];
      first[half * EIGHT_COLUMNS + i * EIGHT_ROWS + RESULT_PITCH] = pair[1];
#else
      *(float2*)&first[half * EIGHT_ROWS + i * EIGHT_COLUMNS] = make_float2(pair[0], pair[1]);
#endif
    }
  }
}

// Sums one vector over the tiles of the cluster. Nothing waits for a load whose value goes unused, and the
// block that it reads may be gone when it arrives. So what is not `wanted` is read from this block alone.
INLINE void read_accumulators(const float* vector, bool wanted, float* values) {
  FOR(rank, CLUSTER) {
    const float* from = vector;
#if CLUSTER > 1
    from = (const float*)__cluster_map_shared_rank(from, wanted ? rank : cluster_rank());
#endif
    float share[OUT_VECTOR];
    FOR(i, OUT_VECTOR / 4) load_shared4(from + i * SECOND_HALVES, share + 4 * i);
    FOR(i, OUT_VECTOR % 4) share[i] = from[i];
    FOR(i, OUT_VECTOR) values[i] = rank == 0 ? share[i] : values[i] + share[i];
  }
}

// Ends the work on this block's share of the staged accumulators. `storer` counts the threads that do.
template <int Storers>
INLINE void store_staged(Args args, const Work& work, unsigned storer) {
  constexpr int ROW_VECTORS = B_TILE / OUT_VECTOR;
  constexpr int VECTORS = A_TILE * ROW_VECTORS;
  // A thread that stays in one column works out its coordinate there only once.
  constexpr bool STAYS = Storers >= ROW_VECTORS;
  constexpr int ACTIVE = STAYS ? Storers / ROW_VECTORS * ROW_VECTORS : Storers;
  // Several at a time, so that their loads are in flight together.
  constexpr int BATCH = VECTORS >= 4 * CLUSTER * ACTIVE ? 4 : VECTORS > CLUSTER * ACTIVE ? 2 : 1;
  if (storer >= ACTIVE) return;

#pragma unroll 1
  for (int first = cluster_rank() * ACTIVE; first < VECTORS; first += BATCH * CLUSTER * ACTIVE) {
    float values[BATCH][OUT_VECTOR];
    index_t offsets[BATCH];
    FOR(i, BATCH) {
      const unsigned vector = first + i * CLUSTER * ACTIVE + storer;
      const int column = (STAYS ? storer : vector) % ROW_VECTORS * OUT_VECTOR;
      const int row = vector / ROW_VECTORS;
      const bool in_tile = VECTORS % (BATCH * CLUSTER * ACTIVE) == 0 || row < A_TILE;
      offsets[i] = in_tile ? result_offset(args, &work, work.row_tile * A_TILE + row,
                                           work.column_tile * B_TILE + column)
                           : -1;
      read_accumulators(staged(in_tile ? row : 0, column), offsets[i] >= 0, values[i]);
    }
    FOR(i, BATCH) epilogue(args, index_max(offsets[i], 0), values[i]);
    FOR(i, BATCH) {
      if (offsets[i] >= 0) store_finished(args, &work, offsets[i], values[i]);
    }
  }
}

// Every thread of the cluster must call this, once it has staged whatever accumulators it has.
template <int Storers>
INLINE void finish_tile(Args args, const Work& work) {
#if CLUSTER > 1
  share_with_cluster();
  store_staged<Storers>(args, work, THREAD);
  leave_cluster();
#else
  BARRIER();
  store_staged<Storers>(args, work, THREAD);
#endif
}
