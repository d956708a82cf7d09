// Fills one operand's tile of a stage by TMA. One thread asks; zeros come for all that lies outside the
// tensor, so padding and ragged edges need no code.
//
// Config::A and B: extent(), outer(), k(), and view(), which returns a View: one of the three below.

INLINE void prefetch_map(const TensorMap* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// With several `Blocks`, the box and its count of bytes go to the same places in each block of the cluster.
template <int Blocks = 1>
INLINE void load_box(const TensorMap* map, const int (&at)[4], unsigned to, unsigned barrier) {
#define LOAD_BOX(multicast, mask)                                                                      \
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes" multicast \
               " [%0], [%1, {%3, %4, %5, %6}], [%2]" mask ";" ::"r"(to),                               \
               "l"(map), "r"(barrier), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),                 \
               "n"((1 << Blocks) - 1)                                                                  \
               : "memory")
  if constexpr (Blocks == 1) {
    LOAD_BOX("", "");
  } else {
    LOAD_BOX(".multicast::cluster", ", %7");
  }
#undef LOAD_BOX
}

// A matrix with any strides. The parts of a Coordinate are the map's own: the place in a line, the line, and
// two axes of the batch.
struct StridedView {
  template <int Blocks = 1>
  INLINE void load(const TensorMap* map, Coordinate origin, Coordinate outer, Coordinate k, unsigned to,
                   unsigned barrier) const {
    const Coordinate at = plus(plus(origin, outer), k);
    load_box<Blocks>(map, {(int)at.offset, (int)at.w, (int)at.h, (int)at.d}, to, barrier);
  }
};

// A dense tensor, seen as [rest, lines, gap, length], of which a box takes a part of the lines and of the
// length.
struct TiledView {
  index_t length, gap, lines;
  bool has_rest;

  template <int Blocks = 1>
  INLINE void load(const TensorMap* map, Coordinate origin, Coordinate outer, Coordinate k, unsigned to,
                   unsigned barrier) const {
    // Taken apart separately, so that the first part's divisions leave the loop. No digit carries.
    int at[4] = {};
    add_digits(origin.offset + outer.offset, at);
    add_digits(k.offset, at);
    load_box<Blocks>(map, at, to, barrier);
  }

  INLINE void add_digits(index_t offset, int* at) const {
    at[0] += take_digit(&offset, length);
    at[1] += take_digit(&offset, gap);
    at[2] += has_rest ? take_digit(&offset, lines) : offset;
    at[3] += has_rest ? offset : 0;
  }
};

// An image with its channels last. TMA walks from a first pixel over the window's positions, through rows and
// images, and reads one tap at each.
struct Im2colView {
  index_t image_pitch, row_pitch, pixel_pitch;
  int top, left;  // The lowest pixel that any tap of the first position meets.
  bool pixels_are_k;

  template <int Blocks = 1>
  INLINE void load(const TensorMap* map, Coordinate origin, Coordinate outer, Coordinate k, unsigned to,
                   unsigned barrier) const {
    const Coordinate pixel = pixels_are_k ? k : outer;
    const Coordinate tap = plus(origin, pixels_are_k ? outer : k);
    const int image = (uindex_t)beyond_pixel(pixel) / (uindex_t)image_pitch;
#define LOAD_PIXELS(multicast, mask)                                                                 \
  asm volatile(                                                                                      \
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes" multicast \
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8}" mask ";" ::"r"(to),                            \
      "l"(map), "r"(barrier), "r"((int)beyond_pixel(tap)), "r"((int)pixel.w + left),                 \
      "r"((int)pixel.h + top), "r"(image), "h"((unsigned short)(tap.w - left)),                      \
      "h"((unsigned short)(tap.h - top)), "n"((1 << Blocks) - 1)                                     \
      : "memory")
    if constexpr (Blocks == 1) {
      LOAD_PIXELS("", "");
    } else {
      LOAD_PIXELS(".multicast::cluster", ", %9");
    }
#undef LOAD_PIXELS
  }

  INLINE index_t beyond_pixel(Coordinate at) const {
    return at.offset - at.h * row_pitch - at.w * pixel_pitch;
  }
};

// For a StagedOperand. Where several `Blocks`, a whole cluster, want the same tile, each loads a share of it
// for all of them.
template <class Operand, int Blocks = 1>
class TmaLoader {
  using Layout = typename Operand::Layout;

  // A box is one row of a stage wide, so an outer-major tile takes one for each panel.
  static constexpr int box_extent = Operand::outer_major ? Layout::panel_extent : Operand::tile / Blocks;
  static constexpr int all_boxes = Operand::tile / box_extent;
  static constexpr int boxes = CEIL_DIV(all_boxes, Blocks);

  static_assert(!Operand::split, "TMA cannot split floats");
  static_assert(box_extent <= 256, "a box has at most 256 rows");
  static_assert(box_extent % 8 == 0, "a box begins where the swizzle does");

 public:
  INLINE TmaLoader(Args args, const TensorMap* map, Coordinate origin, index_t first)
      : map_(map), view_(Operand::view(args)), origin_(origin) {
    // A box past the edge repeats the operand's first. What comes of it is never stored.
    FOR(box, boxes) {
      const index_t outer = first + start_of(box);
      outers_[box] = Operand::outer(args, outer < Operand::extent(args) ? outer : 0);
    }
  }

  // `barrier` counts the bytes as they land.
  INLINE void load(Args args, index_t phase, index_t k, unsigned stage, unsigned barrier) const {
    const Coordinate step = Operand::k(args, phase, k);
    FOR(box, boxes) {
      if (all_boxes % Blocks != 0 && start_of(box) >= Operand::tile) break;
      view_.template load<Blocks>(map_, origin_, outers_[box], step,
                                  stage + Layout::start + start_of(box) * Layout::row_bytes, barrier);
    }
  }

 private:
  // In the tile, for one of this block's boxes.
  static INLINE int start_of(int box) { return (box * Blocks + blockIdx.x % Blocks) * box_extent; }

  const TensorMap* map_;
  typename Operand::View view_;
  Coordinate origin_;
  Coordinate outers_[boxes];
};
