// The contraction for CPUs behind OpenCL, where barriers are dear and vectors must be spelled out. A group is
// one work-item. For each step of K it packs both operands into panels that stay in the core's cache,
// then sweeps a micro-tile of registers over them.
//
// Given: TILE_K, WIDTH (floats in a vector register), MICRO_ROWS, MICRO_VECTORS, HAS_DEPTH (whether an
// operand is padded along a third axis), and what panel_packer.cl needs.

#include "contraction/work.cl"

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
typedef JOIN(float, WIDTH) Vector;

#define MICRO_COLUMNS (MICRO_VECTORS * WIDTH)
// An extra cache line in each row of `a` keeps a micro-tile's rows out of one cache set.
#define A_PITCH (TILE_K + 16)
#define A_SLOT(row, k) ((row) * A_PITCH + (k))
#define B_SLOT(column, k) \
  (((column) / MICRO_COLUMNS * TILE_K + (k)) * MICRO_COLUMNS + (column) % MICRO_COLUMNS)

#define A_STRIP MICRO_ROWS
#define B_STRIP MICRO_COLUMNS

#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define MOST_COORDINATES LARGER(TILE_K, LARGER(A_TILE, B_TILE))

// Separate arrays let the compiler fill and read them with vector code.
typedef struct {
  index_t offset[MOST_COORDINATES], d[HAS_DEPTH ? MOST_COORDINATES : 1], h[MOST_COORDINATES],
      w[MOST_COORDINATES];
  bool unbroken[MOST_COORDINATES];
} Coordinates;

INLINE Coordinate get_coordinate(const Coordinates* coordinates, int i) {
  return coordinate_at(coordinates->offset[i], HAS_DEPTH ? coordinates->d[i] : 0, coordinates->h[i],
                       coordinates->w[i]);
}
INLINE void set_coordinate(Coordinates* coordinates, int i, Coordinate coordinate) {
  coordinates->offset[i] = coordinate.offset, coordinates->h[i] = coordinate.h,
  coordinates->w[i] = coordinate.w;
  if (HAS_DEPTH) coordinates->d[i] = coordinate.d;
}

// A run of vectors is unbroken if they follow each other in memory, and in one row of an image. Then all of
// it is inside the image if its ends are.
INLINE void mark_runs(Coordinates* coordinates, int runs, int vectors, int vector) {
  for (int run = 0; run < runs; ++run) {
    bool unbroken = true;
    for (int i = run * vectors + 1; i < (run + 1) * vectors; ++i) {
      const Coordinate before = get_coordinate(coordinates, i - 1),
                       coordinate = get_coordinate(coordinates, i);
      unbroken &= coordinate.offset == before.offset + vector && coordinate.d == before.d &&
                  coordinate.h == before.h && coordinate.w >= before.w;
    }
    coordinates->unbroken[run] = unbroken;
  }
}

#define OPERAND A
#define lower(name) a_##name
#define UPPER(name) A_##name
#include "contraction/panel_packer.cl"

#define OPERAND B
#define lower(name) b_##name
#define UPPER(name) B_##name
#include "contraction/panel_packer.cl"

// Each step starts from zero and is added to the totals, which keeps a long sum accurate.
INLINE void sweep(LOCAL const float* a, LOCAL const Vector* b, int k_count, LOCAL Vector* totals) {
  Vector accumulators[MICRO_ROWS][MICRO_VECTORS];
  FOR(r, MICRO_ROWS) FOR(v, MICRO_VECTORS) accumulators[r][v] = 0.0f;
  _Pragma("unroll 2") for (size_t k = 0; k < (size_t)k_count; ++k) {
    FOR(r, MICRO_ROWS) FOR(v, MICRO_VECTORS) accumulators[r][v] += a[A_SLOT(r, k)] * b[k * MICRO_VECTORS + v];
  }
  FOR(r, MICRO_ROWS) FOR(v, MICRO_VECTORS) totals[r * (B_TILE / WIDTH) + v] += accumulators[r][v];
}

KERNEL void cpu_gemm_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  SHARED float a_panel[A_TILE * A_PITCH];
  SHARED float b_panel[B_TILE * TILE_K];
  SHARED float totals[A_TILE * B_TILE];

  const Work work = work_at(args, BLOCK, CEIL_DIV(ROWS, A_TILE), CEIL_DIV(COLUMNS, B_TILE), 4);
  const Span span = share_of(work.k_extent, TILE_K, work.split, SPLITS);
  Coordinates a, b;
  const int rows = a_aim(args, &a, work.a, work.row_tile * A_TILE);
  const int columns = b_aim(args, &b, work.b, work.column_tile * B_TILE);
  for (int i = 0; i < rows * (B_TILE / WIDTH); ++i) ((LOCAL Vector*)totals)[i] = 0.0f;

  for (index_t k = span.begin; k < span.end; k += TILE_K) {
    const int k_count = index_min(TILE_K, span.end - k);
    a_pack(args, &a, rows, work.phase, k, k_count, a_panel);
    b_pack(args, &b, columns, work.phase, k, k_count, b_panel);
    for (int column = 0; column < columns; column += MICRO_COLUMNS) {
      for (int row = 0; row < rows; row += MICRO_ROWS) {
        sweep(a_panel + A_SLOT(row, 0), (LOCAL const Vector*)(b_panel + B_SLOT(column, 0)), k_count,
              (LOCAL Vector*)(totals + row * B_TILE + column));
      }
    }
  }

  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; column += OUT_VECTOR) {
      float values[OUT_VECTOR];
      FOR(i, OUT_VECTOR) values[i] = totals[row * B_TILE + column + i];
      store_results(args, &work, work.row_tile * A_TILE + row, work.column_tile * B_TILE + column, values);
    }
  }
}
