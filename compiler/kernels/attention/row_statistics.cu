// For mma_gradient.cu: each row's log-sum-exp, and beside it the dot product of y and dy. That is the mean of
// the gradients of its probabilities, which the gradient of a softmax subtracts from each.
//
// Config: lanes, which share a row; value_size, vector, groups(), rows(), and statistics_of() a group.

#include "attention/operand_tile.cuh"

template <class Config>
struct RowStatistics {
  static constexpr int lanes = Config::lanes;
  static constexpr int vector = Config::vector;

  static INLINE void run(Args args) {
    index_t group = BLOCK * (Config::threads / lanes) + THREAD / lanes;
    const index_t row = take_digit(&group, Config::rows(args));
    const bool exists = group < Config::groups(args);
    Point at = pair_at(group_at(exists ? group : 0), row, 0);

    float lse, mean = 0.0f;
    load_operand(args, OPERAND_LSE, at, &lse);
#pragma unroll 4
    for (at.element = THREAD % lanes * vector; at.element < Config::value_size;
         at.element += lanes * vector) {
      float y[vector], dy[vector];
      load_operand(args, OPERAND_Y, at, y);
      load_operand(args, OPERAND_DY, at, dy);
      FOR(i, vector) mean += y[i] * dy[i];
    }
    mean = sum_of_lanes<lanes>(mean);
    if (exists && THREAD % lanes == 0)
      ((float2*)Config::statistics_of(args, group))[row] = make_float2(lse, mean);
  }
};
