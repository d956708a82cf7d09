// A stage of a tensor-core GEMM: one step of K for both operands, in shared memory.
//
// Config: swapped, split_floats, row_bytes and consumers, the threads that hold accumulators; in A and B,
// Element, tile and outer_major.

#include "cuda/element.cuh"
#include "cuda/swizzled_layout.cuh"
#include "cuda/traits.cuh"

// An operand's part of Config, with where its tile lies in a stage. A strict float32 is held as two tf32
// numbers, in two tiles: see split_floats.cuh.
template <class Operand, bool Split, int Start, int RowBytes>
struct StagedOperand : Operand {
  static constexpr int tile_bytes = Operand::tile * Operand::Element::bytes;
  using Layout = SwizzledLayout<typename Operand::Element, Operand::outer_major, Start, RowBytes,
                                (!Operand::outer_major ? RowBytes
                                 : tile_bytes < 128    ? tile_bytes
                                                       : 128)>;
  static constexpr bool split = Split;
  // From a high part to its low part.
  static constexpr int low_offset = Operand::tile * Layout::row_bytes;
  static constexpr int end = Start + (Split ? 2 : 1) * low_offset;

  static_assert(!Split || is_same<typename Operand::Element, Float32>, "only float32 is split");
  static_assert(!Operand::outer_major || Operand::tile % Layout::panel_extent == 0,
                "an outer-major tile is made of whole panels");
};

template <class Config>
struct Stage {
  using A = StagedOperand<typename Config::A, Config::split_floats, 0, Config::row_bytes>;
  using B = StagedOperand<typename Config::B, Config::split_floats, A::end, Config::row_bytes>;
  // The instructions' M comes in large blocks and their N in small ones, so either operand may be M.
  using M = Conditional<Config::swapped, B, A>;
  using N = Conditional<Config::swapped, A, B>;

  static constexpr int k_extent = A::Layout::k_extent;
  static constexpr int bytes = B::end;

  static_assert(B::Layout::k_extent == k_extent, "both operands must take the same step along K");
  static_assert(bytes % 1024 == 0, "each stage begins where the widest swizzle does");

  // `Kind` is Mma or Wgmma.
  template <template <int, int, class, class, int> class Kind>
  using MmaOf = Kind<M::tile, N::tile, typename M::Layout, typename N::Layout, Config::consumers / 32>;

  // Starts one group that adds the stage's products to the accumulators. Split floats replace them instead.
  template <class Mma>
  static INLINE void multiply(typename Mma::Accumulators& accumulators, unsigned stage, int warp) {
    Mma::begin_group();
    if constexpr (Config::split_floats) {
      Mma::multiply(accumulators, stage, warp, M::low_offset, 0, /*replaces=*/true);
      Mma::multiply(accumulators, stage, warp, 0, N::low_offset);
    }
    Mma::multiply(accumulators, stage, warp);
    Mma::commit_group();
  }
};
