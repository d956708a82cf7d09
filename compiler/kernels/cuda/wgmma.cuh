// The product of two matrices in shared memory by Hopper's warpgroup instructions, which read them
// themselves and run asynchronously.

#include "cuda/element.cuh"
#include "cuda/memory.cuh"
#include "cuda/traits.cuh"

// One instruction: 64 by N, over 32 bytes of K. Inline assembly cannot loop over its operands, so the host's
// define_wgmma() specialises this for each shape that a kernel uses, with
//
//   template <bool Adds, bool TransposesA, bool TransposesB>
//   static void issue(float (&accumulators)[N / 2], uint64 a_descriptor, uint64 b_descriptor);
//
// and with the same for an A in registers, which lies as that of mma.sync and must not change until the
// instruction has finished:
//
//   template <bool Adds, bool TransposesB>
//   static void issue(float (&accumulators)[N / 2], const unsigned (&a)[4], uint64 b_descriptor);
//
// Operands of 8 bits may differ in their types. The accumulators of integers are ints.
template <int N, class Element, class ElementOfB = Element>
struct WgmmaInstruction;

// A block's first `Warps` warps multiply M rows of A with N rows of B, each a SwizzledLayout. Each warpgroup
// takes blocks of 64 along M, and all of N. Ordinary writes to A and B need a fence_async_proxy() first.
template <int M, int N, class A, class B, int Warps>
struct Wgmma {
  static constexpr bool is_async = true;
  // A warp has so many fragments, each of 16 along M by `warp_n` along N. Of each 16 by 8, a thread holds two
  // neighbours along N, and the two that lie 8 further along M.
  static constexpr int fragments = M / 16 / Warps;
  static constexpr int warp_n = N;
  // Along K, an instruction takes a slice of 32 bytes.
  static constexpr int slices = A::row_bytes / 32;
  // The instructions transpose only 16-bit elements, but can take A from registers.
  static constexpr bool needs_a_in_registers = A::outer_major && A::Element::bytes != 2;
  using Sum = typename A::Element::Sum;
  using Accumulators = Sum[fragments][warp_n / 2];

  static_assert(Warps % 4 == 0 && M % (16 * Warps) == 0, "whole warpgroups must share M evenly");
  static_assert(N % 8 == 0 && N <= 256, "wgmma takes an N of 8 to 256, in eights");
  static_assert(!B::outer_major || B::Element::bytes == 2, "wgmma transposes only 16-bit elements");

  // Where a warp's accumulators begin in the product.
  static INLINE int first_m(int warp, int fragment) { return group_m(warp, fragment) + warp % 4 * 16; }
  static INLINE int first_n(int) { return 0; }

  // Starts to add the product to the accumulators, or to replace them with it. The matrices lie `a_offset`
  // and `b_offset` bytes further into `buffer` than their layouts say.
  static INLINE void multiply(Accumulators& accumulators, unsigned buffer, int warp, int a_offset = 0,
                              int b_offset = 0, bool replaces = false) {
    static_assert(!needs_a_in_registers, "that takes multiply_through_registers()");
    FOR(slice, slices) FOR(f, fragments) {
      const int k = slice * A::k_extent / slices;
      const uint64 a = descriptor<A>(buffer, group_m(warp, f), k, a_offset);
      const uint64 b = descriptor<B>(buffer, 0, k, b_offset);
      if (replaces && slice == 0) {
        Instruction::template issue<false, A::outer_major, B::outer_major>(accumulators[f], a, b);
      } else {
        Instruction::template issue<true, A::outer_major, B::outer_major>(accumulators[f], a, b);
      }
    }
  }

  // Starts a group that adds one half of the product, for an outer-major A of floats. That half's last group
  // must have finished, since it read the same registers.
  static INLINE void multiply_through_registers(Accumulators& accumulators, const char* buffer, int warp,
                                                int half) {
    constexpr int SLICES = slices / 2;
    unsigned a[SLICES][fragments][4];
    FOR(i, SLICES) FOR(f, fragments) load_floats(buffer, first_m(warp, f), 8 * (half * SLICES + i), a[i][f]);
    begin_group();
    FOR(i, SLICES) FOR(f, fragments) {
      const uint64 b = descriptor<B>(shared_address(buffer), 0, 8 * (half * SLICES + i), 0);
      Instruction::template issue<true, false>(accumulators[f], a[i][f], b);
    }
    commit_group();
  }

  // The calls of multiply() between these two are a group.
  static INLINE void begin_group() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
  static INLINE void commit_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

  // Waits until at most `Pending` groups are in flight.
  template <int Pending>
  static INLINE void await_groups(Accumulators& accumulators) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
    fence_operands(accumulators);
  }

  // The compiler does not know that wgmma goes on writing the accumulators after it was issued. Fresh zeros
  // need this too, or they might be set again where a loop is skipped, and the assembler would serialise
  // wgmma.
  static INLINE void fence_operands(Accumulators& accumulators) {
    FOR(f, fragments) FOR(i, warp_n / 2) fence(accumulators[f][i]);
  }

 private:
  using Instruction = WgmmaInstruction<N, typename A::Element, typename B::Element>;

  // A fragment of 16 by 8. Odd lanes load their two columns in the other order, so that no two share a bank.
  static INLINE void load_floats(const char* buffer, int m, int k, unsigned (&fragment)[4]) {
    const bool is_odd = THREAD % 2 != 0;
    FOR(lower, 2) {
      const int row = m + THREAD % 32 / 4 + 8 * lower;
      const int column = THREAD % 4 + 4 * is_odd;
      const unsigned first = *(const unsigned*)(buffer + A::slot(row, column) + k * A::swizzle_bytes);
      const unsigned second = *(const unsigned*)(buffer + A::slot(row, column ^ 4) + k * A::swizzle_bytes);
      fragment[lower] = is_odd ? second : first;
      fragment[lower + 2] = is_odd ? first : second;
    }
  }

  static INLINE void fence(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
  static INLINE void fence(int& sum) { asm volatile("" : "+r"(sum)::"memory"); }

  static INLINE int group_m(int warp, int fragment) { return (warp / 4 * fragments + fragment) * 64; }

  // Addresses count 16 bytes. Rows come in groups of 8, and the modes from 1 are swizzles of 128, 64 and 32
  // bytes.
  template <class Layout>
  static INLINE uint64 descriptor(unsigned buffer, int outer, int k, int offset) {
    constexpr uint64 PANEL_PITCH = Layout::outer_major ? Layout::k_extent * 128 / 16 : 1;
    constexpr uint64 GROUP_PITCH = 8 * Layout::swizzle_bytes / 16;
    constexpr uint64 MODE = Layout::swizzle_bytes == 128 ? 1 : Layout::swizzle_bytes == 64 ? 2 : 3;
    const unsigned matrix = ((buffer & 0x3ffff) + Layout::start + outer * Layout::row_bytes) >> 4;
    const unsigned within =
        (offset + k * (Layout::outer_major ? Layout::swizzle_bytes : Layout::Element::bytes)) >> 4;
    return uint64(matrix + within) | PANEL_PITCH << 16 | GROUP_PITCH << 32 | MODE << 62;
  }
};
