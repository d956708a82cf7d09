// Joins what the splits of mma_attention.cu have found. It is all latency, so `lanes` threads share a piece
// of a result, and each reads several splits at a time.
//
// Config: lanes, groups(), rows(), splits(), partials(), and what Partial names.

#include "attention/partial.cuh"

template <class Config>
struct JoinSplits {
  using Partial = ::Partial<Config>;
  static constexpr int lanes = Config::lanes;
  static constexpr int batch = 4;

  static INLINE void run(Args args) {
    index_t number = BLOCK * (Config::threads / lanes) + THREAD / lanes;
    const int piece = take_digit(&number, Partial::pieces);
    const bool exists = number < Config::groups(args) * Config::rows(args);
    const index_t splits = exists ? Config::splits(args) : 0;

    Partial whole;
    for (index_t first = THREAD % lanes; first < splits; first += batch * lanes) {
      whole = Partial::template joined<batch + 1>([&](int n) {
        const index_t split = first + n * lanes;
        if (n == batch) return whole;
        if (split >= splits) return Partial();
        return Partial::read(Config::partials(args) + (number * splits + split) * Partial::pitch, piece);
      });
    }
    whole.template join_lanes<lanes>();
    const index_t row = take_digit(&number, Config::rows(args));
    if (exists && THREAD % lanes == 0) whole.finish(args, group_at(number), row, piece);
  }
};
