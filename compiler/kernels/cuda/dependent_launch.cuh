// Programmatic dependent launch, on sm_90 and later: a kernel starts while the one before it still runs.

// Returns once the kernel before has ended and its writes can be seen. Every thread of every kernel comes
// here, so all earlier kernels have ended too, and their buffers may be written again. Only then may the next
// kernel start: at most two share the device.
INLINE void await_previous_kernel() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
#if !defined(KM_TRIGGER) || KM_TRIGGER
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
  // The compiler takes read-only loads to be free of all order, and would move them above the wait. It cannot
  // move one above a branch whose outcome is not known until then. This one is never taken.
  if (clock64() == -1) __trap();
}
