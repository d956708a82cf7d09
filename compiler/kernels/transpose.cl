// Elementwise work in which one input's fastest axis is not the results'. A tile of it is read along its own,
// turned in shared memory, and finished along the results', so that both sides move whole cache lines.
//
// Given for each side, IN and OUT: the EXTENT of its fastest axis, with the TILE and VECTOR along it, and its
// PITCH along the other side's axis. Also IN and LOAD, finish(), and in_origin() and out_origin() over the
// other axes.

#define READS (IN_TILE / IN_VECTOR * OUT_TILE)
#define WRITES (OUT_TILE / OUT_VECTOR * IN_TILE)

KERNEL void transpose_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  // The odd pitch spreads a column over all banks.
  SHARED float tile[OUT_TILE][IN_TILE + 1];

  index_t plane = BLOCK;
  const index_t out_first = take_digit(&plane, CEIL_DIV(OUT_EXTENT, OUT_TILE)) * OUT_TILE;
  const index_t in_first = take_digit(&plane, CEIL_DIV(IN_EXTENT, IN_TILE)) * IN_TILE;
  const index_t from = in_origin(args, plane);
  const index_t to = out_origin(args, plane);

  FOR(pass, CEIL_DIV(READS, THREADS)) {
    const int item = pass * THREADS + THREAD;
    const int i = item % (IN_TILE / IN_VECTOR) * IN_VECTOR;
    const int o = item / (IN_TILE / IN_VECTOR);
    float values[IN_VECTOR];
    LOAD(IN + from + index_min(out_first + o, OUT_EXTENT - 1) * IN_PITCH +
             index_min(in_first + i, IN_EXTENT - IN_VECTOR),
         IN_VECTOR, values);
    if (READS % THREADS == 0 || item < READS) FOR(v, IN_VECTOR) tile[o][i + v] = values[v];
  }
  BARRIER();

  FOR(pass, CEIL_DIV(WRITES, THREADS)) {
    const int item = pass * THREADS + THREAD;
    const int o = item % (OUT_TILE / OUT_VECTOR) * OUT_VECTOR;
    const int i = item / (OUT_TILE / OUT_VECTOR);
    if (item < WRITES && in_first + i < IN_EXTENT && out_first + o < OUT_EXTENT) {
      float values[OUT_VECTOR];
      FOR(v, OUT_VECTOR) values[v] = tile[o + v][i];
      finish(args, to + (in_first + i) * OUT_PITCH + out_first + o, values);
    }
  }
}
