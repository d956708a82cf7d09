// Fills a stage from operands of any layout. The threads form a grid whose fast side follows memory, and each
// moves a few pieces in one of three ways:
//
//   copied       16-byte vectors of halves or bytes go straight to shared memory by cp.async, several stages
//   ahead; held         narrower vectors, and floats, which are rounded or split, wait in registers for one
//   step; transposed   where memory runs across the stage's rows, a thread gathers single elements into a
//   chunk.
//
// Config::A and B: data(), extent(), outer(), k() and inside(), and
//
//   along_k, vector   the index along which memory runs, and the widest aligned vector there;
//   linear            the outer index is one unpadded axis, of outer_stride();
//   even              a chunk of K stays in one pixel and on one axis, of k_stride();
//   reread            copies are worth keeping in L1.

#include "contraction/split_floats.cuh"
#include "contraction/stage.cuh"
#include "contraction/tile_scheduler.cuh"
#include "cuda/element.cuh"
#include "cuda/memory.cuh"

template <int Bytes>
INLINE void store_piece(char* to, const unsigned* from) {
  if constexpr (Bytes == 2) *(unsigned short*)to = from[0];
  if constexpr (Bytes == 4) *(unsigned*)to = from[0];
  if constexpr (Bytes == 8) *(uint2*)to = make_uint2(from[0], from[1]);
  if constexpr (Bytes == 16) *(uint4*)to = make_uint4(from[0], from[1], from[2], from[3]);
}

// One thread's part in loading the tile of a StagedOperand, among `Threads`.
template <class Operand, int Threads>
class OperandGather {
  using Element = typename Operand::Element;
  using Storage = typename Element::Storage;
  using Layout = typename Operand::Layout;

  static constexpr bool along_k = Operand::along_k;
  static constexpr bool linear = Operand::linear;
  static constexpr bool transposed = !along_k && !Operand::outer_major;
  static constexpr int k_piece = along_k ? Operand::vector : transposed ? Element::chunk : 1;
  static constexpr int outer_piece = Operand::outer_major ? Element::chunk : 1;
  static constexpr int k_threads = along_k ? Layout::k_extent / k_piece : Threads / (transposed ? 32 : 8);
  static constexpr int outer_threads = Threads / k_threads;
  static constexpr int outer_pitch = outer_threads * outer_piece;
  static constexpr int outer_loads = CEIL_DIV(Operand::tile, outer_pitch);
  static constexpr int k_loads = Layout::k_extent / (k_threads * k_piece);
  static constexpr int piece_bytes = k_piece * Element::bytes;
  static constexpr int piece_words = CEIL_DIV(piece_bytes, 4);

  static_assert(Threads % k_threads == 0 && k_loads * k_threads * k_piece == Layout::k_extent,
                "the grid of threads must cover a step of K exactly");
  static_assert(!Operand::outer_major || (!along_k && Operand::vector == Element::chunk),
                "an outer-major tile is copied in whole chunks along the outer index");

 public:
  static constexpr bool copied = !transposed && Operand::vector == Element::chunk && Element::bytes <= 2;

  // Past the operand's edge come zeros or the last row again. What comes of either is never stored.
  INLINE OperandGather(Args args, Coordinate origin, index_t first)
      : remaining_(index_min(Operand::extent(args) - first, Operand::tile) - outer_at(0)) {
    FOR(o, linear ? 1 : outer_loads) {
      const index_t outer = index_min(first + outer_at(o), Operand::extent(args) - outer_piece);
      outers_[o] = plus(origin, Operand::outer(args, outer));
    }
  }

  INLINE void copy(Args args, index_t phase, index_t first, index_t end, unsigned stage) {
    if constexpr (copied) {
      visit(args, phase, first, end, [&](int d, int o, int, const Storage* from, bool exists) {
        if (!in_tile(o)) return;
        copy_if<Operand::reread>(exists, from, stage + slot(d, o));
      });
    }
  }

  INLINE void fetch(Args args, index_t phase, index_t first, index_t end) {
    if constexpr (!copied) {
      visit(args, phase, first, end, [&](int d, int o, int i, const Storage* from, bool exists) {
        load_if<transposed ? Element::bytes : piece_bytes>(exists, from, held_[d][o] + i);
      });
    }
  }

  INLINE void check(OutlierCheck& outliers) const {
    if constexpr (Operand::split) {
      FOR(d, k_loads) FOR(o, outer_loads) FOR(w, piece_words) outliers.see(held_[d][o][w]);
    }
  }

