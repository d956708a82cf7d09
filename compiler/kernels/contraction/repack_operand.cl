// Copies one operand of repack.cl: [OUTER, LENGTH, INNER], with any strides, becomes a dense
// [OUTER, INNER, PADDED] with zeros after LENGTH.
// Included once for each operand: lower(x) and UPPER(X) put the operand's name before a name.
//
// Given for the operand: those sizes, LOAD, COPY, VECTOR and RUN; and where its elements lie: ORIGIN,
// outer(), STRIDE and inner().

// Moves the item's vector if this operand has it, and otherwise counts the operand's vectors off the item.
// RUN neighbouring threads write one piece of the copy, and the next ones read the next inner elements.
INLINE bool lower(repack)(Args args, index_t* item) {
  const index_t runs = CEIL_DIV(UPPER(PADDED), UPPER(RUN) * UPPER(VECTOR));
  const index_t items = runs * UPPER(OUTER) * UPPER(INNER) * UPPER(RUN);
  if (*item >= items) {
    *item -= items;
    return false;
  }
  index_t first = take_digit(item, UPPER(RUN)) * UPPER(VECTOR);
  const index_t inner = take_digit(item, UPPER(INNER));
  first += take_digit(item, runs) * (UPPER(RUN) * UPPER(VECTOR));
  if (first >= UPPER(PADDED)) return true;

  const index_t line = UPPER(ORIGIN) + lower(outer)(args, *item) + lower(inner)(args, inner);
  VALUE values[UPPER(VECTOR)];
  FOR(i, UPPER(VECTOR)) {
    values[i] = 0;
    if (first + i < UPPER(LENGTH)) UPPER(LOAD)(OPERAND + (line + (first + i) * UPPER(STRIDE)), 1, values + i);
  }
  STORE(UPPER(COPY) + ((*item * UPPER(INNER) + inner) * UPPER(PADDED) + first), UPPER(VECTOR), values);
  return true;
}

#undef OPERAND
#undef lower
#undef UPPER
