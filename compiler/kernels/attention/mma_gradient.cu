// Attention's gradients by mma.sync, on sm_80 and later. One launch holds rows, streams the keys past them
// and gives dq. Another `holds_keys`, streams the rows and gives dk and dv. Both compute the scores, but in
// return each element has one owner, so there are no atomics and every run gives the same bits.
//
// Config: Q, K, V and Dy; holds_keys; wants_first, the gradient of what it holds of q and k; wants_dv, whose
// weights are scaled up by 2 to the power of weight_shift; strips, streamed and stages; keys();
// statistics_of() a group, from row_statistics.cu; and what each part names.

#include "attention/operand_tile.cuh"
#include "attention/softmax.cuh"
#include "attention/visible_tiles.cuh"
#include "cuda/warps.cuh"

// A QueryStrip turned on its side: its rows are keys, which must exist, and its columns a group's rows.
struct TurnedStrip {
  Point group;
  index_t keys[2];
  index_t row, row_end;

  INLINE bool exists(int i) const { return column_of(i) < row_end - row - first_column(); }
  INLINE Point at(int i) const {
    return pair_at(group, index_min(row + first_column() + column_of(i), row_end - 1), keys[half_of(i)]);
  }
};

template <class Config>
struct MmaGradient {
  static constexpr bool holds_keys = Config::holds_keys;
  static constexpr bool wants_first = Config::wants_first;
  static constexpr bool wants_dv = Config::wants_dv;
  static constexpr int strips = Config::strips;
  static constexpr int warp_held = 16 * strips;
  static constexpr int held = Config::threads / 32 * warp_held;
  static constexpr int streamed = Config::streamed;
  static constexpr int floats = streamed / 2;
  static constexpr float weight_factor = 1 << Config::weight_shift;

  using Pairs = typename Config::Pairs;
  // The first operands give the scores, and the second the gradients of the probabilities.
  using First = Conditional<holds_keys, typename Config::K, typename Config::Q>;
  using Second = Conditional<holds_keys, typename Config::V, typename Config::Dy>;
  using HeldFirst = OperandTile<First, held>;
  using HeldSecond = OperandTile<Second, held>;
  using StreamedFirst =
      OperandTile<Conditional<holds_keys, typename Config::Q, typename Config::K>, streamed>;
  using StreamedSecond =
      OperandTile<Conditional<holds_keys, typename Config::Dy, typename Config::V>, streamed>;

  static constexpr int held_bytes = HeldFirst::bytes + (wants_first ? HeldSecond::bytes : 0);
  static constexpr int stage_bytes = StreamedFirst::bytes + StreamedSecond::bytes;
  static constexpr int statistics_start = held_bytes + Config::stages * stage_bytes;
  static constexpr int operand_bytes = statistics_start + (holds_keys ? Config::stages * streamed * 8 : 0);
  // In the end the same memory has a strip of results for each warp.
  static constexpr int pitch =
      result_pitch(LARGER(wants_first ? First::size : 0, wants_dv ? Second::size : 0));
  static constexpr int result_bytes = held / strips * pitch * 4;

  static_assert(holds_keys || (wants_first && !wants_dv), "rows have only dq");
  static_assert(Config::shared_bytes == LARGER(operand_bytes, result_bytes) + TileWalk<Config>::bytes,
                "the host's count of shared memory is wrong");

