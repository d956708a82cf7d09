// A matrix in shared memory, as rows whose 16-byte chunks are swizzled: the layout that wgmma
// and TMA both know, and that ldmatrix reads with no bank conflicts.

// The matrix is `RowBytes` long along K, and begins `Start` bytes into its buffer. A row runs along K. If
// `OuterMajor`, it runs along the outer index (M or N) instead, and the matrix is made of panels with rows of
// `SwizzleBytes`. Only TMA and wgmma take rows of less than 128 bytes.
template <class Element_, bool OuterMajor, int Start, int RowBytes = 128, int SwizzleBytes = RowBytes>
struct SwizzledLayout {
  using Element = Element_;
  static constexpr bool outer_major = OuterMajor;
  static constexpr int start = Start;
  static constexpr int row_bytes = RowBytes;
  static constexpr int swizzle_bytes = SwizzleBytes;
  static constexpr int k_extent = row_bytes / Element::bytes;
  static constexpr int panel_extent = swizzle_bytes / Element::bytes;

  static_assert(Start % (8 * SwizzleBytes) == 0, "the swizzle repeats every eight rows");
  static_assert(SwizzleBytes == 32 || SwizzleBytes == 64 || SwizzleBytes == 128, "TMA has no other swizzle");
  static_assert(OuterMajor || SwizzleBytes == RowBytes, "a swizzle spans all of a step along K");

  // The byte offset of an element in the buffer.
  static INLINE int slot(int outer, int k) {
    static_assert(swizzle_bytes == 128, "threads address only whole rows");
    const int row = OuterMajor ? outer / panel_extent * k_extent + k : outer;
    const int column = OuterMajor ? outer % panel_extent : k;
    return Start + row * swizzle_bytes + (column * Element::bytes ^ (row & 7) << 4);
  }
};
