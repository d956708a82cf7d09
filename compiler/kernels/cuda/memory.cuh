// Dynamic shared memory, and the loads and copies of sm_80 and later that fill it.

// The 128-byte swizzle repeats every 1024 bytes, and wgmma and TMA count them from address zero.
extern __shared__ __align__(1024) char shared[];

INLINE unsigned shared_address(const void* pointer) { return (unsigned)__cvta_generic_to_shared(pointer); }

// An ordinary load, which stays where it is written. The assembler moves read-only ones ahead of fences,
// which then wait for them, and in between the wgmma instructions, which it holds up.
template <int Bytes>
INLINE void load_if(bool exists, const void* from, unsigned* to) {
  static_assert(Bytes == 2 || Bytes == 4 || Bytes == 8 || Bytes == 16, "no load has that width");
#define LOAD_IF(condition, load) \
  "{\n.reg .pred p;\nsetp.ne.u32 p, " condition ", 0;\n@p ld.global." load ";\n}"
  FOR(word, CEIL_DIV(Bytes, 4)) to[word] = 0;
  if constexpr (Bytes == 2) {
    asm volatile(LOAD_IF("%2", "u16 %0, [%1]") : "+r"(to[0]) : "l"(from), "r"(+exists));
  } else if constexpr (Bytes == 4) {
    asm volatile(LOAD_IF("%2", "b32 %0, [%1]") : "+r"(to[0]) : "l"(from), "r"(+exists));
  } else if constexpr (Bytes == 8) {
    asm volatile(LOAD_IF("%3", "v2.b32 {%0, %1}, [%2]") : "+r"(to[0]), "+r"(to[1]) : "l"(from), "r"(+exists));
  } else {
    asm volatile(LOAD_IF("%5", "v4.b32 {%0, %1, %2, %3}, [%4]")
                 : "+r"(to[0]), "+r"(to[1]), "+r"(to[2]), "+r"(to[3])
                 : "l"(from), "r"(+exists));
  }
#undef LOAD_IF
}

INLINE void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Starts to copy sixteen bytes, or zeros, into shared memory.
template <bool ThroughL1>
INLINE void copy_if(bool exists, const void* from, unsigned to) {
  const int bytes = exists ? 16 : 0;
  if constexpr (ThroughL1) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes));
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes));
  }
}

// Makes one group of the copies that this thread has started since the last group.
INLINE void commit_copies() { asm volatile("cp.async.commit_group;"); }

// Waits until at most `Pending` of this thread's groups are in flight.
template <int Pending>
INLINE void await_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// Waits for all of this thread's copies.
INLINE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Makes this thread's ordinary writes to shared memory visible to wgmma and TMA. Hopper only.
INLINE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
