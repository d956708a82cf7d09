// Which tiles of pairs a block must load, and which of a warp's pairs count.

#include "attention/softmax.cuh"
#include "cuda/memory.cuh"

// The pairs from the first row and key to below the ends.
struct PairTile {
  Point group;
  index_t row, row_end, key, key_end;

  INLINE bool is_empty() const { return row >= row_end || key >= key_end; }

  // What may_see_some() and sees_all() take.
  INLINE Point corners() const {
    Point at = pair_at(group, row, key);
    at.head = pair_at(group, 0, 0).head;
    at.last_head = at.head + GROUP - 1;
    at.last_query = pair_at(group, row_end - 1, 0).query;
    at.last_key = key_end - 1;
    return at;
  }

  template <class Pairs>
  INLINE bool may_be_seen(Args args) const {
    return !is_empty() && Pairs::may_see_some(args, corners());
  }
};

// Goes through a block's tiles, but for those that are wholly hidden. It surveys 32 at a time, so a long run
// of hidden tiles costs little. All threads of the block must take each step.
//
// With Config::surveys_keys it also asks may_see_key() for each key, which reads masks such as those of
// padding. The last `bytes` of shared memory are then its own.
template <class Config>
struct TileWalk {
  static constexpr int warps = Config::threads / 32;
  static constexpr int bytes = Config::surveys_keys ? 4 * warps : 0;
  static constexpr index_t end = -1;

  index_t count;
  index_t surveyed = 0;
  unsigned pending = 0;

  // The number of the next tile, or `end`. `tile_at` gives the PairTile of a number, even of one past
  // `count`.
  template <class TileAt>
  INLINE index_t next(Args args, const TileAt& tile_at) {
    while (pending == 0) {
      if (surveyed >= count) return end;
      const PairTile own = tile_at(surveyed + THREAD % 32);
      pending = __ballot_sync(~0u, own.may_be_seen<typename Config::Pairs>(args));
      if constexpr (Config::surveys_keys) {
        if (pending != 0) pending &= with_visible_keys(args, tile_at);
      }
      surveyed += 32;
    }
    const int bit = __ffs(pending) - 1;
    pending &= pending - 1;
    return surveyed - 32 + bit;
  }

 private:
  template <class TileAt>
  INLINE unsigned with_visible_keys(Args args, const TileAt& tile_at) const {
    constexpr int keys = Config::tile_keys;
    const int items = index_min(count - surveyed, 32) * keys;
    unsigned found = 0;
#pragma unroll 8
    for (int item = THREAD; item < items; item += Config::threads) {
      const PairTile tile = tile_at(surveyed + item / keys);
      Point at = tile.corners();
      at.key = index_min(tile.key + item % keys, tile.key_end - 1);
      found |= (unsigned)Config::may_see_key(args, at) << item / keys;
    }
    unsigned* votes = (unsigned*)(shared + Config::shared_bytes - bytes);
    found = __reduce_or_sync(~0u, found);
    BARRIER();
    if (THREAD % 32 == 0) votes[THREAD / 32] = found;
    BARRIER();
    FOR(warp, warps) found |= votes[warp];
    return found;
  }
};

// The tiles that are on their way into `Stages` buffers, in the order of a TileWalk.
template <class Config, int Stages>
struct TileQueue {
  static_assert(Stages >= 2, "one stage is filled while another is multiplied");

  TileWalk<Config> walk;
  index_t numbers[Stages - 1];
  int stage = 0;  // Of front().

  // `load(number, stage)` starts the copies of a tile. This makes Stages - 1 groups of copies.
  template <class TileAt, class Load>
  INLINE void fill(Args args, const TileAt& tile_at, const Load& load) {
#pragma unroll 1
    for (int each = 0; each < Stages - 1; ++each) push(args, tile_at, load, each);
  }

  INLINE bool is_empty() const { return front() == walk.end; }
  INLINE index_t front() const { return numbers[0]; }

  // Waits for the first tile and gives its stage. The stage of the tile before goes to a new one.
  template <class TileAt, class Load>
  INLINE int pop(Args args, const TileAt& tile_at, const Load& load) {
    await_copy_groups<Stages - 2>();
    BARRIER();
    const int ready = stage;
    push(args, tile_at, load, ready == 0 ? Stages - 1 : ready - 1);
    stage = ready + 1 == Stages ? 0 : ready + 1;
    return ready;
  }

 private:
  template <class TileAt, class Load>
  INLINE void push(Args args, const TileAt& tile_at, const Load& load, int into) {
    const index_t number = walk.next(args, tile_at);
    if (number != walk.end) load(number, into);
    commit_copies();
    FOR(i, Stages - 2) numbers[i] = numbers[i + 1];
    numbers[Stages - 2] = number;
  }
};

// A bit for each pair that a thread has of a warp's strips. It needs no operand, so a mask can be read while
// those are on their way.
template <class Config, int Strips, int Floats>
struct VisiblePairs {
  using Pairs = typename Config::Pairs;
  static_assert(Floats <= 32, "a word has a bit for each pair of a strip");
  static constexpr unsigned every = ~0u >> (32 - Floats);

  unsigned bits[Strips];
  bool some = false, all = false;  // Of the whole warp's.

  // `strip_at(s)` has exists() and at(), as a QueryStrip does. The tile `is_full` if all of its columns
  // exist.
  template <class StripAt>
  INLINE VisiblePairs(Args args, const PairTile& tile, bool is_full, const StripAt& strip_at) {
    FOR(s, Strips) bits[s] = every;
    if (!tile.may_be_seen<Pairs>(args)) return;
    some = all = true;
    if (is_full && Pairs::sees_all(args, tile.corners())) return;
    unsigned either = 0, both = every;
    FOR(s, Strips) {
      const auto strip = strip_at(s);
      bits[s] = 0;
      FOR(i, Floats) bits[s] |= strip.exists(i) & Pairs::is_visible(args, strip.at(i)) ? 1u << i : 0;
      either |= bits[s];
      both &= bits[s];
    }
    some = __any_sync(~0u, either != 0);
    all = __all_sync(~0u, both == every);
  }

  INLINE void hide_others(float (&strips)[Strips][Floats], float with) const {
    if (!all) FOR(s, Strips) FOR(i, Floats) strips[s][i] = bits[s] >> i & 1 ? strips[s][i] : with;
  }
};
