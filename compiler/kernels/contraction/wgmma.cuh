// Multiplies a stage with Hopper's warpgroup instructions, which read shared memory themselves and run
// asynchronously. Each group of four warps takes FRAGMENTS blocks of 64 along M, and all of N.
//
// Given: WGMMA_SHAPE, and the accumulators as asm operands from number 2 on: SUM_REGISTERS and
// SUM_OPERANDS(accumulators).

constexpr int FRAGMENTS = SideM::tile / 64 / (CONSUMERS / 128);
constexpr int WARP_N = SideN::tile;
using Accumulators = float[FRAGMENTS][WARP_N / 2];

// Where this warp's accumulators begin in the tile.
INLINE int fragment_m(int warp, int fragment) {
  return (warp / 4 * FRAGMENTS + fragment) * 64 + warp % 4 * 16;
}
INLINE int warp_n(int warp) { return 0; }

#if defined(ELEMENT_IS_FLOAT32)
#define WGMMA_TYPES ".f32.tf32.tf32 "
#elif defined(ELEMENT_IS_FLOAT16)
#define WGMMA_TYPES ".f32.f16.f16 "
#else
#define WGMMA_TYPES ".f32.bf16.bf16 "
#endif

#define QUOTED(text) #text
#define QUOTE(macro) QUOTED(macro)
#if defined(ELEMENT_IS_FLOAT32)
#define WGMMA_TRANSPOSES
#elif SWAPPED
#define WGMMA_TRANSPOSES ", " QUOTE(B_OUTER_MAJOR) ", " QUOTE(A_OUTER_MAJOR)
#else
#define WGMMA_TRANSPOSES ", " QUOTE(A_OUTER_MAJOR) ", " QUOTE(B_OUTER_MAJOR)
#endif

// Addresses count 16 bytes. Groups of 8 rows lie 1024 bytes apart, and mode 1 is the 128-byte swizzle.
template <class Side>
INLINE uint64 descriptor(unsigned stage, int outer, int k, int part) {
  constexpr uint64 panel_pitch = Side::outer_major ? STEP * ROW_BYTES / 16 : 1;
  const unsigned tile = ((stage & 0x3ffff) + Side::start + outer * ROW_BYTES) >> 4;
  const unsigned within =
      (part * Side::part_bytes + k * (Side::outer_major ? ROW_BYTES : sizeof(element_t))) >> 4;
  return uint64(tile + within) | panel_pitch << 16 | uint64(1024 / 16) << 32 | uint64(1) << 62;
}

// Adds a product to the accumulators, or replaces them with it.
INLINE void wgmma(float (&accumulators)[WARP_N / 2], uint64 m, uint64 n, bool replaces) {
#define WGMMA_SCALING_SUMS_BY(scale)                                                                     \
  asm volatile("wgmma.mma_async.sync.aligned." WGMMA_SHAPE WGMMA_TYPES SUM_REGISTERS ", %0, %1, " #scale \
               ", 1, 1" WGMMA_TRANSPOSES ";"                                                             \
               : "+l"(m), "+l"(n), SUM_OPERANDS(accumulators))
  if (replaces) {
    WGMMA_SCALING_SUMS_BY(0);
  } else {
    WGMMA_SCALING_SUMS_BY(1);
  }
}

// The compiler does not know that wgmma goes on writing the accumulators after it was issued. Fresh zeros are
// fenced too, or they might be set again where a loop is skipped, and the assembler would serialise wgmma.
INLINE void fence_operands(Accumulators& accumulators) {
  FOR(f, FRAGMENTS) FOR(i, WARP_N / 2) asm volatile("" : "+f"(accumulators[f][i])::"memory");
}

INLINE void multiply_parts(Accumulators& accumulators, unsigned stage, int warp, int m_part, int n_part,
                           bool afresh = false) {
  FOR(quarter, 4) FOR(f, FRAGMENTS) {
    const int m = (warp / 4 * FRAGMENTS + f) * 64;
    const int k = quarter * STEP / 4;
    wgmma(accumulators[f], descriptor<SideM>(stage, m, k, m_part), descriptor<SideN>(stage, 0, k, n_part),
          afresh && quarter == 0);
  }
}

// Adds a stage's products to the accumulators. With SPLIT_FLOATS they replace the accumulators.
INLINE void start_multiplying(Accumulators& accumulators, unsigned stage, int warp) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  if (SPLIT_FLOATS) {
    multiply_parts(accumulators, stage, warp, LOW, HIGH, true);
    multiply_parts(accumulators, stage, warp, HIGH, LOW);
  }
  multiply_parts(accumulators, stage, warp, HIGH, HIGH);
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most `Pending` stages are still being multiplied.
template <int Pending>
INLINE void await_multiplying(Accumulators& accumulators) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  fence_operands(accumulators);
}

// Makes this thread's ordinary writes to a stage visible to wgmma.
INLINE void publish_stage() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
