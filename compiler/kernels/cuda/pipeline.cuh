// A circular buffer of stages between producer and consumer warps, on Hopper. Each stage has two mbarriers:
// `full` counts what has landed in it, and `empty` the consumers that are done with it.

#include "cuda/memory.cuh"

// One thread's position in the pipeline, whose barriers lie `Start` bytes into shared memory. The stages'
// data is the kernel's to lay out.
template <int Stages, int Start>
struct Pipeline {
  static constexpr int bytes = 16 * Stages;

  static_assert(Start % 8 == 0, "an mbarrier is aligned to 8 bytes");

  int stage = 0;
  unsigned phase = 0;

  // With the arrivals that fill a stage, and those that empty it. A barrier of the block must follow.
  template <int Producers, int Consumers>
  static INLINE void init() {
    if (THREAD > 0) return;
    FOR(stage, Stages) {
      const Pipeline at{stage};
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(at.full_barrier()), "n"(Producers));
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(at.empty_barrier()), "n"(Consumers));
    }
    fence_async_proxy();
  }

  INLINE unsigned full_barrier() const { return shared_address(shared) + Start + stage * 16; }
  INLINE unsigned empty_barrier() const { return full_barrier() + 8; }

  INLINE void producer_acquire() const { await(empty_barrier(), phase ^ 1); }
  INLINE void producer_commit() const { arrive(full_barrier()); }
  // In place of producer_commit(): the stage is full once TMA has brought so many bytes.
  template <int Bytes>
  INLINE void producer_expect() const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(full_barrier()), "n"(Bytes)
                 : "memory");
  }

  INLINE void consumer_wait() const { await(full_barrier(), phase); }
  // Takes a stage's empty_barrier(), since a consumer may have moved on while wgmma still read that stage.
  static INLINE void consumer_release(unsigned empty_barrier) { arrive(empty_barrier); }
  // The same on behalf of so many threads.
  static INLINE void consumer_release(unsigned empty_barrier, unsigned count) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0], %1;" ::"r"(empty_barrier), "r"(count) : "memory");
  }

  // The same for a block of the cluster, whose producer fills this block's stages too.
  static INLINE void consumer_release_in(int rank, unsigned empty_barrier) {
    asm volatile(
        "{\n.reg .b32 there;\nmapa.shared::cluster.u32 there, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [there];\n}" ::"r"(empty_barrier),
        "r"(rank)
        : "memory");
  }
  // Waits until all stages are empty. A block may not end while another can still release one of them.
  INLINE void producer_drain() { FOR(i, Stages) producer_acquire(), advance(); }

  template <int Count = 1>
  INLINE void advance() {
    static_assert(Count <= Stages, "a barrier's parity tells only one phase from the next");
    stage += Count;
    if (stage >= Stages) stage -= Stages, phase ^= 1;
  }

 private:
  static INLINE void arrive(unsigned barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
  }

  static INLINE void await(unsigned barrier, unsigned parity) {
    asm volatile(
        "{\n.reg .pred done;\nagain:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again;\n}" ::"r"(barrier),
        "r"(parity)
        : "memory");
  }
};
