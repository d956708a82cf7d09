// A tile of q, k, v or dy in shared memory, and the two products that wgmma makes of such tiles.
//
// An operand's Config: size; origin(), where its first element lies in its map; has_heads and has_batches,
// which are false along an axis that it is broadcast over.

#include "contraction/tma_loader.cuh"
#include "cuda/wgmma.cuh"

// `Rows` vectors, cut into panels of 64 elements. Each panel is a box of TMA, which swizzles its rows of 128
// bytes and gives zeros past the end of a vector or of the sequence.
template <class Operand, int Rows>
struct Panels {
  static constexpr int size = Operand::size;
  static constexpr int count = CEIL_DIV(size, 64);
  static constexpr int panel_bytes = Rows * 128;
  static constexpr int bytes = count * panel_bytes;

  static_assert(Rows % 16 == 0 && Rows <= 256, "wgmma takes 16 rows at a time, and a box has at most 256");
  static_assert(size % 8 == 0, "TMA moves 16 bytes at a time");

  static INLINE void load(Args args, const TensorMap* map, int batch, int head, int row, unsigned to,
                          unsigned barrier) {
    FOR(panel, count) {
      const int element = Operand::origin(args) + 64 * panel;
      load_box(map, {element, row, Operand::has_heads ? head : 0, Operand::has_batches ? batch : 0},
               to + panel * panel_bytes, barrier);
    }
  }

  // Brings the tile as far as L2.
  static INLINE void prefetch(Args args, const TensorMap* map, int batch, int head, int row) {
    FOR(panel, count) {
      asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(map),
                   "r"((int)Operand::origin(args) + 64 * panel), "r"(row), "r"(Operand::has_heads ? head : 0),
                   "r"(Operand::has_batches ? batch : 0));
    }
  }

  // For the `step`-th 16 terms of a sum over the elements, and of one over the rows.
  static INLINE uint64 along_elements(unsigned tile, int step) {
    return descriptor(tile, step / 4 * panel_bytes + step % 4 * 32, 16);
  }
  static INLINE uint64 along_rows(unsigned tile, int step) {
    return descriptor(tile, step * 16 * 128, panel_bytes);
  }

 private:
  // As that of Wgmma.
  static INLINE uint64 descriptor(unsigned tile, int offset, int pitch) {
    return uint64(tile / 16 + (offset / 16 + (pitch / 16 << 16))) | uint64(1024 / 16) << 32 | uint64(1) << 62;
  }
};

// A warpgroup's products. Those between begin() and commit() are a group, which runs in the background.
template <class Element>
struct Products {
  // Of 64 held vectors with each streamed one.
  template <class Held, class Streamed, int Count>
  static INLINE void dots(float (&pairs)[Count], unsigned held, unsigned streamed) {
    using Instruction = WgmmaInstruction<2 * Count, Element>;
    Instruction::template issue<false, false, false>(pairs, Held::along_elements(held, 0),
                                                     Streamed::along_elements(streamed, 0));
    FOR(step, CEIL_DIV(Held::size, 16) - 1) {
      Instruction::template issue<true, false, false>(pairs, Held::along_elements(held, step + 1),
                                                      Streamed::along_elements(streamed, step + 1));
    }
  }

  // Adds the streamed vectors, each times its weight.
  template <class Streamed, int Steps>
  static INLINE void add_weighted(float (&totals)[Streamed::size / 2], const unsigned (&weights)[Steps][4],
                                  unsigned streamed) {
    using Instruction = WgmmaInstruction<Streamed::size, Element>;
    FOR(step, Steps) {
      Instruction::template issue<true, true>(totals, weights[step], Streamed::along_rows(streamed, step));
    }
  }

  static INLINE void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
  static INLINE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
  // Waits until at most `Pending` groups are in flight.
  template <int Pending>
  static INLINE void await() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  }

  // Keeps the compiler from moving a use of these registers past the instructions above.
  template <int Count>
  static INLINE void pin(float (&values)[Count]) {
    FOR(i, Count) asm volatile("" : "+f"(values[i])::"memory");
  }
  template <int Steps>
  static INLINE void pin(unsigned (&words)[Steps][4]) {
    FOR(i, 4 * Steps) asm volatile("" : "+r"(words[i / 4][i % 4])::"memory");
  }
};
