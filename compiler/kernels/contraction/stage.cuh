// How the tensor-core kernels keep operands in shared memory. A stage holds one STEP of K for both
// operands, as rows of 128 bytes whose 16-byte chunks are swizzled: the layout that wgmma and TMA both know,
// and that ldmatrix reads with no bank conflicts.
//
// Given: STAGES, BAND_ROWS, SWAPPED, SPLIT_FLOATS, CONSUMERS (the threads that hold accumulators), and for
// each operand TILE, EXTENT and OUTER_MAJOR.

#include "ampere.cuh"
#include "cluster.cuh"
#include "contraction/work.cl"

constexpr int ROW_BYTES = 128;
constexpr int STEP = ROW_BYTES / sizeof(element_t);
// A strict float32 is held as two tf32 numbers, in two tiles: see split_floats.cuh.
enum { HIGH, LOW };
constexpr int PARTS = SPLIT_FLOATS ? 2 : 1;
constexpr int STAGE_BYTES = PARTS * (A_TILE + B_TILE) * ROW_BYTES;

extern __shared__ __align__(1024) char shared[];

template <int Tile, bool OuterMajor, int Start>
struct TileLayout {
  static constexpr int tile = Tile;
  // A row runs along the outer index and not K, and the tile is panels of STEP rows. 16-bit types
  // only.
  static constexpr bool outer_major = OuterMajor;
  static constexpr int start = Start;
  static constexpr int part_bytes = Tile * ROW_BYTES;

  // The byte offset of an element in a stage.
  static INLINE int slot(int outer, int k) {
    const int row = OuterMajor ? outer / STEP * STEP + k : outer;
    const int column = OuterMajor ? outer % STEP : k;
    return Start + row * ROW_BYTES + (column * (int)sizeof(element_t) ^ (row & 7) << 4);
  }
};

#define DESCRIBE_OPERAND(Name, UPPER, lower, start)                                         \
  struct Name : TileLayout<UPPER##_TILE, UPPER##_OUTER_MAJOR, start> {                      \
    static INLINE const element_t* tensor(Args args) { return UPPER; }                      \
    static INLINE index_t extent(Args args) { return UPPER##_EXTENT; }                      \
    static INLINE Coordinate outer(Args args, index_t i) { return lower##_outer(args, i); } \
    static INLINE Coordinate along_k(Args args, index_t phase, index_t k) {                 \
      return lower##_k(args, phase, k);                                                     \
    }                                                                                       \
    static INLINE bool inside(Coordinate coordinate) { return lower##_inside(coordinate); } \
  }
DESCRIBE_OPERAND(OperandA, A, a, 0);
DESCRIBE_OPERAND(OperandB, B, b, PARTS * A_TILE * ROW_BYTES);

// The instructions' M side comes in large blocks and their N side in small ones, so either operand may be M.
#if SWAPPED
using SideM = OperandB;
using SideN = OperandA;
#else
using SideM = OperandA;
using SideN = OperandB;
#endif

// Through a shuffle, so that the compiler knows it to be the same for the whole warp.
INLINE int warp_index() { return __shfl_sync(~0u, THREAD / 32, 0); }

// The blocks of a cluster share one tile, and each takes a part of its K.
INLINE Work tile_work(Args args, index_t block = BLOCK) {
  return work_at(args, (uindex_t)block / CLUSTER, CEIL_DIV(ROWS, A_TILE), CEIL_DIV(COLUMNS, B_TILE),
                 BAND_ROWS);
}
INLINE Span tile_share(Args args, const Work& work, index_t whole, int step) {
  return share_of(whole, step, work.split * CLUSTER + cluster_rank(), SPLITS * CLUSTER);
}
