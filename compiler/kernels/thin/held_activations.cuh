// Activations that a block computes itself, as through a norm or a gate, and holds in shared memory. With so
// few rows that takes less time than a launch would, and the first weights arrive meanwhile.
//
// Config::X: `sums`, and compute(args, pass, row, k, sums, values), which gives eight values. Those of each
// of the first `sums` passes are added up over the row, and those of the last are the activations.

#include "thin/row_copier.cuh"
#include "thin/unpacking.cuh"

// A RowTile for each of `Steps` steps, from `Start` bytes into shared memory.
template <class Config, class Tile, int Steps, int Start>
struct HeldActivations {
  using X = typename Config::X;
  static constexpr int warps = Config::threads / 32, step_k = Tile::row_bytes / 2;
  static constexpr int tiles_bytes = Steps * Tile::bytes;
  static constexpr int bytes = tiles_bytes + CEIL_DIV(X::sums * Tile::rows * warps, 4) * 16;

  static_assert(Config::k % 8 == 0 && Start % 128 == 0, "activations go in swizzled chunks of eight");

  static INLINE const char* tile(int step) { return shared + Start + step * Tile::bytes; }

  // `row(r)` is the product's row for one of the block's. A barrier must follow.
  template <class Row>
  static INLINE void fill(Args args, const Row& row, int first_k) {
    float sums[Tile::rows][X::sums + 1];
    FOR(pass, X::sums) add_up(args, row, pass, sums);
    FOR(r, Tile::rows) {
      for_vectors<Steps * step_k>([&](int k) {
        if (Config::k % (Steps * step_k) != 0 && first_k + k >= Config::k) return;
        float values[8];
        X::compute(args, X::sums, row(r), first_k + k, sums[r], values);
        using Pair = Pairs<typename X::Element>;
        *(uint4*)(tile(k / step_k) + Tile::slot(r, k % step_k * 2)) =
            make_uint4(Pair::of(values[0], values[1]), Pair::of(values[2], values[3]),
                       Pair::of(values[4], values[5]), Pair::of(values[6], values[7]));
      });
    }
  }

 private:
  template <int Length, class Each>
  static INLINE void for_vectors(const Each& each) {
    constexpr int stride = 8 * Config::threads;
#pragma unroll 4
    for (int turn = 0; turn < CEIL_DIV(Length, stride); ++turn) {
      const int k = turn * stride + 8 * THREAD;
      if (Length % stride == 0 || k < Length) each(k);
    }
  }

  template <class Row>
  static INLINE void add_up(Args args, const Row& row, int pass, float (&sums)[Tile::rows][X::sums + 1]) {
    float* of_warps = (float*)(shared + Start + tiles_bytes) + pass * Tile::rows * warps;
    FOR(r, Tile::rows) {
      float sum = 0.0f;
      for_vectors<Config::k>([&](int k) {
        float terms[8];
        X::compute(args, pass, row(r), k, sums[r], terms);
        FOR(i, 8) sum += terms[i];
      });
      FOR(level, 5) sum += __shfl_xor_sync(~0u, sum, 1 << level);
      if (THREAD % 32 == 0) of_warps[r * warps + THREAD / 32] = sum;
    }
    __syncthreads();
    FOR(r, Tile::rows) {
      sums[r][pass] = of_warps[r * warps];
      FOR(warp, warps - 1) sums[r][pass] += of_warps[r * warps + warp + 1];
    }
  }
};