  static INLINE void run(Args args) {
    const index_t rows = Config::rows(args);
    const index_t extent = holds_keys ? Config::keys(args) : rows;
    index_t group_number = BLOCK;
    // Under a causal mask the first keys and the last rows take longest, so they start first.
    const index_t tiles = CEIL_DIV(extent, held);
    const index_t place = take_digit(&group_number, tiles);
    const index_t first = (holds_keys ? place : tiles - 1 - place) * held;
    const Point group = group_at(group_number);
    const index_t length = Pairs::length(args, group);
    const index_t held_end = holds_keys ? length : rows;
    const index_t streamed_end = first >= held_end ? 0 : (holds_keys ? rows : length);
    const float2* statistics = (const float2*)Config::statistics_of(args, group_number);

    const unsigned base = shared_address(shared);
    const auto first_in = [&](int stage) { return base + held_bytes + stage * stage_bytes; };
    const auto statistics_in = [&](int stage) {
      return (float2*)(shared + statistics_start) + stage * streamed;
    };
    if (streamed_end > 0) {
      const auto share = share_of<holds_keys, held>(args, group, first, length);
      HeldFirst::load(args, share, base);
      if constexpr (wants_first) HeldSecond::load(args, share, base + HeldFirst::bytes);
    }

    // So many of what is held, with a tile of what is streamed.
    const auto pairs_of = [&](index_t from, int count, index_t number) {
      const index_t to = index_min(from + count, held_end);
      const index_t next = number * streamed, end = index_min(next + streamed, streamed_end);
      return holds_keys ? PairTile{group, next, end, from, to} : PairTile{group, from, to, next, end};
    };
    const auto tile_at = [&](index_t number) { return pairs_of(first, held, number); };
    const auto load = [&](index_t number, int stage) {
      const auto share = share_of<!holds_keys, streamed>(args, group, number * streamed, length);
      StreamedFirst::load(args, share, first_in(stage));
      StreamedSecond::load(args, share, first_in(stage) + StreamedFirst::bytes);
      if (holds_keys && THREAD < streamed / 2) {
        const index_t row = number * streamed + 2 * THREAD;
        copy_if<false>(row < rows, statistics + row, shared_address(statistics_in(stage) + 2 * THREAD));
      }
    };
    TileQueue<Config, Config::stages> queue{{CEIL_DIV(streamed_end, streamed)}};
    queue.fill(args, tile_at, load);

    const int warp_first = warp_index() * warp_held;
    const auto held_at = [&](int s, int half) {
      return index_min(first + warp_first + 16 * s + 8 * half + first_row(), held_end - 1);
    };
    float2 own_statistics[strips][2];
    if constexpr (!holds_keys)
      FOR(s, strips) FOR(half, 2) own_statistics[s][half] = statistics[held_at(s, half)];
    const auto first_words = [&](int s, int step, unsigned (&words)[4]) {
      HeldFirst::template read<false>(HeldFirst::as_rows(base, warp_first), s, step, words);
    };
    const auto second_words = [&](int s, int step, unsigned (&words)[4]) {
      HeldSecond::template read<false>(HeldSecond::as_rows(base + HeldFirst::bytes, warp_first), s, step,
                                       words);
    };

    float totals[strips][8 * HeldFirst::steps] = {};
    float value_totals[strips][8 * HeldSecond::steps] = {};
#pragma unroll 1
    while (!queue.is_empty()) {
      const index_t next = queue.front() * streamed;
      const auto strip_at = [&](int s) {
        if constexpr (holds_keys) {
          return TurnedStrip{group, {held_at(s, 0), held_at(s, 1)}, next, rows};
        } else {
          return QueryStrip<Config, true>{
              args, {pair_at(group, held_at(s, 0), 0), pair_at(group, held_at(s, 1), 0)}, next, length};
        }
      };
      const VisiblePairs<Config, strips, floats> visible(
          args, pairs_of(first + warp_first, warp_held, queue.front()), next + streamed <= streamed_end,
          strip_at);
      const int stage = queue.pop(args, tile_at, load);
      if (!visible.some) continue;

      const unsigned firsts = first_in(stage), seconds = firsts + StreamedFirst::bytes;
      float weights[strips][floats], gradients[strips][floats] = {};
      StreamedFirst::multiply(weights, first_words, StreamedFirst::as_columns(firsts, 0));
      if constexpr (wants_first)
        StreamedSecond::multiply(gradients, second_words, StreamedSecond::as_columns(seconds, 0));
      FOR(s, strips) FOR(i, floats) {
        const float2 row =
            holds_keys ? statistics_in(stage)[first_column() + column_of(i)] : own_statistics[s][half_of(i)];
        weigh(args, strip_at(s).at(i), row.x, row.y, weights[s][i], gradients[s][i]);
      }
      if constexpr (wants_dv) visible.hide_others(weights, 0.0f);
      if constexpr (wants_first) visible.hide_others(gradients, 0.0f);
      if constexpr (wants_dv)
        StreamedSecond::accumulate(value_totals, weights, StreamedSecond::as_rows(seconds, 0));
      if constexpr (wants_first)
        StreamedFirst::accumulate(totals, gradients, StreamedFirst::as_rows(firsts, 0));
    }

    await_copies();
    BARRIER();
    FOR(s, strips) {
      const Results results{group, first + warp_first + 16 * s, held_end, extent};
      if constexpr (wants_first) {
        results.template store<First::size>(args, holds_keys ? RESULT_DK : RESULT_DQ, totals[s],
                                            Pairs::scale());
      }
      if constexpr (wants_dv)
        results.template store<Second::size>(args, RESULT_DV, value_totals[s], 1.0f / weight_factor);
    }
  }

 private:
  template <bool OfKeys, int Count>
  static INLINE auto share_of(Args args, Point group, index_t first, index_t length) {
    using Share = TileShare<Config, Count>;
    return OfKeys ? Share::of_keys(args, group, first, length) : Share::of_rows(args, group, first);
  }

  // Turns a pair's product into its weight for dv, and the gradient of its probability into that of its
  // product, less the factor Pairs::scale().
  static INLINE void weigh(Args args, Point at, float lse, float mean, float& weight, float& gradient) {
    const float product = weight;
    const float score = Pairs::has_score ? Pairs::score(args, at, product) : product;
    const float exponent = Pairs::has_score ? op_subtract(score, lse) : fmaf(product, Pairs::scale(), -lse);
    const float probability = quick_exp(op_min(exponent, 0.0f));
    const float dropout = Pairs::dropout(args, at);
    const float slope = Pairs::has_score ? Pairs::slope(args, at, product) : 1.0f;
    const bool counts = score != -INFINITE;
    weight = counts ? probability * (dropout * weight_factor) : 0.0f;
    gradient = counts ? probability * (dropout * gradient - mean) * slope : 0.0f;
  }

  // A warp's strip of results, which begins at `first`. From `end` to `extent` they are zeros.
  struct Results {
    Point group;
    index_t first, end, extent;

    template <int Size, int Floats>
    INLINE void store(Args args, int result, const float (&strip)[Floats], float factor) const {
      constexpr int vector = Config::vector, pieces = Size / vector;
      float* own = (float*)shared + THREAD / 32 * 16 * pitch;
      FOR(half, 2) spill_row(strip, half, own + (8 * half + first_row()) * pitch);
      __syncwarp();
      for (int item = THREAD % 32; item < index_min(16, extent - first) * pieces; item += 32) {
        const int n = item / pieces;
        Point at = pair_at(group, first + n, first + n);
        at.element = item % pieces * vector;
        float values[vector];
        read_floats(own + n * pitch + at.element, values);
        FOR(i, vector) values[i] = first + n < end ? values[i] * factor : 0.0f;
        store_result(args, result, at, values);
      }
      __syncwarp();
    }
  };
};
