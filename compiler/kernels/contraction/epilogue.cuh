// The end of a tensor-core GEMM. The accumulators go through shared memory, which turns the instructions'
// scattered fragments into whole vectors along the output, and lets the blocks of a cluster add up their
// shares in a fixed order with no second launch.

#include "cluster.cuh"
#include "contraction/shared_layout.cuh"
#include "contraction/tile_scheduler.cuh"
#include "contraction/tile_sums.cuh"

template <class Config>
class Epilogue {
  using B = typename Config::B;
  using Result = typename Config::Result;
  using Sum = typename Result::Sum;
  using Shared = SharedLayout<Config>;
  using Scheduler = TileScheduler<Config>;

  static constexpr int width = Result::vector;
  static constexpr int pitch = Shared::result_pitch;
  static constexpr int cluster = Config::cluster;
  // A thread reads 16 bytes at a time. So that neighbours read neighbours, a row holds the first halves of
  // all vectors of eight, and then the second halves.
  static constexpr int second_halves = B::tile / 2 | 4;

  static_assert(width <= 8 && B::tile % width == 0, "a row of the tile is whole vectors of at most 8");

 public:
  // Puts a warp's accumulators in shared memory.
  template <class Mma>
  static INLINE void stage(const typename Mma::Accumulators& accumulators, int warp) {
    constexpr int EIGHT_ROWS = 8 * pitch;
    constexpr int EIGHT_COLUMNS = width < 8 ? 8 : 4;
    FOR(f, Mma::fragments) {
      const int m = Mma::first_m(warp, f) + THREAD % 32 / 4;
      const int n = Mma::first_n(warp) + THREAD % 4 * 2;
      float* first = Config::swapped ? staged(n, m) : staged(m, n);
      FOR(i, Mma::warp_n / 8) FOR(half, 2) {
        const float pair[] = {word_of(accumulators[f][4 * i + 2 * half]),
                              word_of(accumulators[f][4 * i + 2 * half + 1])};
        if constexpr (Config::swapped) {
          first[half * EIGHT_COLUMNS + i * EIGHT_ROWS] = pair[0];
          first[half * EIGHT_COLUMNS + i * EIGHT_ROWS + pitch] = pair[1];
        } else {
          *(float2*)&first[half * EIGHT_ROWS + i * EIGHT_COLUMNS] = make_float2(pair[0], pair[1]);
        }
      }
    }
  }

  // Ends the work on this block's share of what is staged. `thread` counts among the `Threads` that do.
  template <int Threads>
  static INLINE void store(Args args, const Work& work, unsigned thread) {
    finish_tile<Config, Threads, cluster>(args, work, thread,
                                          [](int row, int column, bool wanted, Sum* values) {
                                            read_sums(staged(row, column), wanted, values);
                                          });
  }

  // Every thread of the cluster must call this, once it has staged whatever accumulators it has. The first
  // `Threads` of each block store.
  template <int Threads>
  static INLINE void sync_and_store(Args args, const Work& work) {
    if constexpr (cluster > 1) {
      share_with_cluster();
      store<Threads>(args, work, THREAD);
      leave_cluster();
    } else {
      BARRIER();
      store<Threads>(args, work, THREAD);
    }
  }

 private:
  // A sum of integers is staged as the float with its bits.
  static INLINE float word_of(float sum) { return sum; }
  static INLINE float word_of(int sum) { return __int_as_float(sum); }
  static INLINE Sum sum_in(float word) { return is_same<Sum, float> ? (Sum)word : (Sum)__float_as_int(word); }

  static INLINE float* staged(int row, unsigned column) {
    const int slot = width < 8 ? column : column / 8 * 4 + column % 4 + column / 4 % 2 * second_halves;
    return Shared::results() + row * pitch + slot;
  }

  // Sums one vector over the tiles of the cluster. Nothing waits for a load whose value goes unused, and the
  // block that it reads may be gone when it arrives. So what is not `wanted` is read from this block alone.
  static INLINE void read_sums(const float* vector, bool wanted, Sum* values) {
    FOR(rank, cluster) {
      const float* from = vector;
      if constexpr (cluster > 1) from = in_block(from, wanted ? rank : Scheduler::cluster_rank());
      float share[width];
      FOR(i, width / 4) load_shared4(from + i * second_halves, share + 4 * i);
      FOR(i, width % 4) share[i] = from[i];
      FOR(i, width) values[i] = rank == 0 ? sum_in(share[i]) : values[i] + sum_in(share[i]);
    }
  }
};
