// A matrix in shared memory, as rows of 128 bytes whose 16-byte chunks are swizzled: the layout that wgmma
// and TMA both know, and that ldmatrix reads with no bank conflicts.

// The matrix is `k_extent` long along K, and begins `Start` bytes into its buffer. A row runs along K. If
// `OuterMajor`, it runs along the outer index (M or N) instead, and the matrix is made of square panels. One
// that is narrower than those is a single panel, with rows of `SwizzleBytes`; only TMA and wgmma take that.
template <class Element_, bool OuterMajor, int Start, int SwizzleBytes = 128>
struct SwizzledLayout {
  using Element = Element_;
  static constexpr bool outer_major = OuterMajor;
  static constexpr int start = Start;
  static constexpr int row_bytes = 128;
  static constexpr int swizzle_bytes = SwizzleBytes;
  static constexpr int k_extent = row_bytes / Element::bytes;
  static constexpr int panel_extent = swizzle_bytes / Element::bytes;

  static_assert(Start % (8 * row_bytes) == 0, "the swizzle repeats every eight rows");
  static_assert(!OuterMajor || Element::bytes == 2, "ldmatrix and wgmma transpose only 16-bit elements");
  static_assert(SwizzleBytes == row_bytes || (OuterMajor && (SwizzleBytes == 32 || SwizzleBytes == 64)),
                "a swizzle spans 32, 64 or 128 bytes, and all of a step along K");

  // The byte offset of an element in the buffer.
  static INLINE int slot(int outer, int k) {
    static_assert(swizzle_bytes == row_bytes, "threads address only whole rows");
    const int row = OuterMajor ? outer / k_extent * k_extent + k : outer;
    const int column = OuterMajor ? outer % k_extent : k;
    return Start + row * row_bytes + (column * Element::bytes ^ (row & 7) << 4);
  }
};
