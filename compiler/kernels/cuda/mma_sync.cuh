// The warp-wide tensor-core instructions of sm_80 and later, whose operands are in registers.

#include "cuda/element.cuh"
#include "cuda/traits.cuh"

// Four matrices of eight rows of 16 bytes. Lane 8 * i + j names row j of matrix i, which goes to words[i].
template <bool Transposed>
INLINE void load_matrices(unsigned row, unsigned (&words)[4]) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(row));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(row));
  }
}

// The text of inline assembly must be a literal.
#define MMA_SYNC(Element, floats, halves, ...)                                       \
  if constexpr (is_same<Element, Float32>) {                                         \
    asm("mma.sync.aligned.m16n8k" #floats ".row.col.f32.tf32.tf32.f32" __VA_ARGS__); \
  } else if constexpr (is_same<Element, Float16>) {                                  \
    asm("mma.sync.aligned.m16n8k" #halves ".row.col.f32.f16.f16.f32" __VA_ARGS__);   \
  } else {                                                                           \
    static_assert(is_same<Element, BFloat16>, "no instruction for this type");       \
    asm("mma.sync.aligned.m16n8k" #halves ".row.col.f32.bf16.bf16.f32" __VA_ARGS__); \
  }

// Adds a product of 16 by 8, over 32 bytes of K, to four accumulators of each lane.
template <class Element>
INLINE void mma_sync(float* c, const unsigned (&a)[4], unsigned b0, unsigned b1) {
  MMA_SYNC(Element, 8, 16, " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(c[0]),
           "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
}

// The same over 16 bytes.
template <class Element>
INLINE void mma_sync_half_k(float* c, unsigned a0, unsigned a1, unsigned b) {
  MMA_SYNC(Element, 4, 8, " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" : "+f"(c[0]), "+f"(c[1]),
           "+f"(c[2]), "+f"(c[3]) : "r"(a0), "r"(a1), "r"(b))
}

#undef MMA_SYNC

// As mma_sync(), for Int8 and UInt8.
template <class A, class B>
INLINE void mma_sync_integers(int* c, const unsigned (&a)[4], unsigned b0, unsigned b1) {
#define MMA_SYNC_IF(First, Second, types)                                    \
  if constexpr (is_same<A, First> && is_same<B, Second>)                     \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." types                         \
      ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  MMA_SYNC_IF(Int8, Int8, "s8.s8");
  MMA_SYNC_IF(Int8, UInt8, "s8.u8");
  MMA_SYNC_IF(UInt8, Int8, "u8.s8");
  MMA_SYNC_IF(UInt8, UInt8, "u8.u8");
#undef MMA_SYNC_IF
}
