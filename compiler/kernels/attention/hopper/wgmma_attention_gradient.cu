// Attention's gradients on Hopper. One launch holds queries and gives dq; the next holds keys and gives dk
// and dv. That takes seven products where five would do, but each element has one owner: there is no float32
// copy of dq to clear, add to in order and round, and no block waits for another.
//
// The first launch also leaves each query's statistics for the second: its log-sum-exp, and the dot product
// of y and dy, which is the mean of the gradients of its probabilities.
//
// Config: Element; the operands Q, K, V and DY; wants_first (dq or dk) and wants_dv; heads, statistics() and
// statistics_pitch(); and what Block names. y, dy and lse come by AttentionCode's load_operand().

#include "attention/hopper/block.cuh"
#include "attention/hopper/dropout.cuh"

template <class Config>
struct WgmmaAttentionGradient {
  using Element = typename Config::Element;
  using Pairs = typename Config::Pairs;
  using Products = ::Products<Element>;

  static constexpr bool holds_keys = Config::holds_keys;
  static constexpr int count = Tiles<Config>::count;
  static constexpr int held = 64 * Config::warpgroups;

  // The operands of the scores, and those of the probabilities' gradients.
  using HeldFirst = Panels<Conditional<holds_keys, typename Config::K, typename Config::Q>, held>;
  using HeldSecond = Panels<Conditional<holds_keys, typename Config::V, typename Config::DY>, held>;
  using First = Panels<Conditional<holds_keys, typename Config::Q, typename Config::K>, Config::streamed>;
  using Second = Panels<Conditional<holds_keys, typename Config::DY, typename Config::V>, Config::streamed>;

  // The probabilities of a long row are subnormal in float16, so they are moved up its range. Dropout may
  // need all of that.
  static constexpr int shift = is_same<Element, Float16> && !Pairs::has_dropout ? 15 : 0;
  static constexpr float unshift = 1.0f / (1 << shift);

  // In the form that costs weigh() least.
  struct alignas(8) Statistics {
    float lse, mean;
  };
  static constexpr int statistics_bytes = holds_keys ? Config::streamed * sizeof(Statistics) : 0;
  using Block =
      ::Block<Config, HeldFirst::bytes + HeldSecond::bytes, First::bytes + Second::bytes, statistics_bytes>;

  struct Maps {
    const TensorMap *held_first, *held_second, *first, *second;
  };

  static INLINE void set_up(Args, const TensorMap* q, const TensorMap* k, const TensorMap* v,
                            const TensorMap* dy) {
    Block::set_up(q, k, v, dy);
  }

  static INLINE void run(Args args, const TensorMap* q, const TensorMap* k, const TensorMap* v,
                         const TensorMap* dy) {
    Block::run([&] { produce(args, holds_keys ? Maps{k, v, q, dy} : Maps{q, dy, k, v}); },
               [&](int warp) { consume(args, warp); });
  }

 private:
  static INLINE Statistics* statistics_at(Args args, const Step& step, int query) {
    const index_t line = (index_t)step.batch * Config::heads + step.head;
    return (Statistics*)Config::statistics(args) + line * Config::statistics_pitch(args) + query;
  }

  static INLINE void produce(Args args, Maps maps) {
    typename Block::Held buffers;
    typename Block::Stream stream;
    Schedule<Config>::for_each_step(args, [&](const Step& step) {
      const int kv_head = (unsigned)step.head / Config::group;
      const int held_head = holds_keys ? kv_head : step.head, head = holds_keys ? step.head : kv_head;
      if ((step.flags & FIRST) && is_elected()) {
        HeldFirst::prefetch(args, maps.held_first, step.batch, held_head, step.held);
        HeldSecond::prefetch(args, maps.held_second, step.batch, held_head, step.held);
      }
      if constexpr (!holds_keys)
        if (step.flags & FIRST) prefetch_rows(args, step);
      Block::template post<First::bytes + Second::bytes + statistics_bytes>(
          stream, step, [&](unsigned landed) {
            const unsigned to = Block::stage_address(stream.stage);
            First::load(args, maps.first, step.batch, head, step.streamed, to, landed);
            Second::load(args, maps.second, step.batch, head, step.streamed, to + First::bytes, landed);
            if constexpr (holds_keys)
              load_statistics(args, step, shared_address(Block::extra(stream.stage)), landed);
          });
      if (!(step.flags & FIRST)) return;
      Block::template fill<HeldFirst::bytes + HeldSecond::bytes>(buffers, [&](unsigned landed) {
        const unsigned to = Block::held_address(buffers);
        HeldFirst::load(args, maps.held_first, step.batch, held_head, step.held, to, landed);
        HeldSecond::load(args, maps.held_second, step.batch, held_head, step.held, to + HeldFirst::bytes,
                         landed);
      });
    });
    Block::post_done(stream);
  }

