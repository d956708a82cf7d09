// Tiles of attention's operands in shared memory, and their products by mma.sync.
//
// An Operand has: Element, size, data(), and offset() of a Point if it `is_aligned` for cp.async; otherwise
// load(), which gives `vector` elements as floats.

#include "attention/softmax.cuh"
#include "cuda/memory.cuh"
#include "cuda/mma_sync.cuh"
#include "cuda/swizzled_layout.cuh"

// The vectors of a tile that a thread loads. Eight threads share each, so that they take a line of the cache.
template <class Config, int Count>
struct TileShare {
  static constexpr int stride = Config::threads / 8;
  static constexpr int count = CEIL_DIV(Count, stride);

  Point at[count];
  bool exists[count];  // If not, it is zeros, and no memory is read.

  static INLINE int place(int n) { return THREAD / 8 + n * stride; }

  static INLINE TileShare of_rows(Args args, Point group, index_t first) {
    TileShare share;
    FOR(n, count) {
      share.at[n] = pair_at(group, first + place(n), 0);
      share.exists[n] = first + place(n) < Config::rows(args);
    }
    return share;
  }

  // The first key must exist.
  static INLINE TileShare of_keys(Args args, Point group, index_t first, index_t length) {
    TileShare share;
    FOR(n, count) {
      Point& at = share.at[n] = pair_at(group, 0, first + place(n));
      share.exists[n] = at.key < length;
      if constexpr (Config::page_size > 0) {
        at.key = index_min(at.key, length - 1);
        const auto page = Config::page(args, at);
        share.exists[n] &= page >= 0 && page < Config::pages(args);
        at.page = page;
        at.slot = (uindex_t)at.key % Config::page_size;
      }
    }
    return share;
  }
};

// `Count` vectors, as panels of 64 elements each. Zeros fill them up to a multiple of 16. Its functions take
// an address in shared memory that is a multiple of 1024.
template <class Operand, int Count>
struct OperandTile {
  using Element = typename Operand::Element;
  using Panel = SwizzledLayout<Element, false, 0>;

  static constexpr int steps = CEIL_DIV(Operand::size, 16);
  static constexpr int panels = CEIL_DIV(steps, 4);
  static constexpr int panel_bytes = Count * Panel::row_bytes;
  static constexpr int bytes = panels * panel_bytes;

  static_assert(Element::bytes == 2, "ldmatrix transposes only 16-bit elements");
  static_assert(Count % 16 == 0, "ldmatrix loads 16 vectors at a time");

  // Starts to fill it. The copies belong to the thread's next group.
  template <class Share>
  static INLINE void load(Args args, const Share& share, unsigned tile) {
    const int element = THREAD % 8 * 8;
    FOR(n, Share::count) {
      if (Count % Share::stride != 0 && Share::place(n) >= Count) break;
      const unsigned to = tile + Panel::slot(Share::place(n), element);
      Point at = share.at[n];
      at.element = element;
      if constexpr (Operand::is_aligned) {
        const auto* from = Operand::data(args) + Operand::offset(args, at);
        FOR(panel, panels) {
          const int own = element + 64 * panel;
          if (own < 16 * steps)
            copy_if<false>(share.exists[n] && own < Operand::size, from + 64 * panel,
                           to + panel * panel_bytes);
        }
      } else {
#pragma unroll 1
        for (; at.element < 16 * steps; at.element += 64)
          gather(args, at, share.exists[n], to + at.element / 64 * panel_bytes);
      }
    }
  }

  // Where the lane's ldmatrix begins, if a warp takes the vectors from `first` as rows of a matrix.
  static INLINE unsigned as_rows(unsigned tile, int first) {
    return tile + first * Panel::row_bytes + Panel::slot(THREAD % 16, THREAD % 32 / 16 * 8);
  }
  // And as the columns of a right operand.
  static INLINE unsigned as_columns(unsigned tile, int first) {
    return tile + first * Panel::row_bytes + Panel::slot(THREAD % 8 + THREAD % 32 / 16 * 8, THREAD & 8);
  }

  // The `step`-th 16 elements of the `strip`-th 16 vectors from there.
  template <bool Transposed>
  static INLINE void read(unsigned start, int strip, int step, unsigned (&words)[4]) {
    load_matrices<Transposed>(
        (start ^ step % 4 * 32) + step / 4 * panel_bytes + strip * 16 * Panel::row_bytes, words);
  }

  // The dot products of a warp's strips with vectors from as_columns(). `left(strip, step, words)` gives a
  // strip's elements as read() does.
  template <int Strips, int Floats, class Left>
  static INLINE void multiply(float (&products)[Strips][Floats], const Left& left, unsigned columns) {
    FOR(s, Strips) FOR(i, Floats) products[s][i] = 0.0f;
    FOR(step, steps) {
      unsigned a[Strips][4];
      FOR(s, Strips) left(s, step, a[s]);
      FOR(j, Floats / 8) {
        unsigned b[4];
        read<false>(columns, j, step, b);
        FOR(s, Strips) multiply_square(products[s] + 8 * j, a[s], b);
      }
    }
  }

  // Adds the vectors from as_rows(), times the strips' weights.
  template <int Strips, int Floats>
  static INLINE void accumulate(float (&totals)[Strips][8 * steps], const float (&weights)[Strips][Floats],
                                unsigned rows) {
    unsigned a[Strips][Floats / 8][4];
    FOR(s, Strips) pack_operand<Element>(weights[s], a[s]);
    FOR(j, Floats / 8) FOR(step, steps) {
      unsigned b[4];
      read<true>(rows, j, step, b);
      FOR(s, Strips) multiply_square(totals[s] + 8 * step, a[s][j], b);
    }
  }

 private:
  static INLINE void multiply_square(float* sums, const unsigned (&a)[4], const unsigned (&b)[4]) {
    FOR(half, 2) mma_sync<Element>(sums + 4 * half, a, b[2 * half], b[2 * half + 1]);
  }

  static INLINE void gather(Args args, Point at, bool exists, unsigned to) {
    float values[8] = {};
    FOR(piece, 8 / Operand::vector) {
      if (exists && at.element < Operand::size) Operand::load(args, at, values + piece * Operand::vector);
      at.element += Operand::vector;
    }
    unsigned words[4];
    FOR(i, 4) words[i] = packed<Element>(values[2 * i], values[2 * i + 1]);
    store_words(shared + (to - shared_address(shared)), 4, words);
  }
};

// The floats of a row of results in shared memory. The last eight keep a strip's rows in different banks.
constexpr INLINE int result_pitch(int size) { return CEIL_DIV(size, 16) * 16 + 8; }

// Writes the thread's part of one of its two rows of a strip.
template <int Floats>
INLINE void spill_row(const float (&strip)[Floats], int half, float* row) {
  FOR(j, Floats / 4) {
    *(float2*)(row + 8 * j + first_column()) =
        make_float2(strip[4 * j + 2 * half], strip[4 * j + 2 * half + 1]);
  }
}

template <int Count>
INLINE void read_floats(const float* from, float (&to)[Count]) {
  if constexpr (Count % 4 == 0) {
    FOR(i, Count / 4) load_shared4(from + 4 * i, to + 4 * i);
  } else {
    FOR(i, Count) to[i] = from[i];
  }
}

// Over `Lanes` neighbouring threads. The whole warp must call it.
template <int Lanes>
INLINE float sum_of_lanes(float value) {
#pragma unroll
  for (int far = 1; far < Lanes; far *= 2) value += __shfl_xor_sync(~0u, value, far);
  return value;
}
