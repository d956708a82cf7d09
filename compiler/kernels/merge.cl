// One pass of a merge sort of distinct keys, in lines of LENGTH. Sorted runs of RUN keys are merged WAYS at a
// time: each thread counts the smaller keys in the runs beside its own, and so knows its place without any
// barrier.
//
// Given: COUNT, LENGTH, RUN, WAYS, IN and OUT.

#include "search.cl"

KERNEL void merge_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  const index_t item = BLOCK * THREADS + THREAD;
  if (item >= COUNT) return;
  const int64 key = IN[item];
  const index_t column = (uindex_t)item % LENGTH;
  const index_t line = item - column;
  const index_t start = (uindex_t)column / RUN / WAYS * WAYS * RUN;

  index_t place = start;
  for (index_t run = start, way = 0; way < WAYS && run < LENGTH; run += index_min(RUN, LENGTH - run), ++way)
    place += count_below(IN + line + run, index_min(RUN, LENGTH - run), key);
  OUT[line + place] = key;
}
