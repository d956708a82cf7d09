// The end of a tensor-core GEMM. The accumulators go through shared memory, which turns the instructions'
// scattered fragments into whole vectors along the output, and lets the blocks of a cluster add up their
// shares in a fixed order with no second launch.
//
// Config::Result: vector, elements(), row(), column(), inside(), Results, epilogue() and store().

#include "cluster.cuh"
#include "contraction/shared_layout.cuh"
#include "contraction/tile_scheduler.cuh"

template <class Config>
class Epilogue {
  using A = typename Config::A;
  using B = typename Config::B;
  using Result = typename Config::Result;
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
        const float* pair = &accumulators[f][4 * i + 2 * half];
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
    constexpr int ROW_VECTORS = B::tile / width;
    constexpr int VECTORS = A::tile * ROW_VECTORS;
    // A thread that stays in one column works out its coordinate there only once.
    constexpr bool STAYS = Threads >= ROW_VECTORS;
    constexpr int ACTIVE = STAYS ? Threads / ROW_VECTORS * ROW_VECTORS : Threads;
    // Several at a time, so that their loads are in flight together.
    constexpr int BATCH = VECTORS >= 4 * cluster * ACTIVE ? 4 : VECTORS > cluster * ACTIVE ? 2 : 1;
    if (thread >= ACTIVE) return;

#pragma unroll 1
    for (int first = Scheduler::cluster_rank() * ACTIVE; first < VECTORS; first += BATCH * cluster * ACTIVE) {
      float values[BATCH][width];
      index_t offsets[BATCH];
      FOR(i, BATCH) {
        const unsigned vector = first + i * cluster * ACTIVE + thread;
        const int column = (STAYS ? thread : vector) % ROW_VECTORS * width;
        const int row = vector / ROW_VECTORS;
        const bool in_tile = VECTORS % (BATCH * cluster * ACTIVE) == 0 || row < A::tile;
        offsets[i] = in_tile ? offset_of(args, work, work.row_tile * A::tile + row,
                                         work.column_tile * B::tile + column)
                             : -1;
        read_sums(staged(in_tile ? row : 0, column), offsets[i] >= 0, values[i]);
      }
      typename Result::Results results[BATCH];
      FOR(i, BATCH) Result::epilogue(args, index_max(offsets[i], 0), values[i], &results[i]);
      FOR(i, BATCH) {
        if (offsets[i] >= 0)
          Result::store(args, work.split * Result::elements(args) + offsets[i], &results[i]);
      }
    }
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
  static INLINE float* staged(int row, unsigned column) {
    const int slot = width < 8 ? column : column / 8 * 4 + column % 4 + column / 4 % 2 * second_halves;
    return Shared::results() + row * pitch + slot;
  }

  // The flat index of a result, or -1 if the tile has run past the output.
  static INLINE index_t offset_of(Args args, const Work& work, index_t row, index_t column) {
    const Coordinate at = plus(plus(work.out, Result::row(args, row)), Result::column(args, column));
    const index_t rows = A::extent(args), columns = B::extent(args);
    return row < rows && column < columns && Result::inside(at) ? at.offset : -1;
  }

  // Sums one vector over the tiles of the cluster. Nothing waits for a load whose value goes unused, and the
  // block that it reads may be gone when it arrives. So what is not `wanted` is read from this block alone.
  static INLINE void read_sums(const float* vector, bool wanted, float* values) {
    FOR(rank, cluster) {
      const float* from = vector;
      if constexpr (cluster > 1) from = in_block(from, wanted ? rank : Scheduler::cluster_rank());
      float share[width];
      FOR(i, width / 4) load_shared4(from + i * second_halves, share + 4 * i);
      FOR(i, width % 4) share[i] = from[i];
      FOR(i, width) values[i] = rank == 0 ? share[i] : values[i] + share[i];
    }
  }
};
