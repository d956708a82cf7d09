// The pairs of attention as Hopper's kernels cut them up. A warpgroup holds 64 queries, or with `holds_keys`
// 64 keys, and tiles of `streamed` of the other kind go past it.
//
// Config: holds_keys, streamed, group, held_extent(), streamed_extent(), and Pairs; `ragged`, unless the
// streamed tiles are all full; `shifts`; `reads_streamed`, if an expression reads memory along them;
// `always_masks`; and `packs_mask`, with mask_words(), mask_sights(), mask_batches() and mask_heads().

#include "attention/softmax.cuh"

// What a warpgroup sees of a tile.
enum Sight : unsigned char { NONE, SOME, ALL };

// One streamed tile against the held rows from `held` on. `head` is that of the queries.
struct alignas(16) Step {
  int flags, streamed, limit, mask_tile;
  int batch, head, held, length;
};

template <class Config>
struct Tiles {
  using Pairs = typename Config::Pairs;

  static constexpr int count = Config::streamed / 2;  // A thread's pairs.
  static constexpr int words = CEIL_DIV(count, 32);

  // A bit for each.
  struct Mask {
    unsigned bits[words];
  };

  static INLINE Point pair(const Step& step, index_t held, index_t streamed) {
    Point at = {};
    at.batch = step.batch;
    at.head = step.head;
    at.kv_head = (unsigned)step.head / Config::group;
    at.query = Config::holds_keys ? streamed : held;
    at.key = Config::holds_keys ? held : streamed;
    return at;
  }

  static INLINE int held_end(Args args, const Step& step) {
    return Config::holds_keys ? step.length : Config::held_extent(args);
  }
  static INLINE int streamed_end(Args args, const Step& step) {
    return Config::holds_keys ? Config::streamed_extent(args) : step.length;
  }

  // Keys past a sequence's length may be NaN, which a weight of zero would not hide. So where lengths differ,
  // the last tile `shifts` back to end with its sequence, and `limit` is its first new column. Otherwise TMA
  // pads it with zeros, and `limit` is the first of those.
  static INLINE void move_to(Args args, Step& step, int tile) {
    const int begin = tile * Config::streamed;
    const int filled = min(Config::streamed, streamed_end(args, step) - begin);
    step.streamed = Config::shifts ? begin + filled - Config::streamed : begin;
    step.limit = Config::shifts ? Config::streamed - filled : filled;
    if constexpr (Config::packs_mask) step.mask_tile = mask_tile(args, step, tile);
  }

  // As far as the corners tell, for the 64 rows from `held`.
  static INLINE Sight sight_by_corners(Args args, const Step& step, int held, int tile) {
    const int begin = tile * Config::streamed;
    const int end = min(begin + Config::streamed, streamed_end(args, step));
    if (held >= held_end(args, step) || begin >= end) return NONE;
    Point corners = pair(step, held, begin);
    const Point far = pair(step, min(held + 64, held_end(args, step)) - 1, end - 1);
    corners.last_head = far.head, corners.last_query = far.query, corners.last_key = far.key;
    if (!Pairs::may_see_some(args, corners)) return NONE;
    return end - begin == Config::streamed && Pairs::sees_all(args, corners) ? ALL : SOME;
  }

  // A packed mask has an entry for each tile of each 64 rows, in each batch and head that it differs in.
  static INLINE int strips(Args args) { return CEIL_DIV(Config::held_extent(args), 64); }
  static INLINE int tiles(Args args) { return CEIL_DIV(Config::streamed_extent(args), Config::streamed); }
  static INLINE int mask_tile(Args args, const Step& step, int tile) {
    const int batch = min(step.batch, (int)Config::mask_batches(args) - 1);
    const int plane = batch * Config::mask_heads + min(step.head, Config::mask_heads - 1);
    return (plane * tiles(args) + tile) * strips(args) + step.held / 64;
  }
  static INLINE index_t mask_word(int mask_tile, int word) {
    return ((index_t)mask_tile * words + word) * 128 + THREAD % 128;
  }
};

// A thread's pairs in one step, as softmax.cuh lays them out.
template <class Config>
struct Strip {
  using Tiles = ::Tiles<Config>;

  Args args;
  Step step;
  int warp;  // It counts from the step's first held row.
  typename Tiles::Mask mask;
  bool ragged = Config::ragged;  // Or else all of its columns exist.

  INLINE int row(int half) const { return step.held + 16 * warp + first_row() + 8 * half; }

  // Within the tensors, wherever an expression might read there.
  INLINE Point at(int i) const {
    index_t streamed = step.streamed + first_column() + column_of(i);
    if (ragged && Config::reads_streamed)
      streamed =
          Config::shifts ? index_max(streamed, 0) : index_min(streamed, Config::streamed_extent(args) - 1);
    Point pair = Tiles::pair(step, index_min(row(half_of(i)), Config::held_extent(args) - 1), streamed);
    if (!ragged && !Config::holds_keys) pair.column = column_of(i);
    return pair;
  }

  INLINE bool evaluate_mask(int i) const {
    const bool is_before = column_of(i) < step.limit - first_column();
    return (!ragged || is_before != Config::shifts) & Config::Pairs::is_visible(args, at(i));
  }

  // Early enough that a packed mask arrives while the tile is multiplied. is_visible() needs it.
  INLINE void fetch_mask() {
    if constexpr (Config::packs_mask) {
      FOR(word, Tiles::words) {
        const unsigned* from = Config::mask_words(args) + Tiles::mask_word(step.mask_tile + warp / 4, word);
        asm volatile("ld.global.b32 %0, [%1];" : "=r"(mask.bits[word]) : "l"(from));
      }
    }
  }

  INLINE bool is_visible(int i) const {
    return Config::packs_mask ? (mask.bits[i / 32] & 1u << i % 32) != 0 : evaluate_mask(i);
  }

  // Calls `use` with this strip. If expressions read memory, a whole tile gets code of its own, in which
  // their addresses differ by constants.
  template <class Use>
  INLINE void specialized(Use use) const {
    if constexpr (Config::ragged && Config::reads_streamed) {
      if (step.limit == (Config::shifts ? 0 : Config::streamed))
        return use(Strip{args, step, warp, mask, false});
    }
    use(*this);
  }
};
