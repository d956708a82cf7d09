// What all contractions share: out[batch, row, column] = sum over k of a[batch, row, k] *
// b[batch, column, k]. Each index may stand for several axes of a tensor. An element's Coordinate is the sum
// of the Coordinates of its indices, so a kernel computes those of its rows and columns once, outside its
// main loop.
//
// Given: PHASES, BATCHES, ROWS, COLUMNS, SPLITS, k_extent(); for a and b, the buffer and _origin(), _outer(),
// _k() and _inside(); for the result OUT, STORE, OUT_ELEMENTS, OUT_VECTOR, out_origin(), out_row(),
// out_column(), out_inside() and epilogue().
//
// A strided data gradient has a phase for each position modulo the stride. Each meets only some of the taps.

typedef struct {
  index_t phase, split;
  index_t row_tile, column_tile;
  index_t k_extent;
  Coordinate a, b, out;
} Work;

// Tiles go down bands of rows, so that those that run together share operands in the cache.
INLINE Work work_at(Args args, index_t index, index_t row_tiles, index_t column_tiles, index_t band_rows) {
  Work work;
  index_t tile = take_digit(&index, row_tiles * column_tiles);
  const index_t batch = take_digit(&index, BATCHES);
  work.split = take_digit(&index, SPLITS);
  work.phase = PHASES > 1 ? index : 0;

  index_t in_band = take_digit(&tile, band_rows * column_tiles);
  const index_t height = band_rows > 1 ? index_min(band_rows, row_tiles - tile * band_rows) : 1;
  work.row_tile = tile * band_rows + take_digit(&in_band, height);
  work.column_tile = in_band;

  work.k_extent = k_extent(args, work.phase);
  work.a = a_origin(args, work.phase, batch);
  work.b = b_origin(args, work.phase, batch);
  work.out = out_origin(args, work.phase, batch);
  return work;
}

typedef struct {
  index_t begin, end;
} Span;

// One of `parts` shares of a length, cut at multiples of `step`. It may be empty.
INLINE Span share_of(index_t whole, int step, index_t part, index_t parts) {
  const index_t length = CEIL_DIV((uindex_t)CEIL_DIV(whole, step), (uindex_t)parts) * step;
  const Span span = {part * length, index_min(part * length + length, whole)};
  return span;
}

INLINE void load_or_zero(GLOBAL const element_t* from, bool exists, int count, float* to) {
  FOR(i, count) to[i] = 0.0f;
  if (exists) load_elements(from, count, to);
}

// The offset of a result in the output, or -1 if the tile has run past it.
INLINE index_t result_offset(Args args, const Work* work, index_t row, index_t column) {
  const Coordinate coordinate = plus(plus(work->out, out_row(args, row)), out_column(args, column));
  return row < ROWS && column < COLUMNS && out_inside(coordinate) ? coordinate.offset : -1;
}

INLINE void store_finished(Args args, const Work* work, index_t offset, const float* values) {
  STORE(OUT + work->split * OUT_ELEMENTS + offset, OUT_VECTOR, values);
}

// Ends the work on OUT_VECTOR neighbouring results of a row, if they exist.
INLINE void store_results(Args args, const Work* work, index_t row, index_t column, float* values) {
  const index_t offset = result_offset(args, work, row, column);
  if (offset < 0) return;
  epilogue(args, offset, values);
  store_finished(args, work, offset, values);
}
