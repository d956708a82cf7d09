// A tile's work and its results, for the portable contractions.
//
// Given: PHASES, BATCHES, ROWS, COLUMNS, SPLITS, k_extent(); for a and b, the buffer, its _TYPE and _LOAD if
// it is read, and _origin(), _outer(), _k() and _inside(); for the result OUT_ELEMENTS, OUT_VECTOR,
// out_origin(), out_row(), out_column(), out_inside() and finish().
//
// If GROUPED, each of the batch has only some of the rows, and there is group_end(). With a SCALE_BLOCK there
// are, for a and b, _scale() and _SCALE_LOAD. With INTEGER_SUMS the operands are 8-bit integers.

#include "contraction/tile_order.cl"

#if GROUPED
// The rows past the last offset are one more group, which has no terms. Tiles that are left over have no
// rows.
INLINE void place_tile(Args args, Work* work, index_t index, int tile_rows, index_t column_tiles,
                       index_t band_rows) {
  Span rows = {0, 0};
  index_t group = 0;
  while (group <= BATCHES &&
         !lies_in_next_group(&index, &rows, group < BATCHES ? group_end(args, group) : ROWS, ROWS, tile_rows,
                             column_tiles * SPLITS)) {
    ++group;
  }
  find_tile(work, index, index_max(CEIL_DIV(rows.end - rows.begin, tile_rows), 1), column_tiles, band_rows, 1,
            SPLITS, 1);
  work->batch = index_min(group, BATCHES - 1);
  work->k_extent = group < BATCHES ? k_extent(args, 0) : 0;
  work->first_row = rows.begin;
  work->end_row = rows.end;
}
#else
INLINE void place_tile(Args args, Work* work, index_t index, int tile_rows, index_t column_tiles,
                       index_t band_rows) {
  find_tile(work, index, CEIL_DIV(ROWS, tile_rows), column_tiles, band_rows, BATCHES, SPLITS, PHASES);
  work->k_extent = k_extent(args, work->phase);
  work->first_row = 0;
  work->end_row = ROWS;
}
#endif

INLINE Work work_at(Args args, index_t index, int tile_rows, index_t column_tiles, index_t band_rows) {
  Work work;
  place_tile(args, &work, index, tile_rows, column_tiles, band_rows);
  work.a = a_origin(args, work.phase, work.batch);
  work.b = b_origin(args, work.phase, work.batch);
  work.out = out_origin(args, work.phase, work.batch);
  return work;
}

#define DEFINE_LOAD_OR_ZERO(name, type, load)                                    \
  INLINE void name(GLOBAL const type* from, bool exists, int count, float* to) { \
    FOR(i, count) to[i] = 0.0f;                                                  \
    if (exists) load(from, count, to);                                           \
  }
#ifdef A
DEFINE_LOAD_OR_ZERO(a_load_or_zero, A_TYPE, A_LOAD)
#endif
#ifdef B
DEFINE_LOAD_OR_ZERO(b_load_or_zero, B_TYPE, B_LOAD)
#endif

// If PROMOTES, a kernel sums at most so many terms in a float, from a multiple of that, and adds what
// promoted() makes of it to a Total. A float holds 256 products of 8-bit integers exactly.
#if INTEGER_SUMS
#define PROMOTES 256
typedef int64 Total;
INLINE Total promoted(Args args, const Work* work, index_t row, index_t column, index_t k, float sum) {
  return (int)sum;
}
#elif SCALE_BLOCK
#define PROMOTES SCALE_BLOCK
typedef float Total;
INLINE Total promoted(Args args, const Work* work, index_t row, index_t column, index_t k, float sum) {
  const index_t block = (uindex_t)k / SCALE_BLOCK;
  float a, b;
  A_SCALE_LOAD(a_scale(args, work->batch, index_min(row, ROWS - 1), block), 1, &a);
  B_SCALE_LOAD(b_scale(args, work->batch, index_min(column, COLUMNS - 1), block), 1, &b);
  return sum * (a * b);
}
#else
typedef float Total;
#endif

// The flat index of a result, or -1 if the tile has run past the output.
INLINE index_t result_offset(Args args, const Work* work, index_t row, index_t column) {
  const Coordinate coordinate = plus(plus(work->out, out_row(args, row)), out_column(args, column));
  return row < work->end_row && column < COLUMNS && out_inside(coordinate) ? coordinate.offset : -1;
}

// Ends the work on OUT_VECTOR neighbouring results of a row, if they exist.
INLINE void store_results(Args args, const Work* work, index_t row, index_t column, Total* values) {
  const index_t offset = result_offset(args, work, row, column);
#if INTEGER_SUMS
  if (offset >= 0) finish(args, work->split * OUT_ELEMENTS + offset, 0, values);
#else
  if (offset >= 0) finish(args, work->split * OUT_ELEMENTS + offset, values);
#endif
}
