// Messages between the blocks of a cluster, on Hopper. Reading another block's memory takes a barrier before
// and one after; a message costs only its way there.

#include "cuda/memory.cuh"

// A block's `Slots` messages of `Floats` each, `Start` bytes into its shared memory. It serves once.
template <int Start, int Slots, int Floats>
struct ClusterInbox {
  static constexpr int bytes = 16 + Slots * Floats * 4;
  static_assert(Start % 16 == 0 && Floats % 4 == 0, "messages move 16 bytes at a time");

  // All threads call it, and early, so that await_opening() does not have to wait. The block must await() the
  // messages that it expects before it ends.
  static INLINE void open(int expected) {
    if (THREAD == 0) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier()) : "memory");
    // That becomes an instruction of the whole warp, which racecheck takes for another lane's.
    __syncwarp();
    if (THREAD == 0) {
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier()),
                   "r"(expected * Floats * 4)
                   : "memory");
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncwarp();
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
  }

  // All threads call it before any send().
  static INLINE void await_opening() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

  static INLINE void send(int rank, int slot, const float (&message)[Floats]) {
    unsigned theirs;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(theirs) : "r"(barrier()), "r"(rank));
    FOR(i, Floats / 4) {
      asm volatile(
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::
              "r"(theirs + 16 + 4 * (slot * Floats + 4 * i)),
          "f"(message[4 * i]), "f"(message[4 * i + 1]), "f"(message[4 * i + 2]), "f"(message[4 * i + 3]),
          "r"(theirs)
          : "memory");
    }
  }

  // Until all messages have come.
  static INLINE void await() {
    for (unsigned done = 0; !done;) {
      asm volatile(
          "{\n.reg .pred p;\nmbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], 0;\nselp.u32 "
          "%0, 1, 0, p;\n}"
          : "=r"(done)
          : "r"(barrier())
          : "memory");
    }
  }

  static INLINE const float* message(int slot) { return (const float*)(shared + Start + 16) + slot * Floats; }

 private:
  static INLINE unsigned barrier() { return shared_address(shared + Start); }
};
