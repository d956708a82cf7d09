// Multiplies a stage with the warp-wide instructions of sm_80 and later. It offers what wgmma.cuh does, but
// has finished when start_multiplying() returns.

constexpr int WARPS_N = SideN::tile % 32 == 0 ? 2 : 1;
constexpr int WARP_N = SideN::tile / WARPS_N;
constexpr int FRAGMENTS = SideM::tile / 16 / (MULTIPLIERS / 32 / WARPS_N);
using Sums = float[FRAGMENTS][WARP_N / 2];

// Where this warp's sums begin in the tile.
INLINE int fragment_m(int warp, int fragment) { return (warp / WARPS_N * FRAGMENTS + fragment) * 16; }
INLINE int warp_n(int warp) { return warp % WARPS_N * WARP_N; }

// 16 of the outer index by 32 bytes of the depth, for each part of a number.
template <class Side>
struct Fragment {
  unsigned words[PARTS][4];

  INLINE void load(unsigned stage, int outer, int k) {
    const int lane = THREAD % 32;
    FOR(part, PARTS) {
      const int slot = Side::outer_major ? Side::slot(outer + (lane & 8), k + lane / 16 * 8 + lane % 8)
                                         : Side::slot(outer + lane % 16, k + lane / 16 * CHUNK);
      load_matrices<Side::outer_major>(stage + part * Side::part_bytes + slot, words[part]);
    }
  }
};

// Adds a product of 16 by 16 to eight sums.
INLINE void mma(float* sums, const unsigned (&m)[4], const unsigned (&n)[4]) {
  FOR(half, 2) mma(sums + 4 * half, m, n[half], n[half + 2]);
}

INLINE void start_multiplying(Sums& sums, unsigned stage, int warp) {
  FOR(quarter, 4) {
    Fragment<SideM> m[FRAGMENTS];
    FOR(f, FRAGMENTS) m[f].load(stage, fragment_m(warp, f), quarter * STEP / 4);
    FOR(j, WARP_N / 16) {
      Fragment<SideN> n;
      n.load(stage, warp_n(warp) + 16 * j, quarter * STEP / 4);
      if (SPLIT_FLOATS) {
        FOR(f, FRAGMENTS) mma(sums[f] + 8 * j, m[f].words[PARTS - 1], n.words[0]);
        FOR(f, FRAGMENTS) mma(sums[f] + 8 * j, m[f].words[0], n.words[PARTS - 1]);
      }
      FOR(f, FRAGMENTS) mma(sums[f] + 8 * j, m[f].words[0], n.words[0]);
    }
  }
}

template <int Pending>
INLINE void await_multiplying(Sums&) {}
INLINE void pin(Sums&) {}
INLINE void publish_stage() {}
