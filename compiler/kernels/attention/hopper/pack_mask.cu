// Evaluates a mask that corners cannot decide, once for all heads and batches that share it. A block takes
// one tile of 64 rows. It notes whether they see none, some or all of it, and if some, a bit for each pair,
// in the words of the thread that will have that pair.

#include "attention/hopper/tiles.cuh"

template <class Config>
struct PackMask {
  using Tiles = ::Tiles<Config>;

  static_assert(Config::threads == 128, "a block stands for a warpgroup");

  static INLINE void run(Args args) {
    index_t rest = BLOCK;
    Step step = {};
    step.held = 64 * take_digit(&rest, Tiles::strips(args));
    const int tile = take_digit(&rest, Tiles::tiles(args));
    step.head = take_digit(&rest, Config::mask_heads);
    step.batch = rest;
    step.length = Config::Pairs::length(args, Tiles::pair(step, 0, 0));
    Sight sight = Tiles::sight_by_corners(args, step, step.held, tile);
    if (sight == SOME) {
      Tiles::move_to(args, step, tile);
      Strip<Config>{args, step, THREAD / 32}.specialized(
          [&](const Strip<Config>& strip) { sight = pack(args, strip); });
    }
    if (THREAD == 0) Config::mask_sights(args)[BLOCK] = sight;
  }

 private:
  static INLINE Sight pack(Args args, const Strip<Config>& strip) {
    unsigned words[Tiles::words] = {};
    FOR(i, Tiles::count) words[i / 32] |= (unsigned)strip.evaluate_mask(i) << i % 32;
    int seen = 0;
    FOR(word, Tiles::words) {
      Config::mask_words(args)[Tiles::mask_word(BLOCK, word)] = words[word];
      seen += __popc(words[word]);
    }
    if (__syncthreads_and(seen == Tiles::count)) return ALL;
    return __syncthreads_or(seen) ? SOME : NONE;
  }
};
