// Copies operands into the layout that the tensor cores' loaders like best: [outer, length, inner] becomes
// [outer, inner, padded], with zeros after `length`. One launch serves both operands.
//
// Given: COPIES, the calls of repack() for a thread's `item`.

// Moves the item's vector if this tensor has it, and otherwise counts the tensor's vectors off the item.
// `run` neighbouring threads write one piece of the result, and the next ones read the next inner elements.
INLINE bool repack(index_t* item, int vector, int run, GLOBAL const element_t* from, GLOBAL element_t* to,
                   index_t outer, index_t length, index_t inner, index_t padded) {
  const index_t runs = CEIL_DIV(padded, run * vector);
  if (*item >= outer * runs * inner * run) {
    *item -= outer * runs * inner * run;
    return false;
  }
  index_t first = take_digit(item, run) * vector;
  const index_t within = take_digit(item, inner);
  first += take_digit(item, runs) * (run * vector);
  if (first >= padded) return true;

  float values[8];
  FOR(i, vector) {
    values[i] = 0.0f;
    if (first + i < length)
      load_elements(from + ((*item * length + first + i) * inner + within), 1, values + i);
  }
  store_elements(to + ((*item * inner + within) * padded + first), vector, values);
  return true;
}

KERNEL void repack_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  index_t item = BLOCK * THREADS + THREAD;
  (void)(COPIES);
}
