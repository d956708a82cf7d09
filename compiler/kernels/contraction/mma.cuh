// Multiplies a stage with the warp-wide instructions of sm_80 and later. It offers what wgmma.cuh does, but
// has finished when start_multiplying() returns.

constexpr int WARPS_N = SideN::tile % 32 == 0 ? 2 : 1;
constexpr int WARP_N = SideN::tile / WARPS_N;
constexpr int FRAGMENTS = SideM::tile / 16 / (CONSUMERS / 32 / WARPS_N);
using Accumulators = float[FRAGMENTS][WARP_N / 2];

// Where this warp's accumulators begin in the tile.
INLINE int fragment_m(int warp, int fragment) { return (warp / WARPS_N * FRAGMENTS + fragment) * 16; }
INLINE int warp_n(int warp) { return warp % WARPS_N * WARP_N; }

// 16 of the outer index by 32 bytes of K.
template <class Side>
INLINE void load_fragment(unsigned stage, int part, int outer, int k, unsigned (&words)[4]) {
  const int lane = THREAD % 32;
  const int slot = Side::outer_major ? Side::slot(outer + (lane & 8), k + lane / 16 * 8 + lane % 8)
                                     : Side::slot(outer + lane % 16, k + lane / 16 * CHUNK);
  load_matrices<Side::outer_major>(stage + part * Side::part_bytes + slot, words);
}

INLINE void multiply_parts(Accumulators& accumulators, unsigned stage, int warp, int m_part, int n_part) {
  FOR(quarter, 4) {
    const int k = quarter * STEP / 4;
    unsigned m[FRAGMENTS][4];
    FOR(f, FRAGMENTS) load_fragment<SideM>(stage, m_part, fragment_m(warp, f), k, m[f]);
    FOR(j, WARP_N / 16) {
      unsigned n[4];
      load_fragment<SideN>(stage, n_part, warp_n(warp) + 16 * j, k, n);
      FOR(f, FRAGMENTS) FOR(half, 2) mma(accumulators[f] + 8 * j + 4 * half, m[f], n[half], n[half + 2]);
    }
  }
}

INLINE void start_multiplying(Accumulators& accumulators, unsigned stage, int warp) {
  if (SPLIT_FLOATS) {
    FOR(f, FRAGMENTS) FOR(i, WARP_N / 2) accumulators[f][i] = 0.0f;
    multiply_parts(accumulators, stage, warp, LOW, HIGH);
    multiply_parts(accumulators, stage, warp, HIGH, LOW);
  }
  multiply_parts(accumulators, stage, warp, HIGH, HIGH);
}

template <int Pending>
INLINE void await_multiplying(Accumulators&) {}
INLINE void fence_operands(Accumulators&) {}
INLINE void publish_stage() {}
