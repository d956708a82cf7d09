// Copies rows that are contiguous along K into shared memory, a step at a time.

#include "cuda/memory.cuh"

constexpr __host__ __device__ int common_divisor(int a, int b) {
  return b == 0 ? a : common_divisor(b, a % b);
}

// `Rows` rows of `RowBytes`, in panels of at most 128 bytes a row. A quad of lanes reads `Width` neighbouring
// chunks of 16 bytes from one row, so the swizzle moves each line by that many. With 1 it is wgmma's.
template <int Rows, int RowBytes, int Width>
struct RowTile {
  static constexpr int rows = Rows;
  static constexpr int row_bytes = RowBytes;
  static constexpr int bytes = Rows * RowBytes;
  static constexpr unsigned pitch = RowBytes < 128 ? RowBytes : 128;

  static_assert(RowBytes == 64 || RowBytes % 128 == 0, "a line has one row or two");

  static INLINE int slot(unsigned row, unsigned byte) {
    const unsigned line = row * pitch / 128;
    return byte / pitch * Rows * pitch + row * pitch + (byte % pitch ^ line * Width * 16 % pitch);
  }
};

// One thread's share of the copies of a RowTile, whose rows have `Length` bytes in memory.
template <class Tile, int Threads, int Length>
struct RowCopier {
  static constexpr int lanes = common_divisor(Tile::row_bytes / 16, Threads);
  static constexpr int rows_at_once = Threads / lanes;
  static constexpr int passes = CEIL_DIV(Tile::rows, rows_at_once);

  static_assert(Length % 16 == 0 && lanes * 16 % Tile::pitch == 0, "copies move 16 bytes, in whole lines");

  const char* from[passes];

  // `start(row)` is the address of a row of the tile.
  template <class Start>
  INLINE explicit RowCopier(const Start& start) {
    FOR(pass, passes) from[pass] = (const char*)start(row(pass)) + first_byte();
  }

  // What lies past the rows' end is left as it was.
  INLINE void copy(int step, unsigned to) const {
    FOR(pass, passes) FOR(part, Tile::row_bytes / 16 / lanes) {
      const int skipped = part * lanes * 16;
      const int byte = step * Tile::row_bytes + skipped;
      const bool has_row = (pass + 1) * rows_at_once <= Tile::rows || row(pass) < Tile::rows;
      if (has_row && (Length % Tile::row_bytes == 0 || byte + first_byte() < Length))
        copy_if<false>(true, from[pass] + byte,
                       to + Tile::slot(row(pass), first_byte()) + Tile::slot(0, skipped));
    }
  }

 private:
  static INLINE int row(int pass) { return THREAD / lanes + pass * rows_at_once; }
  static INLINE int first_byte() { return THREAD % lanes * 16; }
};
