// Which steps a block takes. An item is a tile of held rows in one head, with all streamed tiles that it
// sees. Blocks are persistent, and their items are fixed beforehand, so none waits for another.
//
// Config: warpgroups, items(), held_heads, `streams`, and what Tiles names.

#include "attention/hopper/tiles.cuh"

// In Step::flags, above two bits for each warpgroup's Sight.
enum StepFlag { FIRST = 1 << 8, LAST = 1 << 9, DONE = 1 << 10 };

INLINE Sight sight_of(const Step& step, int warpgroup) { return Sight(step.flags >> 2 * warpgroup & 3); }

template <class Config>
struct Schedule {
  using Tiles = ::Tiles<Config>;

  static constexpr int held = 64 * Config::warpgroups;

  // A whole warp calls this, and visits the steps. An item that sees nothing still has one.
  template <class Visit>
  static INLINE void for_each_step(Args args, Visit visit) {
#pragma unroll 1
    for (int round = 0;; ++round) {
      index_t item = item_in(args, round);
      if (item < 0) return;
      const int rank = take_digit(&item, held_tiles(args));
      Step step = {};
      step.held = (Config::holds_keys ? rank : held_tiles(args) - 1 - rank) * held;
      step.head = take_digit(&item, Config::held_heads) * streamed_heads;
      step.batch = item;
      step.length = Config::Pairs::length(args, Tiles::pair(step, 0, 0));
      walk(args, step, visit);
    }
  }

 private:
  // Keys meet the queries of all heads in their group.
  static constexpr int streamed_heads = Config::holds_keys ? Config::group : 1;

  static INLINE int held_tiles(Args args) { return CEIL_DIV(Config::held_extent(args), held); }

  // Items are numbered head by head, and within a head by rank: under a causal mask, the longest first. A
  // block takes one from the front and then its mirror image from the back. So all blocks have the same work,
  // and those that run together share a few heads, which stay in L2. The last two or three rounds, which may
  // not be full, are dealt back and forth in order of rank. Negative once there are no more.
  static INLINE int item_in(Args args, int round) {
    const unsigned blocks = gridDim.x, items = Config::items(args), ranks = held_tiles(args);
    const unsigned mirrored = (items - blocks) / (2 * blocks);
    if (round / 2 < mirrored) {
      const int item = round / 2 * blocks + BLOCK;
      return round % 2 == 0 ? item : items - 1 - item;
    }
    const unsigned begin = mirrored * blocks, end = items - begin;
    const unsigned place = (round - 2 * mirrored) * blocks + (round % 2 == 0 ? BLOCK : blocks - 1 - BLOCK);
    if (place >= end - begin) return -1;
    const auto before = [&](unsigned rank) {
      return (end / ranks - begin / ranks) * rank + min(end % ranks, rank) - min(begin % ranks, rank);
    };
    unsigned rank = 0;
    for (unsigned bit = 1u << (31 - __clz(ranks)); bit > 0; bit /= 2) {
      if (rank + bit < ranks && before(rank + bit) <= place) rank += bit;
    }
    return begin + (rank + ranks - begin % ranks) % ranks + (place - before(rank)) * ranks;
  }

  // Each lane looks at one tile. A step is visited once it is known whether another follows.
  template <class Visit>
  static INLINE void walk(Args args, Step next, Visit& visit) {
    const int lane = THREAD % 32;
    const int tiles = Config::streams ? CEIL_DIV(Tiles::streamed_end(args, next), Config::streamed) : 0;
    Step step = next;
    step.flags = FIRST;
#pragma unroll 1
    for (int head = 0; head < streamed_heads; ++head, ++next.head) {
#pragma unroll 1
      for (int first = 0; first < tiles; first += 32) {
        const int sights = first + lane < tiles ? sights_of(args, next, first + lane) : 0;
#pragma unroll 1
        for (unsigned seen = __ballot_sync(~0u, sights != 0); seen != 0; seen &= seen - 1) {
          const bool is_first = step.flags == FIRST;
          if (!is_first) visit(step);
          step.head = next.head;
          step.flags = __shfl_sync(~0u, sights, __ffs(seen) - 1) | (is_first ? FIRST : 0);
          Tiles::move_to(args, step, first + __ffs(seen) - 1);
        }
      }
    }
    step.flags |= LAST;
    visit(step);
  }

  static INLINE int sights_of(Args args, const Step& step, int tile) {
    int sights = 0;
    FOR(group, Config::warpgroups) {
      const int first = step.held + 64 * group;
      if constexpr (Config::packs_mask) {
        if (first < Config::held_extent(args))
          sights |= Config::mask_sights(args)[Tiles::mask_tile(args, step, tile) + group] << 2 * group;
      } else {
        sights |= Tiles::sight_by_corners(args, step, first, tile) << 2 * group;
      }
    }
    return sights;
  }
};