  INLINE void deposit(char* stage, bool beside_outlier) {
    if constexpr (!copied) {
      FOR(d, k_loads) FOR(o, outer_loads) {
        if (!in_tile(o)) continue;
        unsigned* words = held_[d][o];
        if constexpr (transposed && Element::bytes == 2) {
          FOR(w, 4) words[w] = operand_word<Element>(words + 2 * w);
        }
        if constexpr (Operand::split) {
          unsigned low[piece_words];
          FOR(w, piece_words) split_float(words[w], low[w], beside_outlier);
          store_piece<piece_bytes>(stage + slot(d, o) + Operand::low_offset, low);
        } else if constexpr (Element::bytes == 4) {
          FOR(w, piece_words) words[w] = unbiased(words[w]);
        }
        store_piece<piece_bytes>(stage + slot(d, o), words);
      }
    }
  }

 private:
  static INLINE int outer_at(int o) {
    const int thread =
        along_k ? (threadIdx.x % Threads) / k_threads : (threadIdx.x % Threads) % outer_threads;
    return o * outer_pitch + thread * outer_piece;
  }
  static INLINE int k_at(int d) {
    const int thread =
        along_k ? (threadIdx.x % Threads) % k_threads : (threadIdx.x % Threads) / outer_threads;
    return (d * k_threads + thread) * k_piece;
  }
  static INLINE bool in_tile(int o) {
    return Operand::tile % outer_pitch == 0 || o + 1 < outer_loads || outer_at(o) < Operand::tile;
  }
  // The swizzle repeats every eight rows, so most slots are a constant away from another.
  static INLINE int slot(int d, int o) {
    constexpr int PERIOD = CEIL_DIV(8, outer_pitch);
    return Layout::slot(outer_at(o % PERIOD), k_at(d)) + (o - o % PERIOD) * outer_pitch * Layout::row_bytes;
  }

  // Calls use(K load, outer load, element of a transposed piece, address, exists) for each of a thread's
  // loads.
  template <class Use>
  INLINE void visit(Args args, index_t phase, index_t first, index_t end, Use use) {
    constexpr int RUN = transposed && Operand::even ? Element::chunk : 1;
    FOR(d, k_loads) FOR(i, transposed ? Element::chunk / RUN : 1) {
      const index_t k = first + k_at(d) + i;
      const Coordinate step = Operand::k(args, phase, k);
      const index_t remaining = k < end ? remaining_ : 0;
      FOR(o, outer_loads) {
        const Coordinate at = plus(outers_[linear ? 0 : o], step);
        const Storage* from = Operand::data(args) + at.offset;
        if constexpr (linear) from += int64(o * outer_pitch) * Operand::outer_stride(args);
        const bool exists = Operand::inside(at) & (linear ? o * outer_pitch < remaining : k < end);
        FOR(r, RUN) use(d, o, i + r, from + int64(r) * Operand::k_stride(args), exists);
      }
    }
  }

  Coordinate outers_[linear ? 1 : outer_loads];
  index_t remaining_;
  unsigned held_[k_loads][outer_loads][transposed ? Element::chunk : piece_words];
};

// Both operands of one tile. Each step, named by its first k, needs a copy(), and a fetch() that a deposit()
// follows. From `end` on, K reads as zeros.
template <class Config, int Threads>
class GatherLoader {
  using A = OperandGather<typename Stage<Config>::A, Threads>;
  using B = OperandGather<typename Stage<Config>::B, Threads>;

 public:
  static constexpr bool has_copies = A::copied || B::copied;

  INLINE GatherLoader(Args args, const Work& work)
      : a_(args, work.a, first_row<Config>(work)),
        b_(args, work.b, work.column_tile * Config::B::tile),
        phase_(work.phase) {}

  INLINE void copy(Args args, index_t k, index_t end, unsigned stage) {
    a_.copy(args, phase_, k, end, stage);
    b_.copy(args, phase_, k, end, stage);
  }

  INLINE void fetch(Args args, index_t k, index_t end) {
    a_.fetch(args, phase_, k, end);
    b_.fetch(args, phase_, k, end);
  }

  // Stores what was fetched. Returns whether this thread had floats that it could not split.
  INLINE bool deposit(char* stage) {
    OutlierCheck outliers;
    a_.check(outliers);
    b_.check(outliers);
    a_.deposit(stage, outliers.found());
    b_.deposit(stage, outliers.found());
    return outliers.found();
  }

 private:
  A a_;
  B b_;
  index_t phase_;
};
