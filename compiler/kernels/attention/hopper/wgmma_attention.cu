// Attention on Hopper. In each step a warpgroup starts two products, the scores of this tile and the weighted
// values of the last, and does this tile's softmax while the second runs. The loop goes on from one item into
// the next, so short sequences overlap as well as long ones.
//
// Config: Element; the operands Q, K and V; `takes_turns`; and what Block names.

#include "attention/hopper/block.cuh"
#include "attention/hopper/dropout.cuh"

// Makes the warpgroups start their products one after another, so that one's softmax meets another's
// products.
template <class Config>
struct Turns {
  int group;

  INLINE void open() const {
    if (group == Config::warpgroups - 1) pass();
  }
  INLINE void take() const {
    if constexpr (Config::takes_turns) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
  }
  INLINE void pass() const {
    if constexpr (Config::takes_turns)
      asm volatile("bar.arrive %0, 256;" ::"r"(group == Config::warpgroups - 1 ? 1 : 2 + group) : "memory");
  }
  INLINE void close() const {
    if (group == 0) take();
  }
};

template <class Config>
struct WgmmaAttention {
  using Element = typename Config::Element;
  using Pairs = typename Config::Pairs;
  using Products = ::Products<Element>;
  using Softmax = OnlineSoftmax<Config>;
  using Q = Panels<typename Config::Q, 64 * Config::warpgroups>;
  using K = Panels<typename Config::K, Config::streamed>;
  using V = Panels<typename Config::V, Config::streamed>;
  using Block = ::Block<Config, Q::bytes, K::bytes + V::bytes>;

  static constexpr int count = Tiles<Config>::count;

  static INLINE void run(Args args, const TensorMap* q_map, const TensorMap* k_map, const TensorMap* v_map) {
    if (THREAD == 32 * Block::warps) prefetch_map(q_map), prefetch_map(k_map), prefetch_map(v_map);
    Block::run([&] { produce(args, q_map, k_map, v_map); }, [&](int warp) { Consumer(args, warp).run(); });
  }

 private:
  // Values are loaded a step after their keys, which is when they are needed.
  static INLINE void produce(Args args, const TensorMap* q_map, const TensorMap* k_map,
                             const TensorMap* v_map) {
    typename Block::Held queries;
    typename Block::Stream keys;
    typename Block::LateStream values;
    Step last = {.flags = DONE};
    const auto load_queries = [&](const Step& step) {
      queries.producer_acquire();
      queries.template producer_expect<Q::bytes>();
      Q::load(args, q_map, step.batch, step.head, step.held, Block::held_address(queries),
              queries.full_barrier());
      queries.advance();
    };
    const auto load_values = [&] {
      values.producer_acquire();
      values.template producer_expect<V::bytes>();
      V::load(args, v_map, last.batch, (unsigned)last.head / Config::group, last.streamed,
              Block::stage_address(values.stage) + K::bytes, values.full_barrier());
      values.advance();
    };
    Schedule<Config>::for_each_step(args, [&](const Step& step) {
      if (step.flags & FIRST) {
        if constexpr (Config::buffers > 1) load_queries(step);
        if constexpr (Config::buffers == 1) Q::prefetch(args, q_map, step.batch, step.head, step.held);
      }
      Block::template post<K::bytes>(keys, step);
      K::load(args, k_map, step.batch, (unsigned)step.head / Config::group, step.streamed,
              Block::stage_address(keys.stage), keys.full_barrier());
      keys.advance();
      if (last.flags != DONE) load_values();
      if (Config::buffers == 1 && (step.flags & FIRST)) load_queries(step);
      last = step;
    });
    if (THREAD % 32 > 0) return;
    Block::template post<0>(keys, {.flags = DONE});
    load_values();
  }

  class Consumer {
   public:
    INLINE Consumer(Args args, int warp) : args_(args), warp_(warp), turns_{warp / 4} {}

    INLINE void run() {
      turns_.open();
#pragma unroll 1
      for (Step last = {.flags = DONE};;) {
        const Step step = Block::receive(keys_);
        Strip<Config> strip(args_, step, warp_);
        if (sight(step) == SOME) strip.fetch_mask();
        if (step.flags & FIRST) queries_.consumer_wait();
        const Softmax before = softmax_;
        if (step.flags & FIRST) softmax_ = {};
        float factors[2] = {1.0f, 1.0f};
        // The compiler would serialise products that overlap across branches.
        if (sight(step) != NONE && sight(last) != NONE) {
          take_whole_step(step, strip, factors);
        } else {
          take_part_of_step(last, step, strip, factors);
        }
        if (last.flags & LAST) {
          finish(args_, last, warp_, before, totals_);
          FOR(i, V::size / 2) totals_[i] = 0.0f;
        } else if (__any_sync(~0u, factors[0] != 1.0f || factors[1] != 1.0f)) {
          scale_rows(totals_, factors);
        }
        if (step.flags & DONE) break;
        last = step;
      }
      turns_.close();
    }

