// Programmatic dependent launch, on sm_90 and later: a kernel starts while the one before it still runs.

// Returns once the kernel before has ended and its writes can be seen. Every thread of every kernel comes
// here, so all earlier kernels have ended too, and their buffers may be written again. Only then may the next
// kernel start: at most two share the device.
INLINE void await_previous_kernel() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
  // The compiler takes read-only loads to be free of all order, and would move them above the wait. It cannot
  // move one above a branch whose outcome is not known until then. This one is never taken.
  if (clock64() == -1) __trap();
}

// Each of the `first_blocks`, which may start early, asks L2 for the start of its share of a buffer, up to
// `budget` bytes in all. That is safe before the wait, since all writes go through L2.
INLINE void prefetch_share(const void* buffer, int64 bytes, unsigned budget, unsigned first_blocks) {
  constexpr int LINE = 128;
  if (THREAD > 0 || blockIdx.x >= first_blocks) return;
  const int lines = bytes / LINE < 1 << 30 ? bytes / LINE : 1 << 30;
  const int share = CEIL_DIV(lines, gridDim.x);
  const int first = blockIdx.x * share;
  const int count = min(min(share, lines - first), (int)(budget / LINE / min(gridDim.x, first_blocks)));
  if (count <= 0) return;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"((const char*)buffer + (int64)first * LINE), "r"(count * LINE));
}
