// For kernels whose warps have different roles.

// Through a shuffle, so that the compiler knows it to be the same for the whole warp.
INLINE int warp_index() { return __shfl_sync(~0u, THREAD / 32, 0); }

// A barrier among some of a block's warps.
template <int Id, int Threads>
struct NamedBarrier {
  static_assert(Id > 0 && Id < 16, "a block has 16 barriers, and __syncthreads() uses the first");
  static_assert(Threads % 32 == 0, "a barrier counts whole warps");

  static INLINE void sync() { asm volatile("bar.sync %0, %1;" ::"n"(Id), "n"(Threads) : "memory"); }
};

// Every thread of a warpgroup must call this. An increase waits until other warpgroups have given up enough.
template <int From, int To>
INLINE void change_registers() {
  static_assert(From == To || (To % 8 == 0 && To >= 24 && To <= 256),
                "setmaxnreg takes 24 to 256, in eights");
  if constexpr (To > From) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(To));
  if constexpr (To < From) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(To));
}
