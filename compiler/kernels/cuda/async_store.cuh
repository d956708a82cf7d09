// How results leave a block on Hopper: from fragments into shared memory, and from there by TMA.

// The reverse of load_matrices(): lane 8 * i + j names row j of matrix i, which comes from words[i].
template <bool Transposed>
INLINE void store_matrices(unsigned row, const unsigned (&words)[4]) {
#define STORE_MATRICES(transposed)                                                                          \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" transposed ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), \
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]))
  if constexpr (Transposed) {
    STORE_MATRICES(".trans");
  } else {
    STORE_MATRICES("");
  }
#undef STORE_MATRICES
}

// Starts to copy from shared to global memory, all in multiples of 16 bytes. Those who wrote there need a
// fence_async_proxy() first.
INLINE void store_bulk(void* to, unsigned from, unsigned bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to), "r"(from), "r"(bytes)
               : "memory");
}

// Waits until this thread's copies have read their shared memory.
INLINE void await_bulk_stores() {
  asm volatile("cp.async.bulk.commit_group;\ncp.async.bulk.wait_group.read 0;" ::: "memory");
}
