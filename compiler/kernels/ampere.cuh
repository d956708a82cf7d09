// The instructions of sm_80 and later that bring matrices to a warp's tensor cores, and multiply them.

// The elements in 16 bytes, the unit in which operands move.
[[maybe_unused]] constexpr int CHUNK = 16 / sizeof(element_t);

INLINE unsigned shared_address(const void* pointer) { return (unsigned)__cvta_generic_to_shared(pointer); }

// An ordinary load, which stays where it is written. The assembler moves read-only ones ahead of fences,
// which then wait for them, and in between the wgmma instructions, which it holds up.
template <int Bytes>
INLINE void load_if(bool exists, const void* from, unsigned* to) {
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
}

// Tensor cores cut a float's last 13 bits off, and the bias of that adds up over a network's layers. This
// adds what the cut takes on average, 2^-11 / (2 ln 2). It is one instruction where rounding to the nearest
// is three, and a number that tf32 can hold still comes out as it was.
INLINE unsigned unbiased(unsigned word) { return __float_as_uint(float_from_bits(word) * 1.000352f); }

// A register of an operand, from a float or from two halves that were loaded apart.
INLINE unsigned operand_word(const unsigned* elements) {
  return CHUNK == 4 ? unbiased(elements[0]) : __byte_perm(elements[0], elements[1], 0x5410);
}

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

// This thread's own.
INLINE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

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

#if defined(ELEMENT_IS_FLOAT32)
#define MMA(floats, halves) "mma.sync.aligned.m16n8k" #floats ".row.col.f32.tf32.tf32.f32"
#elif defined(ELEMENT_IS_FLOAT16)
#define MMA(floats, halves) "mma.sync.aligned.m16n8k" #halves ".row.col.f32.f16.f16.f32"
#else
#define MMA(floats, halves) "mma.sync.aligned.m16n8k" #halves ".row.col.f32.bf16.bf16.f32"
#endif

// Adds a product of 16 by 8, over 32 bytes of K, to four sums of each lane.
INLINE void mma(float* sums, const unsigned (&m)[4], unsigned n0, unsigned n1) {
  asm(MMA(8, 16) " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(m[0]), "r"(m[1]), "r"(m[2]), "r"(m[3]), "r"(n0), "r"(n1));
}

// The same over 16 bytes.
INLINE void shallow_mma(float* sums, unsigned m0, unsigned m1, unsigned n) {
  asm(MMA(4, 8) " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(m0), "r"(m1), "r"(n));
}