   private:
    INLINE Sight sight(const Step& step) const { return sight_of(step, warp_ / 4); }

    INLINE void take_whole_step(const Step& step, const Strip<Config>& strip, float (&factors)[2]) {
      float scores[count];
      turns_.take();
      Products::pin(totals_), Products::pin(weights_);
      start_scores(scores);
      values_.consumer_wait();
      start_sums();
      turns_.pass();
      Products::template await<1>();
      Products::pin(scores);
      release_keys(step);
      weigh(step, strip, scores, factors);
      Products::pin(scores);
      // The assembler would move the wait for the sums ahead of the softmax, but not ahead of this loop.
      keys_.consumer_wait();
      Products::template await<0>();
      Products::pin(totals_), Products::pin(scores);
      Block::release(values_);
      pack_operand<Element>(scores, weights_);
    }

    // The first and the last, and those next to a tile that only other warpgroups see.
    INLINE void take_part_of_step(const Step& last, const Step& step, const Strip<Config>& strip,
                                  float (&factors)[2]) {
      turns_.take();
      turns_.pass();
      if (last.flags != DONE) {
        values_.consumer_wait();
        if (sight(last) != NONE) {
          Products::pin(totals_), Products::pin(weights_);
          start_sums();
          Products::template await<0>();
          Products::pin(totals_);
        }
        Block::release(values_);
      }
      if (sight(step) == NONE) return release_keys(step);
      float scores[count];
      start_scores(scores);
      Products::template await<0>();
      Products::pin(scores);
      release_keys(step);
      weigh(step, strip, scores, factors);
      pack_operand<Element>(scores, weights_);
    }

    INLINE void start_scores(float (&scores)[count]) const {
      Products::begin();
      Products::template dots<Q, K>(scores, Block::held_address(queries_) + warp_ / 4 * 64 * 128,
                                    Block::stage_address(keys_.stage));
      Products::commit();
    }

    INLINE void start_sums() {
      Products::begin();
      Products::template add_weighted<V>(totals_, weights_, Block::stage_address(values_.stage) + K::bytes);
      Products::commit();
    }

    INLINE void release_keys(const Step& step) {
      Block::release(keys_);
      if (step.flags & LAST) Block::release(queries_);
    }

    INLINE void weigh(const Step& step, const Strip<Config>& strip, float (&scores)[count],
                      float (&factors)[2]) {
      if constexpr (Pairs::has_score) FOR(i, count) scores[i] = Pairs::score(args_, strip.at(i), scores[i]);
      if (Config::always_masks || sight(step) == SOME)
        FOR(i, count) scores[i] = strip.is_visible(i) ? scores[i] : -INFINITE;
      // Dropout enlarges the weights, which leaves them less room below the largest float16.
      softmax_.template weigh<Pairs::has_dropout ? 0 : 8>(scores, factors);
      const Dropout<Config> dropout(args_, step, warp_);
      FOR(i, count) scores[i] *= dropout.factor(i);
    }

    Args args_;
    int warp_;
    Turns<Config> turns_;
    typename Block::Held queries_;
    typename Block::Stream keys_;
    typename Block::LateStream values_;
    Softmax softmax_;
    float totals_[V::size / 2] = {};
    unsigned weights_[count / 8][4];  // Of the last step.
  };

  static INLINE void finish(Args args, const Step& step, int warp, Softmax softmax,
                            const float (&totals)[V::size / 2]) {
    softmax.join_sums();
    const float factors[2] = {softmax.normalizer(0), softmax.normalizer(1)};
    Block::template store<V::size>(args, RESULT_OUT, step, warp,
                                   [&](int i) { return totals[i] * factors[half_of(i)]; });
    FOR(half, 2) {
      const int row = Strip<Config>(args, step, warp).row(half);
      const float lse = softmax.log_sum(half);
      if (first_column() == 0 && row < Config::held_extent(args))
        store_result(args, RESULT_LSE, Tiles<Config>::pair(step, row, 0), &lse);
    }
  }
};
