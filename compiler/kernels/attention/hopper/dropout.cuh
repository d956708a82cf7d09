// Dropout's factors for a thread's pairs. One run of Philox serves four neighbouring keys, which belong to
// different threads. So each thread draws a line of keys for one query, and the warp exchanges the bits.
//
// Config::Dropout: seed() and index(), which Philox takes and of which the second grows by 1 with the key;
// `least`, the upper 24 bits from which a pair is kept; and factor().

#include "attention/hopper/tiles.cuh"

template <class Config, bool = Config::Pairs::has_dropout>
struct Dropout {
  INLINE Dropout(Args, const Step&, int) {}
  INLINE float factor(int) const { return 1.0f; }
};

template <class Config>
class Dropout<Config, true> {
  using Tiles = ::Tiles<Config>;
  using Rule = typename Config::Dropout;

  static constexpr int lines = CEIL_DIV(Config::streamed, 32);

 public:
  // The whole warp makes it together.
  INLINE Dropout(Args args, const Step& step, int warp) {
    const int lane = THREAD % 32, first = step.held + 16 * warp;
    if constexpr (Config::holds_keys) {
      FOR(line, lines) {
        const unsigned drawn = draw<16>(args, Tiles::pair(step, first, step.streamed + 32 * line + lane));
        kept_[line] = 0;
        FOR(n, 8) {
          const int column = n / 2 * 8 + n % 2;
          kept_[line] |= (__shfl_sync(~0u, drawn, first_column() + column) >> first_row() & 0x101) << n;
        }
      }
    } else {
      FOR(turn, CEIL_DIV(lines, 2)) {
        const int key = step.streamed + 64 * turn + lane % 4 / 2 * 32;
        const unsigned drawn = draw<32>(args, Tiles::pair(step, first + first_row() + lane % 2 * 8, key));
        FOR(n, 4) kept_[4 * turn + n] = __shfl_sync(~0u, drawn, n, 4) >> first_column();
      }
    }
  }

  INLINE float factor(int i) const {
    const int line = column_of(i) / 32, column = column_of(i) % 32;
    const unsigned word = kept_[Config::holds_keys ? line : 2 * line + half_of(i)];
    const int bit = Config::holds_keys ? 8 * half_of(i) + column / 8 * 2 + column % 2 : column;
    return (word & 1u << bit) != 0 ? Rule::factor() : 0.0f;
  }

 private:
  // A bit for each of so many keys from `at` on.
  template <int Keys>
  static INLINE unsigned draw(Args args, Point at) {
    const uint64 first = Rule::index(args, at);
    const auto four_at = [&](int key) {
      unsigned words[4], kept = 0;
      philox_words(Rule::seed(args, at), first + key, words);
      FOR(n, 4) kept |= (words[n] >> 8 >= Rule::least) << n;
      return kept;
    };
    uint64 kept = __any_sync(~0u, first % 4 != 0) ? four_at(Keys) : 0;
#pragma unroll 4
    for (int key = Keys - 4; key >= 0; key -= 4) kept = kept << 4 | four_at(key);
    return kept >> first % 4;
  }

  unsigned kept_[Config::holds_keys ? lines : 4 * CEIL_DIV(lines, 2)];
};
