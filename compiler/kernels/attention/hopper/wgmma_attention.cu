// Attention on Hopper. In each step a warpgroup starts two products, the scores of this tile and the weighted
// values of the last, and then does this tile's softmax while the next warpgroup multiplies. The loop goes on
// from one item into the next, so short sequences overlap as well as long ones.
//
// Config: Element; the operands Q, K and V; and what Block and Dropout name.

#include "attention/hopper/block.cuh"
#include "attention/hopper/dropout.cuh"

template <class Config>
struct WgmmaAttention {
  using Element = typename Config::Element;
  using Pairs = typename Config::Pairs;
  using Products = ::Products<Element>;
  using Q = Panels<typename Config::Q, 64 * Config::warpgroups>;
  using K = Panels<typename Config::K, Config::streamed>;
  using V = Panels<typename Config::V, Config::streamed>;
  using Block = ::Block<Config, Q::bytes, K::bytes + V::bytes>;

  static constexpr int count = Tiles<Config>::count;

  static INLINE void set_up(Args, const TensorMap* q_map, const TensorMap* k_map, const TensorMap* v_map) {
    Block::set_up(q_map, k_map, v_map);
  }

  static INLINE void run(Args args, const TensorMap* q_map, const TensorMap* k_map, const TensorMap* v_map) {
    Block::run([&] { produce(args, q_map, k_map, v_map); }, [&](int warp) { Consumer(args, warp).run(); });
  }

 private:
  // Values are loaded a step after their keys, which is when they are needed.
  static INLINE void produce(Args args, const TensorMap* q_map, const TensorMap* k_map,
                             const TensorMap* v_map) {
    typename Block::Held queries;
    typename Block::Stream keys;
    typename Block::LateStream values;
    Step last = {DONE};
    const auto load_queries = [&](const Step& step) {
      Block::template fill<Q::bytes>(queries, [&](unsigned landed) {
        Q::load(args, q_map, step.batch, step.head, step.held, Block::held_address(queries), landed);
      });
    };
    const auto load_values = [&] {
      Block::template fill<V::bytes>(values, [&](unsigned landed) {
        V::load(args, v_map, last.batch, (unsigned)last.head / Config::group, last.streamed,
                Block::stage_address(values.stage) + K::bytes, landed);
      });
    };
    Schedule<Config>::for_each_step(args, [&](const Step& step) {
      // A single buffer is not free until the last item's last scores are, which the keys need not wait for.
      if (step.flags & FIRST) {
        if constexpr (Config::buffers > 1) load_queries(step);
        if (Config::buffers == 1 && is_elected()) Q::prefetch(args, q_map, step.batch, step.head, step.held);
      }
      Block::template post<K::bytes>(keys, step, [&](unsigned landed) {
        K::load(args, k_map, step.batch, (unsigned)step.head / Config::group, step.streamed,
                Block::stage_address(keys.stage), landed);
      });
      if (last.flags != DONE) load_values();
      if (Config::buffers == 1 && (step.flags & FIRST)) load_queries(step);
      last = step;
    });
    Block::post_done(keys);
    load_values();
  }

  class Consumer {
   public:
    INLINE Consumer(Args args, int warp) : args_(args), warp_(warp), turns_{warp / 4} {}

    INLINE void run() {
      turns_.open();
#pragma unroll 1
      for (Step last = {DONE};;) {
        const Step step = Block::receive(keys_);
        Strip<Config> strip{args_, step, warp_};
        if (sight(step) == SOME) strip.fetch_mask();
        if (step.flags & FIRST) queries_.consumer_wait();
        float scores[count];
        multiply(last, step, scores);
        if (last.flags & LAST) finish(last);
        if (step.flags & DONE) break;
        if (sight(step) != NONE) weigh(step, strip, scores);
        last = step;
      }
      turns_.close();
    }

   private:
    INLINE Sight sight(const Step& step) const { return sight_of(step, warp_ / 4); }

