// What all contractions share: out[batch, row, column] = sum over k of a[batch, row, k] * b[batch, column,
// k]. Each index may stand for several axes of a tensor. An element's Coordinate is the sum of the
// Coordinates of its indices, so a kernel computes those of its rows and columns once, outside its main loop.
//
// A strided data gradient has a phase for each position modulo the stride. Each meets only some of the taps.

typedef struct {
  index_t phase, split, batch;
  index_t row_tile, column_tile;
  index_t k_extent;
  index_t first_row, end_row;  // Of the tile's group, where the tiles count from. Without groups, all rows.
  Coordinate a, b, out;        // The tensors' origins.
} Work;

// Sets the first five members. Tiles go down bands of rows, so that those that run together share operands in
// the cache.
INLINE void find_tile(Work* work, index_t index, index_t row_tiles, index_t column_tiles, index_t band_rows,
                      index_t batches, index_t splits, index_t phases) {
  index_t tile = take_digit(&index, row_tiles * column_tiles);
  work->batch = take_digit(&index, batches);
  work->split = take_digit(&index, splits);
  work->phase = phases > 1 ? index : 0;

  index_t in_band = take_digit(&tile, band_rows * column_tiles);
  const index_t height = band_rows > 1 ? index_min(band_rows, row_tiles - tile * band_rows) : 1;
  work->row_tile = tile * band_rows + take_digit(&in_band, height);
  work->column_tile = in_band;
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
