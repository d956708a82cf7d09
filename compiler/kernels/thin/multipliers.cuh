// Multiplies one step of a thin product from shared memory. The weights are the tensor cores' left operand,
// which comes from registers, and so can be unpacked on its way.

#include "cuda/mma_sync.cuh"
#include "cuda/warps.cuh"
#include "cuda/wgmma.cuh"
#include "thin/row_copier.cuh"
#include "thin/unpacking.cuh"

// A block's warps divide its columns, in fragments of 16, and each step, in slices of 32 bytes a column.
template <class Config>
struct ThinTiling {
  using Element = typename Config::X::Element;
  using Unpack = Unpacking<Element, typename Config::W>;

  static constexpr int fragments = Config::fragments, columns = 16 * fragments * Config::warps_n;
  static constexpr int rows = Config::tile_rows, row_fragments = CEIL_DIV(rows, 8);
  // In a word of weights. The activations have so many times their bytes.
  static constexpr int pairs = Unpack::pairs;
  static constexpr int slices = Config::step_bytes / 32 / Config::warps_k;
  static constexpr int slice_k = 16 * pairs, step_k = Config::step_bytes * pairs / 2;

  using WeightTile = RowTile<columns, Config::step_bytes, 1>;
  using ActivationTile = RowTile<rows, 2 * step_k, Config::wgmma ? 1 : pairs>;
  // Of each 16 columns by 8 rows, a lane holds two neighbouring rows of columns lane / 4 and lane / 4 + 8.
  using Accumulators = float[fragments][4 * row_fragments];

  static_assert(Element::bytes == 2, "the activations have 16 bits");
  static_assert(Config::threads == 32 * Config::warps_n * Config::warps_k, "every warp multiplies");
  static_assert(slices * 32 * Config::warps_k == Config::step_bytes, "the warps share a step evenly");
  static_assert(Config::k % slice_k == 0, "K is made of whole slices");

  static INLINE int warp() { return Config::wgmma ? warp_index() : THREAD / 32; }
  static INLINE int warp_k() { return Config::warps_k == 1 ? 0 : warp() / Config::warps_n; }
  static INLINE int fragment(int own) { return THREAD / 32 % Config::warps_n * fragments + own; }

  // The left operands of this warp's slice `s`, for the step that begins at `k`. `words` has each half of the
  // slice, for each of the lane's two columns.
  template <class Groups>
  static INLINE void unpack(const unsigned (&words)[4], const Groups& groups, int own_fragment, int k, int s,
                            unsigned (&weights)[pairs][4]) {
    FOR(i, pairs) FOR(j, 4) {
      const int pair = 2 * i + j / 2, half = pair / pairs, column = j % 2;
      const auto operands = groups.template of_lane<slices * slice_k>(
          fragment(own_fragment), k + warp_k() * slices * slice_k, s * slice_k + half * slice_k / 2);
      weights[i][j] = Unpack::weights(words[2 * half + column], pair % pairs, operands, column);
    }
  }
};

// By mma.sync. Any order of K will do if both operands have it: a lane takes the weights that ldmatrix gives
// it, a word of each 16 bytes, and the activations that go with those.
template <class Config>
struct WarpMultiplier : ThinTiling<Config> {
  using T = ThinTiling<Config>;
  // The steps whose stages are still read when multiply() has returned.
  static constexpr int lag = 0;

  template <class Groups>
  static INLINE void multiply(const char* weights, const char* activations, int k, const Groups& groups,
                              typename T::Accumulators& accumulators) {
    const int lane = THREAD % 32;
    FOR(s, T::slices) {
      const int slice = T::warp_k() * T::slices + s;
      if (Config::k % T::step_k != 0 && k + slice * T::slice_k >= Config::k) break;
      Words x[T::row_fragments][2];
      FOR(r, T::row_fragments) FOR(half, 2) {
        const int byte = ((2 * slice + half) * 16 + lane % 4 * 4) * T::pairs;
        x[r][half] =
            *(const Words*)(activations + T::ActivationTile::slot((8 * r + lane / 4) % T::rows, byte));
      }
      FOR(f, T::fragments) {
        const int slot = T::WeightTile::slot(16 * T::fragment(f) + lane % 16, 32 * slice + lane / 16 * 16);
        unsigned words[4], w[T::pairs][4];
        load_matrices<false>(shared_address(weights) + slot, words);
        T::unpack(words, groups, f, k, s, w);
        FOR(i, T::pairs) FOR(r, T::row_fragments) {
          const auto pair = [&](int at) { return x[r][at / T::pairs].at[at % T::pairs]; };
          mma_sync<typename T::Element>(accumulators[f] + 4 * r, w[i], pair(2 * i), pair(2 * i + 1));
        }
      }
    }
  }