  // What measure() will read besides dy.
  static INLINE void prefetch_rows(Args args, const Step& step) {
    FOR(turn, held / 32) {
      const int row = min(step.held + 32 * turn + THREAD % 32, (int)Config::held_extent(args) - 1);
      Point at = Tiles<Config>::pair(step, row, 0);
      prefetch_line(Config::lse_address(args, at));
      for (; at.element < Second::size; at.element += 64) prefetch_line(Config::y_address(args, at));
    }
  }

  static INLINE void load_statistics(Args args, const Step& step, unsigned to, unsigned barrier) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
        "l"(statistics_at(args, step, step.streamed)), "n"(statistics_bytes), "r"(barrier)
        : "memory");
  }

  // A warpgroup's turn covers the sums of one step and the dot products of the next.
  static INLINE void consume(Args args, int warp) {
    typename Block::Held buffers;
    typename Block::Stream stream;
    const Turns<Config> turns{warp / 4};
    turns.open();
#pragma unroll 1
    for (Step step = Block::receive(stream); !(step.flags & DONE); step = Block::receive(stream)) {
      Statistics own[2];
      if constexpr (!holds_keys) measure(args, step, warp, own);
      float totals[First::size / 2] = {}, value_totals[Second::size / 2] = {};
      buffers.consumer_wait();
      turns.take();
#pragma unroll 1
      for (;; step = Block::receive(stream)) {
        if (sight_of(step, warp / 4) != NONE) {
          take_step(args, step, warp, buffers, stream.stage, own, totals, value_totals);
        } else {
          turns.pass();
          if (step.flags & LAST) Block::release(buffers);
          turns.take();
          if (step.flags & LAST) turns.pass();
        }
        Block::release_stage(stream);
        if (step.flags & LAST) break;
      }
      if constexpr (Config::wants_first)
        finish(args, holds_keys ? RESULT_DK : RESULT_DQ, step, warp, totals, Pairs::scale());
      if constexpr (Config::wants_dv) finish(args, RESULT_DV, step, warp, value_totals, unshift);
    }
    turns.close();
  }

  // The statistics of the thread's two queries.
  static INLINE void measure(Args args, const Step& step, int warp, Statistics (&own)[2]) {
    const Strip<Config> strip{args, step, warp};
    FOR(half, 2) {
      Point at = Tiles<Config>::pair(step, min(strip.row(half), (int)Config::held_extent(args) - 1), 0);
      load_operand(args, OPERAND_LSE, at, &own[half].lse);
      own[half].mean = 0.0f;
      FOR(pass, CEIL_DIV(Second::size, 32)) {
        at.element = 32 * pass + 4 * first_column();
        float y[8] = {}, dy[8] = {};
        if (at.element < Second::size)
          load_operand(args, OPERAND_Y, at, y), load_operand(args, OPERAND_DY, at, dy);
        FOR(i, 8) own[half].mean += y[i] * dy[i];
      }
    }
    FOR(half, 2) {
      if constexpr (!Pairs::has_score) own[half].lse = own[half].lse * LOG2_E - shift;
      own[half].mean *= unshift;
      FOR(bit, 2) own[half].mean += __shfl_xor_sync(~0u, own[half].mean, 1 << bit);
      if (first_column() == 0 && strip.row(half) < Config::held_extent(args))
        *statistics_at(args, step, strip.row(half)) = own[half];
    }
  }

  static INLINE void take_step(Args args, const Step& step, int warp, typename Block::Held& buffers,
                               int stage, const Statistics (&own)[2], float (&totals)[First::size / 2],
                               float (&value_totals)[Second::size / 2]) {
    const unsigned rows = Block::held_address(buffers) + warp / 4 * 64 * 128;
    const unsigned first = Block::stage_address(stage), second = first + First::bytes;
    const bool masks = Config::always_masks || sight_of(step, warp / 4) == SOME;
    Strip<Config> strip{args, step, warp};
    if (masks) strip.fetch_mask();

    const Dropout<Config> dropout(args, step, warp);

    float products[count], gradients[count];
    Products::begin();
    Products::template dots<HeldFirst, First>(products, rows, first);
    if constexpr (Config::wants_first)
      Products::template dots<HeldSecond, Second>(gradients, rows + HeldFirst::bytes, second);
    Products::commit();
    const Turns<Config> turns{warp / 4};
    turns.pass();
    Products::template await<0>();
    Products::pin(products);
    if constexpr (Config::wants_first) Products::pin(gradients);
    if (step.flags & LAST) Block::release(buffers);

    strip.specialized([&](const Strip<Config>& pairs) {
      FOR(j, count / 4) {
        Statistics columns[2];
        if constexpr (holds_keys)
          load_shared4((const float*)Block::extra(stage) + 2 * (8 * j + first_column()), &columns[0].lse);
        FOR(n, 4) {
          const int i = 4 * j + n;
          weigh(args, pairs.at(i), holds_keys ? columns[i % 2] : own[half_of(i)], dropout.factor(i),
                products[i], gradients[i]);
        }
      }
      if (masks) FOR(i, count) if (!pairs.is_visible(i)) products[i] = gradients[i] = 0.0f;
    });

    unsigned weights[count / 8][4], value_weights[count / 8][4];
    if constexpr (Config::wants_first) {
      pack_operand<Element>(gradients, weights);
      Products::pin(weights), Products::pin(totals);
    }
    if constexpr (Config::wants_dv) {
      pack_operand<Element>(products, value_weights);
      Products::pin(value_weights), Products::pin(value_totals);
    }
    turns.take();
    Products::begin();
    if constexpr (Config::wants_first) Products::template add_weighted<First>(totals, weights, first);
    if constexpr (Config::wants_dv)
      Products::template add_weighted<Second>(value_totals, value_weights, second);
    Products::commit();
    if (step.flags & LAST) turns.pass();
    Products::template await<0>();
    if constexpr (Config::wants_first) Products::pin(totals);
    if constexpr (Config::wants_dv) Products::pin(value_totals);
  }

  // Turns a product into the weight of dv, and the gradient of its probability into that of the product. A
  // plain scale is left for finish().
  static INLINE void weigh(Args args, Point at, Statistics query, float dropout, float& product,
                           float& gradient) {
    const float score = Pairs::score(args, at, product);
    const float exponent = Pairs::has_score ? fmaf(op_subtract(score, query.lse), LOG2_E, shift)
                                            : fmaf(product, Pairs::scale() * LOG2_E, -query.lse);
    const float probability = quick_exp2(op_min(exponent, shift));
    gradient = probability * (dropout * unshift * gradient - query.mean);
    if constexpr (Pairs::has_score) gradient *= Pairs::slope(args, at, product);
    product = probability * dropout;
    if (Pairs::has_score && score == -INFINITE) product = gradient = 0.0f;
  }

  // Past a sequence's length it stores zeros, whatever the totals hold.
  template <int Count>
  static INLINE void finish(Args args, int result, const Step& step, int warp, const float (&totals)[Count],
                            float scale) {
    const Strip<Config> strip{args, step, warp};
    Block::template store<2 * Count>(args, result, step, warp, [&](int i) {
      return holds_keys && Config::has_lengths && strip.row(half_of(i)) >= step.length ? 0.0f
                                                                                       : totals[i] * scale;
    });
  }
};
