// A matrix in shared memory, as rows of 128 bytes whose 16-byte chunks are swizzled: the layout that wgmma
// and TMA both know, and that ldmatrix reads with no bank conflicts.

// The matrix is `k_extent` long along K, and begins `Start` bytes into its buffer. A row runs along K. If
// `OuterMajor`, it runs along the outer index (M or N) instead, and the matrix is made of square panels.
template <class Element_, bool OuterMajor, int Start>
struct SwizzledLayout {
  using Element = Element_;
  static constexpr bool outer_major = OuterMajor;
  static constexpr int start = Start;
  static constexpr int row_bytes = 128;
  static constexpr int k_extent = row_bytes / Element::bytes;

  static_assert(Start % (8 * row_bytes) == 0, "the swizzle repeats every eight rows");
  static_assert(!OuterMajor || Element::bytes == 2, "ldmatrix and wgmma transpose only 16-bit elements");

  // The byte offset of an element in the buffer.
  static INLINE int slot(int outer, int k) {
    const int row = OuterMajor ? outer / k_extent * k_extent + k : outer;
    const int column = OuterMajor ? outer % k_extent : k;
    return Start + row * row_bytes + (column * Element::bytes ^ (row & 7) << 4);
  }
};
