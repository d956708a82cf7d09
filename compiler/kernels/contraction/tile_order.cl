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

// An offset counts as no less than those before it and no more than the rows, whatever it is.
INLINE index_t clamped_offset(int64 offset, index_t previous, index_t rows) {
  return offset < previous ? previous : offset > rows ? rows : (index_t)offset;
}

// Where the rows come in groups, each starts a new tile, and `across` tiles lie side by side. This moves
// `group` on to the rows that end at `offset`. Unless `tile` is one of theirs, it is counted from their end
// instead.
INLINE bool lies_in_next_group(index_t* tile, Span* group, int64 offset, index_t rows, int tile_rows,
                               index_t across) {
  group->begin = group->end;
  group->end = clamped_offset(offset, group->begin, rows);
  const index_t tiles = CEIL_DIV(group->end - group->begin, tile_rows) * across;
  if (*tile < tiles) return true;
  *tile -= tiles;
  group->begin = group->end;
  return false;
}