    // Each branch waits for what it starts, or the compiler would serialise all products.
    INLINE void multiply(const Step& last, const Step& step, float (&scores)[count]) {
      Products::pin(totals_), Products::pin(weights_);
      turns_.take();
      if (sight(step) != NONE && sight(last) != NONE) {
        start_scores(scores);
        values_.consumer_wait();
        start_sums();
        turns_.pass();
        Products::template await<1>();
        Block::release(keys_);
        Products::template await<0>();
        Products::pin(totals_), Products::pin(scores);
        Block::release(values_);
      } else {
        turns_.pass();
        if (last.flags != DONE) {
          values_.consumer_wait();
          if (sight(last) != NONE) start_sums(), Products::template await<0>(), Products::pin(totals_);
          Block::release(values_);
        }
        if (sight(step) != NONE) start_scores(scores), Products::template await<0>(), Products::pin(scores);
        Block::release(keys_);
      }
      if (step.flags & LAST) Block::release(queries_);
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

    // A softmax is the same from any origin at which nothing overflows. So the rows' maxima stay those of
    // earlier tiles, and this tile's are sought only if its weights then come out too large. A computed score
    // may well rise from tile to tile, and dropout enlarges the weights, so those seek them each time.
    INLINE void weigh(const Step& step, const Strip<Config>& strip, float (&scores)[count]) {
      constexpr float MOST_WEIGHT = 4096.0f;
      strip.specialized([&](const Strip<Config>& pairs) {
        if constexpr (Pairs::has_score) FOR(i, count) scores[i] = Pairs::score(args_, pairs.at(i), scores[i]);
        if (Config::always_masks || sight(step) == SOME)
          FOR(i, count) scores[i] = pairs.is_visible(i) ? scores[i] : -INFINITE;
      });
      const Dropout<Config> dropout(args_, step, warp_);
      bool seeks = Pairs::has_score || Pairs::has_dropout ||
                   __any_sync(~0u, fminf(softmax_.maxima[0], softmax_.maxima[1]) == -INFINITE);
      float sums[2];
#pragma unroll 1
      for (;; seeks = true) {
        if (seeks) {
          float factors[2];
          softmax_.raise_maxima(scores, factors);
          if (!(step.flags & FIRST)) scale_rows(totals_, factors);
        }
        float weights[count];
        FOR(i, count) weights[i] = softmax_.weight_of(scores[i], half_of(i));
        FOR(half, 2) sums[half] = weights[2 * half] + weights[2 * half + 1];
        FOR(i, count) if (i >= 4) sums[half_of(i)] += weights[i];
        FOR(i, count) weights[i] *= dropout.factor(i);
        pack_operand<Element>(weights, weights_);
        if (seeks || __all_sync(~0u, sums[0] + sums[1] <= MOST_WEIGHT)) break;
      }
      FOR(half, 2) softmax_.sums[half] += sums[half];
    }

    INLINE void finish(const Step& step) {
      softmax_.join_sums();
      const float factors[2] = {softmax_.normalizer(0), softmax_.normalizer(1)};
      // A row with no key has multiplied hidden values by zero, and those may be infinite.
      Block::template store<V::size>(args_, RESULT_OUT, step, warp_, [&](int i) {
        return softmax_.sums[half_of(i)] == 0.0f ? 0.0f : totals_[i] * factors[half_of(i)];
      });
      FOR(half, 2) {
        const int row = Strip<Config>{args_, step, warp_}.row(half);
        const float lse = softmax_.log_sum(half);
        if (first_column() == 0 && row < Config::held_extent(args_))
          store_result(args_, RESULT_LSE, Tiles<Config>::pair(step, row, 0), &lse);
      }
      softmax_ = {};
      FOR(i, V::size / 2) totals_[i] = 0.0f;
    }

    Args args_;
    int warp_;
    Turns<Config> turns_;
    typename Block::Held queries_;
    typename Block::Stream keys_;
    typename Block::LateStream values_;
    OnlineSoftmax<Config> softmax_;
    float totals_[V::size / 2] = {};
    unsigned weights_[count / 8][4];  // Of the last step.
  };
};
