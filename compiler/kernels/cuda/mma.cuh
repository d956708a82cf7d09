// The product of two matrices in shared memory by mma.sync, on sm_80 and later.

#include "cuda/mma_sync.cuh"
#include "cuda/traits.cuh"

// A block's first `Warps` warps multiply M rows of A with N rows of B, each a SwizzledLayout. It has the
// members of Wgmma, so that a main loop may take either, but has finished when multiply() returns.
template <int M, int N, class A, class B, int Warps>
struct Mma {
  static constexpr bool is_async = false;
  static constexpr int warps_n = N % 32 == 0 ? 2 : 1;
  // A warp has so many fragments, each of 16 along M by `warp_n` along N. Of each 16 by 8, a thread holds two
  // neighbours along N, and the two that lie 8 further along M.
  static constexpr int fragments = M / 16 / (Warps / warps_n);
  static constexpr int warp_n = N / warps_n;
  using Accumulators = typename A::Element::Sum[fragments][warp_n / 2];

  static_assert(is_same<typename A::Element, typename B::Element> || A::Element::bytes == 1,
                "only bytes may differ in their types");
  static_assert(Warps % warps_n == 0 && M % (16 * Warps / warps_n) == 0, "the warps must share M evenly");
  static_assert(!(A::outer_major || B::outer_major) || A::Element::bytes == 2,
                "ldmatrix transposes only 16-bit elements");
  static_assert(N % 16 == 0, "ldmatrix loads 16 of N at a time");

  // Where a warp's accumulators begin in the product.
  static INLINE int first_m(int warp, int fragment) { return (warp / warps_n * fragments + fragment) * 16; }
  static INLINE int first_n(int warp) { return warp % warps_n * warp_n; }

  // Adds the product to the accumulators, or replaces them with it. The matrices lie `a_offset` and
  // `b_offset` bytes further into `buffer` than their layouts say.
  static INLINE void multiply(Accumulators& accumulators, unsigned buffer, int warp, int a_offset = 0,
                              int b_offset = 0, bool replaces = false) {
    if (replaces) FOR(f, fragments) FOR(i, warp_n / 2) accumulators[f][i] = 0;
    FOR(quarter, 4) {
      const int k = quarter * A::k_extent / 4;
      unsigned a[fragments][4];
      FOR(f, fragments) load_fragment<A>(buffer + a_offset, first_m(warp, f), k, a[f]);
      FOR(j, warp_n / 16) {
        unsigned b[4];
        load_fragment<B>(buffer + b_offset, first_n(warp) + 16 * j, k, b);
        FOR(f, fragments) FOR(half, 2) {
          auto* sums = accumulators[f] + 8 * j + 4 * half;
          if constexpr (A::Element::bytes == 1) {
            mma_sync_integers<typename A::Element, typename B::Element>(sums, a[f], b[half], b[half + 2]);
          } else {
            mma_sync<typename A::Element>(sums, a[f], b[half], b[half + 2]);
          }
        }
      }
    }
  }

  static INLINE void begin_group() {}
  static INLINE void commit_group() {}
  template <int Pending>
  static INLINE void await_groups(Accumulators&) {}
  static INLINE void fence_operands(Accumulators&) {}

 private:
  // 16 of the outer index by 32 bytes of K.
  template <class Layout>
  static INLINE void load_fragment(unsigned buffer, int outer, int k, unsigned (&words)[4]) {
    const int lane = THREAD % 32;
    const int slot = Layout::outer_major
                         ? Layout::slot(outer + (lane & 8), k + lane / 16 * 8 + lane % 8)
                         : Layout::slot(outer + lane % 16, k + lane / 16 * Layout::Element::chunk);
    load_matrices<Layout::outer_major>(buffer + slot, words);
  }
};
