// A piece of a query's result over some of its keys. Warps, the blocks of a cluster and the splits of a
// launch all leave such results, and are joined in a fixed order.
//
// Config: value_size, vector, and Pairs::has_score.

#include "attention/finish_row.cl"
#include "attention/operand_tile.cuh"
#include "attention/softmax.cuh"

template <class Config>
struct Partial {
  using Softmax = OnlineSoftmax<Config>;

  static constexpr int vector = Config::vector;
  static constexpr int pieces = Config::value_size / vector;
  // In memory a row has its weighted sum, and then in its padding the maximum and the sum of its weights.
  static constexpr int pitch = result_pitch(Config::value_size);
  static constexpr int statistics = pitch - 8;
  static constexpr int message_floats = CEIL_DIV(vector + 2, 4) * 4;

  float maximum = -INFINITE;  // In the units of OnlineSoftmax.
  float sum = 0.0f;
  float values[vector] = {};

  static INLINE Partial read(const float* row, int piece) {
    Partial part;
    const float2 both = *(const float2*)(row + statistics);
    part.maximum = both.x, part.sum = both.y;
    read_floats(row + piece * vector, part.values);
    return part;
  }

  INLINE void write(float* row, int piece) const {
    if constexpr (vector % 4 == 0) {
      FOR(i, vector / 4) store_shared4(row + piece * vector + 4 * i, values + 4 * i);
    } else {
      FOR(i, vector) row[piece * vector + i] = values[i];
    }
    if (piece == 0) write_statistics(row, maximum, sum);
  }

  static INLINE void write_statistics(float* row, float maximum, float sum) {
    *(float2*)(row + statistics) = make_float2(maximum, sum);
  }

  template <class Inbox>
  INLINE void send(int rank, int slot) const {
    float message[message_floats] = {maximum, sum};
    FOR(i, vector) message[2 + i] = values[i];
    Inbox::send(rank, slot, message);
  }

  static INLINE Partial received(const float* from) {
    float message[message_floats];
    read_floats(from, message);
    Partial part{message[0], message[1]};
    FOR(i, vector) part.values[i] = message[2 + i];
    return part;
  }

  // Of `part_at(0)` and so on, which are all read before the first is used.
  template <int Count, class PartAt>
  static INLINE Partial joined(const PartAt& part_at) {
    if constexpr (Count == 1) return part_at(0);
    Partial parts[Count], whole;
    FOR(n, Count) parts[n] = part_at(n);
    FOR(n, Count) whole.maximum = fmaxf(whole.maximum, parts[n].maximum);
    FOR(n, Count) {
      const float weight = Softmax::weight(parts[n].maximum, Softmax::origin_for(whole.maximum));
      whole.sum += weight * parts[n].sum;
      FOR(i, vector) whole.values[i] += weight * parts[n].values[i];
    }
    return whole;
  }

  // Joins those of `Lanes` neighbouring threads. The whole warp must call it.
  template <int Lanes>
  INLINE void join_lanes() {
    const float own = maximum;
#pragma unroll
    for (int far = 1; far < Lanes; far *= 2) maximum = fmaxf(maximum, __shfl_xor_sync(~0u, maximum, far));
    const float weight = Softmax::weight(own, Softmax::origin_for(maximum));
    sum = sum_of_lanes<Lanes>(weight * sum);
    FOR(i, vector) values[i] = sum_of_lanes<Lanes>(weight * values[i]);
  }

  INLINE void finish(Args args, Point group, index_t row, int piece) {
    Softmax softmax;
    softmax.maxima[0] = maximum;
    finish_row(args, group, row, piece * vector, softmax.largest_score(0), sum, values);
  }
};
