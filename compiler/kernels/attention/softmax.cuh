// What happens between attention's two products, in the accumulators of mma.sync or wgmma, which lie alike. A
// warp holds a strip of 16 rows. A thread has `Count` floats of it: of each 8 columns two neighbours in row
// lane / 4, and then the same two 8 rows below. So four threads share a row.
//
// Config::Pairs is what add_pairs() writes.

#include "cuda/element.cuh"
#include "cuda/traits.cuh"

// Which of the thread's two rows its i-th float lies in, and how far that is from its first column.
INLINE constexpr int half_of(int i) { return i / 2 % 2; }
INLINE constexpr int column_of(int i) { return i / 4 * 8 + i % 2; }
INLINE int first_row() { return THREAD % 32 / 4; }
INLINE int first_column() { return THREAD % 4 * 2; }

constexpr float LOG2_E = 1.44269504f;
constexpr float LN_2 = 0.693147181f;

template <class Element>
INLINE unsigned packed(float low, float high) {
  unsigned word;
  if constexpr (is_same<Element, Float16>) {
    PACK(word, float16, f16, low, high);
  } else {
    PACK(word, bfloat16, bf16, low, high);
  }
  return word;
}

// Rounds a strip to be the left operand of the next product: `words[j]` has its columns from 16 * j.
template <class Element, int Count>
INLINE void pack_operand(const float (&strip)[Count], unsigned (&words)[Count / 8][4]) {
  FOR(i, Count / 2) words[i / 4][i % 4] = packed<Element>(strip[2 * i], strip[2 * i + 1]);
}

template <int Count>
INLINE void scale_rows(float (&strip)[Count], const float (&factors)[2]) {
  FOR(i, Count) strip[i] *= factors[half_of(i)];
}

// The pairs of a strip whose rows are queries and whose columns are keys. Unless it is `Ragged`, all of its
// keys exist.
template <class Config, bool Ragged>
struct QueryStrip {
  using Pairs = typename Config::Pairs;

  Args args;
  Point rows[2];  // With their batch, head and query, which must exist.
  index_t key;    // That of the strip's column 0.
  index_t key_end;

  // Turns products into what OnlineSoftmax takes.
  template <int Count>
  INLINE void score(float (&strip)[Count]) const {
    if constexpr (Pairs::has_score) FOR(i, Count) strip[i] = Pairs::score(args, at(i), strip[i]);
  }

  // Follows score(). A tile that is not ragged, and of which Pairs::sees_all() holds, needs none.
  template <int Count>
  INLINE void mask(float (&strip)[Count]) const {
    FOR(i, Count) strip[i] = exists(i) & Pairs::is_visible(args, at(i)) ? strip[i] : -INFINITE;
  }

  // Follows OnlineSoftmax::weigh(), whose sums are of the weights before dropout.
  template <int Count>
  INLINE void drop(float (&strip)[Count]) const {
    if constexpr (Pairs::has_dropout) FOR(i, Count) strip[i] *= Pairs::dropout(args, at(i));
  }

  INLINE bool exists(int i) const { return !Ragged || column_of(i) < key_end - key - first_column(); }

  INLINE Point at(int i) const {
    Point pair = rows[half_of(i)];
    pair.key = key + first_column() + column_of(i);
    if (Ragged && Pairs::reads_keys) pair.key = index_min(pair.key, key_end - 1);
    return pair;
  }
};

// The running softmax of a thread's two rows. Where the score is only a positive multiple of the product, the
// strip holds products, and one multiply-add both scales them and subtracts the maximum.
template <class Config>
struct OnlineSoftmax {
  using Pairs = typename Config::Pairs;

  // In units of their own: weight() and log_sum() know them.
  float maxima[2] = {-INFINITE, -INFINITE};
  float sums[2] = {0.0f, 0.0f};  // Of the thread's own columns, until join_sums().

  // Turns scores into weights, and gives the factors by which the rows' earlier weights shrink.
  template <int Count>
  INLINE void weigh(float (&strip)[Count], float (&factors)[2]) {
    raise_maxima(strip, factors);
    FOR(i, Count) sums[half_of(i)] += strip[i] = weight_of(strip[i], half_of(i));
  }

  // The first half of weigh(), for a caller that adds the weights to `sums` itself.
  template <int Count>
  INLINE void raise_maxima(const float (&strip)[Count], float (&factors)[2]) {
    FOR(half, 2) {
      // Two chains, as each step waits for the last. A NaN is lost here, but not from the sum.
      float even = strip[2 * half], odd = strip[2 * half + 1];
      FOR(j, Count / 4) even = fmaxf(even, strip[4 * j + 2 * half]);
      FOR(j, Count / 4) odd = fmaxf(odd, strip[4 * j + 2 * half + 1]);
      float largest = fmaxf(even, odd);
      FOR(step, 2) largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, 1 << step));
      // Rounded up, so that no weight exceeds 1 however large the scores are.
      if constexpr (!Pairs::has_score) largest = __fmul_ru(largest, Pairs::scale() * LOG2_E);
      largest = fmaxf(largest, maxima[half]);
      factors[half] = weight(maxima[half], origin_for(largest));
      maxima[half] = largest;
      sums[half] *= factors[half];
    }
  }

  INLINE float weight_of(float score, int half) const {
    const float origin = origin_for(maxima[half]);
    return Pairs::has_score ? weight(score, origin)
                            : quick_exp2(fmaf(score, Pairs::scale() * LOG2_E, -origin));
  }

  // Once, after the last strip.
  INLINE void join_sums() {
    FOR(half, 2) FOR(step, 2) sums[half] += __shfl_xor_sync(~0u, sums[half], 1 << step);
  }

  // What turns a row's weighted sum into its result. A row that has seen no key gives zeros.
  INLINE float normalizer(int half) const {
    return sums[half] == 0.0f ? 0.0f : quick_divide(1.0f, sums[half]);
  }
  INLINE float log_sum(int half) const { return largest_score(half) + logf(sums[half]); }
  INLINE float largest_score(int half) const { return Pairs::has_score ? maxima[half] : maxima[half] * LN_2; }

  // What to subtract from scores: with no key so far, -inf would make NaN of them.
  static INLINE float origin_for(float maximum) { return maximum == -INFINITE ? 0.0f : maximum; }

  // Of one maximum against a larger. A bias may be the lowest float, so it is not scaled before this.
  static INLINE float weight(float maximum, float origin) {
    return quick_exp2(op_subtract(maximum, origin) * (Pairs::has_score ? LOG2_E : 1.0f));
  }
};
