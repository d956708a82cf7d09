// Where each target's keys start, in each line of sorted keys. A scatter with wide rows then searches once
// for each target, and not once for each vector of its results.
//
// Given: COUNT, LENGTH, TARGETS, COLUMN_BITS, KEYS and STARTS.

#include "search.cl"

KERNEL void segments_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  const index_t item = BLOCK * THREADS + THREAD;
  if (item >= COUNT) return;
  index_t line = item;
  const int64 target = take_digit(&line, TARGETS);
  STARTS[item] = count_below(KEYS + line * LENGTH, LENGTH, target << COLUMN_BITS);
}
