// How many of these ascending keys are below `key`.
INLINE index_t count_below(GLOBAL const int64* keys, index_t count, int64 key) {
  index_t below = 0;
  while (count > 0) {
    const index_t middle = count / 2;
    const bool passes = keys[below + middle] < key;
    below += passes ? middle + 1 : 0;
    count = passes ? count - middle - 1 : middle;
  }
  return below;
}
