// Programmatic dependent launch, on sm_90 and later: a kernel starts while the one before it ends.
//
// No kernel lets the next start before its own blocks have exited. Blocks that came earlier would crowd onto
// the few units that have room for them, and stay there.

// Returns once the kernel before has ended and its writes can be seen. Every thread of every kernel comes
// here, so all earlier kernels have ended too, and their buffers may be written again.
INLINE void await_previous_kernel() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  // The compiler takes read-only loads to be free of all order, and may move them above the wait. It cannot
  // move one above a branch whose outcome is not known until then. This one is never taken.
  if (clock64() == -1) __trap();
}
