// The contraction for CPUs behind OpenCL, where barriers are dear and vectors must be spelled out. A group is
// one work-item. For each step of K it packs both operands into panels that stay in the core's cache,
// then sweeps a micro-tile of registers over them. A constant operand may have been PREPARED as panels
// instead.
//
// Given: TILE_K, WIDTH (floats in a vector register), MICRO_ROWS, MICRO_VECTORS, HAS_DEPTH (whether an
// operand is padded along a third axis), and for each operand TILE, PREPARED, and what panel_packer.cl or
// prepared_panels.cl needs.

#include "contraction/work.cl"

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
typedef JOIN(float, WIDTH) Vector;
// A buffer is aligned to no more than 16 bytes.
typedef Vector __attribute__((aligned(16))) StripVector;

// PoCL's prefetch() does nothing. A prefetch cannot fault, so its address need not exist.
#if defined(__x86_64__) || defined(__aarch64__)
#define PREFETCH(address) __builtin_prefetch((const void*)(size_t)(address))
#else
#define PREFETCH(address)
#endif

#define MICRO_COLUMNS (MICRO_VECTORS * WIDTH)
// An extra cache line in each row of `a` keeps a micro-tile's rows out of one cache set.
#define A_PITCH (TILE_K + 16)
#define A_SLOT(row, k) (A_PREPARED ? (k) * MICRO_ROWS + (row) : (row) * A_PITCH + (k))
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
#if A_PREPARED
#include "contraction/prepared_panels.cl"
#else
#include "contraction/panel_packer.cl"
#endif

#define OPERAND B
#define lower(name) b_##name
#define UPPER(name) B_##name
#if B_PREPARED
#include "contraction/prepared_panels.cl"
#define B_SPACE GLOBAL
#else
#include "contraction/panel_packer.cl"
#define B_SPACE LOCAL
#endif

// Each step starts from zero and is added to the totals, which keeps a long sum accurate. Meanwhile it
// prefetches a quarter as much as it reads of a prepared `b`, from `ahead`.
INLINE void sweep(a_Strip a, b_Strip b, b_Strip ahead, int k_count, LOCAL Vector* totals) {
  Vector accumulators[MICRO_ROWS][MICRO_VECTORS];
  FOR(r, MICRO_ROWS) FOR(v, MICRO_VECTORS) accumulators[r][v] = 0.0f;
  _Pragma("unroll 2") for (size_t k = 0; k < (size_t)k_count; ++k) {
#if B_PREPARED
    PREFETCH(ahead + k * (MICRO_COLUMNS / 4));
#endif
    FOR(r, MICRO_ROWS) FOR(v, MICRO_VECTORS) {
      accumulators[r][v] += a[A_SLOT(r, k)] * ((B_SPACE const StripVector*)b)[k * MICRO_VECTORS + v];
    }
  }
  FOR(r, MICRO_ROWS) FOR(v, MICRO_VECTORS) totals[r * (B_TILE / WIDTH) + v] += accumulators[r][v];
}

KERNEL void cpu_gemm_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  SHARED float a_panel[A_PREPARED ? 1 : A_TILE * A_PITCH];
  SHARED float b_panel[B_PREPARED ? 1 : B_TILE * TILE_K];
  SHARED float totals[A_TILE * B_TILE];
#if PROMOTES
  SHARED Total promoted_totals[A_TILE * B_TILE];
#else
#define promoted_totals totals
#endif

  const index_t column_tiles = CEIL_DIV(COLUMNS, B_TILE);
  const Work work = work_at(args, BLOCK, A_TILE, column_tiles, 4);
  const index_t height = work.end_row - work.first_row;
  if (height == 0) return;
  // There may be no more tiles than cores, so they share the strips evenly.
  Span down = share_of(height, MICRO_ROWS, work.row_tile, CEIL_DIV(height, A_TILE));
  down.begin += work.first_row, down.end += work.first_row;
  const Span across = share_of(COLUMNS, MICRO_COLUMNS, work.column_tile, column_tiles);
  const Span span = share_of(work.k_extent, TILE_K, work.split, SPLITS);
  const int rows = CEIL_DIV(down.end - down.begin, MICRO_ROWS) * MICRO_ROWS;
  const int columns = CEIL_DIV(across.end - across.begin, MICRO_COLUMNS) * MICRO_COLUMNS;

  Coordinates a, b;
  a_aim(args, &a, work.a, down.begin, rows);
  b_aim(args, &b, work.b, across.begin, columns);
  for (int i = 0; i < rows * (B_TILE / WIDTH); ++i) ((LOCAL Vector*)totals)[i] = 0.0f;
#if PROMOTES
  for (int i = 0; i < rows * B_TILE; ++i) promoted_totals[i] = 0;
#endif

  for (index_t k = span.begin; k < span.end; k += TILE_K) {
    const int k_count = index_min(TILE_K, span.end - k);
    a_pack(args, &a, rows, work.phase, k, k_count, a_panel);
    b_pack(args, &b, columns, work.phase, k, k_count, b_panel);
    for (int column = 0; column < columns; column += MICRO_COLUMNS) {
      const b_Strip strip = b_strip(args, &work, b_panel, across.begin, column, k);
      const bool is_last = column + MICRO_COLUMNS == columns;
      const b_Strip next = b_strip(args, &work, b_panel, across.begin, is_last ? 0 : column + MICRO_COLUMNS,
                                   is_last ? k + k_count : k);
      for (int row = 0; row < rows; row += MICRO_ROWS) {
        sweep(a_strip(args, &work, a_panel, down.begin, row, k), strip,
              next + row / MICRO_ROWS % 4 * k_count * (MICRO_COLUMNS / 4), k_count,
              (LOCAL Vector*)(totals + row * B_TILE + column));
      }
    }
#if PROMOTES
    for (int row = 0; row < rows; ++row) {
      for (int column = 0, i = row * B_TILE; column < columns; ++column, ++i) {
        promoted_totals[i] += promoted(args, &work, down.begin + row, across.begin + column, k, totals[i]);
        totals[i] = 0.0f;
      }
    }
#endif
  }

  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; column += OUT_VECTOR) {
      Total values[OUT_VECTOR];
      FOR(i, OUT_VECTOR) values[i] = promoted_totals[row * B_TILE + column + i];
      store_results(args, &work, down.begin + row, across.begin + column, values);
    }
  }
}