  static INLINE void publish_copies() {}
  static INLINE void settle(typename T::Accumulators&) {}

 private:
  struct alignas(4 * T::pairs) Words {
    unsigned at[T::pairs];
  };
};

// By Hopper's wgmma, which reads the activations itself and so fixes the order of K: of each 8, lane t of a
// quad has weights 2 * t and 2 * t + 1. One slice is unpacked while the one before is multiplied.
template <class Config>
struct WarpgroupMultiplier : ThinTiling<Config> {
  using T = ThinTiling<Config>;
  static constexpr int lag = 1;

  static_assert(Config::warps_n % 4 == 0 && T::rows % 8 == 0, "a warpgroup shares its activations");
  static_assert(T::slices % 2 == 0 && Config::k % T::step_k == 0, "two sets of registers take turns");
  static_assert(T::pairs > 1 && Config::W::group % (T::slice_k / 2) == 0,
                "16 bytes of integers lie in one group");

  template <class Groups>
  static INLINE void multiply(const char* weights, const char* activations, int k, const Groups& groups,
                              typename T::Accumulators& accumulators) {
    FOR(s, T::slices) {
      const int slice = T::warp_k() * T::slices + s;
      unsigned words[T::fragments][4], w[T::fragments][T::pairs][4];
      FOR(f, T::fragments) FOR(j, 4) {
        const int column = 16 * T::fragment(f) + THREAD % 32 / 4 + j % 2 * 8;
        words[f][j] = own_word(weights + T::WeightTile::slot(column, 32 * slice + j / 2 * 16));
      }
      asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
      FOR(f, T::fragments) T::unpack(words[f], groups, f, k, s, w[f]);
      // Or the compiler might compute them between the instructions, and the assembler would serialise those.
      FOR(f, T::fragments) FOR(i, T::pairs) FOR(j, 4) asm volatile("" : "+r"(w[f][i][j]));
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      FOR(i, T::pairs) FOR(f, T::fragments) {
        const unsigned x =
            shared_address(activations) + T::ActivationTile::slot(0, 32 * (slice * T::pairs + i));
        WgmmaInstruction<T::rows, typename T::Element>::template issue<true, false>(accumulators[f], w[f][i],
                                                                                    descriptor(x));
      }
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    }
  }

  static INLINE void publish_copies() { fence_async_proxy(); }

  // Waits for all products. Fresh zeros need it too: see Wgmma::fence_operands().
  static INLINE void settle(typename T::Accumulators& accumulators) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    FOR(f, T::fragments) FOR(i, 4 * T::row_fragments) asm volatile("" : "+f"(accumulators[f][i])::"memory");
  }

 private:
  // Gathers this lane's weights from 16 bytes.
  static INLINE unsigned own_word(const char* chunk) {
    const unsigned t = THREAD % 4;
    if constexpr (T::pairs == 4) {
      const uint4 all = *(const uint4*)chunk;
      return __byte_perm(__byte_perm(all.x, all.y, 0x40 + 0x11 * t),
                         __byte_perm(all.z, all.w, 0x40 + 0x11 * t), 0x5410);
    } else {
      const unsigned* words = (const unsigned*)chunk + t / 2;
      return __byte_perm(words[0], words[2], 0x5410 + 0x2222 * (t % 2));
    }
  }

  // As in cuda/wgmma.cuh.
  static INLINE uint64 descriptor(unsigned address) {
    return uint64((address & 0x3ffff) >> 4) | uint64(1) << 16 | uint64(1024 / 16) << 32 | uint64(1) << 62;
  }
};
