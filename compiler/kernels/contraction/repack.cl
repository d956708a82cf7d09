// Copies operands into the type and the layout that the tensor cores' loaders like best. One launch serves
// both operands.
//
// Given: VALUE, the type of an element on its way; STORE; and what repack_operand.cl needs for A, for B or
// for both.

#ifdef A
#define OPERAND A
#define lower(name) a_##name
#define UPPER(name) A_##name
#include "contraction/repack_operand.cl"
#endif

#ifdef B
#define OPERAND B
#define lower(name) b_##name
#define UPPER(name) B_##name
#include "contraction/repack_operand.cl"
#endif

KERNEL void repack_kernel(PARAMETERS) {
  const Args args = ARGUMENTS;
  index_t item = BLOCK * THREADS + THREAD;
#ifdef A
  if (a_repack(args, &item)) return;
#endif
#ifdef B
  b_repack(args, &item);
#endif
}
