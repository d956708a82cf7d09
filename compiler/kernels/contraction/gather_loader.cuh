// Fills one operand's tile of a stage from any layout. The block's threads form a grid whose fast side
// follows memory, and each moves a few pieces in one of three ways:
//
//   copied   16-byte vectors of halves go straight to shared memory by cp.async, several stages ahead;
//   held     narrower vectors, and floats, which are rounded or split, wait in registers for one step;
//   turned   where memory runs across the stage's rows, a thread gathers single elements into a chunk.

template <int Bytes>
INLINE void store_piece(char* to, const unsigned* from) {
  if constexpr (Bytes == 2) *(unsigned short*)to = from[0];
  if constexpr (Bytes == 4) *(unsigned*)to = from[0];
  if constexpr (Bytes == 8) *(uint2*)to = make_uint2(from[0], from[1]);
  if constexpr (Bytes == 16) *(uint4*)to = make_uint4(from[0], from[1], from[2], from[3]);
}

// Linear: the outer index is one unpadded axis. Even: a chunk of K stays on one axis and in one
// pixel. Reread: copies are worth keeping in L1.
template <class Operand, bool AlongK, int Vector, bool Linear, bool Even, bool Reread>
class Gather {
  static constexpr bool turned = !AlongK && !Operand::outer_major;
  static constexpr int k_piece = AlongK ? Vector : turned ? CHUNK : 1;
  static constexpr int outer_piece = Operand::outer_major ? CHUNK : 1;
  static constexpr int k_threads = AlongK ? STEP / Vector : GATHERERS / (turned ? 32 : 8);
  static constexpr int outer_threads = GATHERERS / k_threads;
  static constexpr int outer_pitch = outer_threads * outer_piece;
  static constexpr int outer_loads = CEIL_DIV(Operand::tile, outer_pitch);
  static constexpr int k_loads = STEP / (k_threads * k_piece);
  static constexpr int piece_bytes = k_piece * sizeof(element_t);
  static constexpr int piece_words = CEIL_DIV(piece_bytes, 4);

 public:
  static constexpr bool copied = !turned && Vector == CHUNK && sizeof(element_t) == 2;

  // Past the operand's edge come zeros or the last row again. What comes of either is never stored.
  INLINE Gather(Args args, Coordinate origin, index_t first, index_t outer_stride, index_t k_stride)
      : remaining_(index_min(Operand::extent(args) - first, Operand::tile) - outer_at(0)),
        outer_stride_(outer_stride),
        k_stride_(k_stride) {
    FOR(o, Linear ? 1 : outer_loads) {
      const index_t outer = index_min(first + outer_at(o), Operand::extent(args) - outer_piece);
      coordinates_[o] = plus(origin, Operand::outer(args, outer));
    }
  }

  INLINE void copy(Args args, index_t phase, index_t first, index_t end, unsigned stage) {
    if constexpr (copied) {
      visit(args, phase, first, end, [&](int d, int o, int, const element_t* from, bool exists) {
        if (!in_tile(o)) return;
        copy_if<Reread>(exists, from, stage + slot(d, o));
      });
    }
  }

  INLINE void fetch(Args args, index_t phase, index_t first, index_t end) {
    if constexpr (!copied) {
      visit(args, phase, first, end, [&](int d, int o, int i, const element_t* from, bool exists) {
        load_if<turned ? sizeof(element_t) : piece_bytes>(exists, from, held_[d][o] + i);
      });
    }
  }

  INLINE void check(OutlierCheck& outliers) const {
    FOR(d, k_loads) FOR(o, outer_loads) FOR(w, piece_words) outliers.see(held_[d][o][w]);
  }

  INLINE void deposit(char* stage, bool beside_outlier) {
    if constexpr (!copied) {
      FOR(d, k_loads) FOR(o, outer_loads) {
        if (!in_tile(o)) continue;
        unsigned* words = held_[d][o];
        if constexpr (turned && sizeof(element_t) == 2) {
          FOR(w, 4) words[w] = operand_word(words + 2 * w);
        }
        if constexpr (SPLIT_FLOATS) {
          unsigned low[piece_words];
          FOR(w, piece_words) split_float(words[w], low[w], beside_outlier);
          store_piece<piece_bytes>(stage + slot(d, o) + Operand::part_bytes, low);
        } else if constexpr (sizeof(element_t) == 4) {
          FOR(w, piece_words) words[w] = unbiased(words[w]);
        }
        store_piece<piece_bytes>(stage + slot(d, o), words);
      }
    }
  }

 private:
  static INLINE int outer_at(int o) {
    const int thread =
        AlongK ? (threadIdx.x % GATHERERS) / k_threads : (threadIdx.x % GATHERERS) % outer_threads;
    return o * outer_pitch + thread * outer_piece;
  }
  static INLINE int k_at(int d) {
    const int thread =
        AlongK ? (threadIdx.x % GATHERERS) % k_threads : (threadIdx.x % GATHERERS) / outer_threads;
    return (d * k_threads + thread) * k_piece;
  }
  static INLINE bool in_tile(int o) {
    return Operand::tile % outer_pitch == 0 || o + 1 < outer_loads || outer_at(o) < Operand::tile;
  }
  // The swizzle repeats every eight rows, so most slots are a constant away from another.
  static INLINE int slot(int d, int o) {
    constexpr int period = CEIL_DIV(8, outer_pitch);
    return Operand::slot(outer_at(o % period), k_at(d)) + (o - o % period) * outer_pitch * ROW_BYTES;
  }

  // Calls use(K load, outer load, element of a turned piece, address, exists) for each of a thread's
  // loads.
  template <class Use>
  INLINE void visit(Args args, index_t phase, index_t first, index_t end, Use use) {
    constexpr int run = turned && Even ? CHUNK : 1;
    FOR(d, k_loads) FOR(i, turned ? CHUNK / run : 1) {
      const index_t k = first + k_at(d) + i;
      const Coordinate step = Operand::along_k(args, phase, k);
      const index_t remaining = k < end ? remaining_ : 0;
      FOR(o, outer_loads) {
        const Coordinate coordinate = plus(coordinates_[Linear ? 0 : o], step);
        const element_t* from = Operand::tensor(args) + coordinate.offset;
        if constexpr (Linear) from += int64(o * outer_pitch) * outer_stride_;
        const bool exists = Operand::inside(coordinate) & (Linear ? o * outer_pitch < remaining : k < end);
        FOR(r, run) use(d, o, i + r, from + int64(r) * k_stride_, exists);
      }
    }
  }

  Coordinate coordinates_[Linear ? 1 : outer_loads];
  index_t remaining_, outer_stride_, k_stride_;
  unsigned held_[k_loads][outer_loads][turned ? CHUNK : piece_words];
};

using GatherA = Gather<OperandA, A_ALONG_K, A_VECTOR, A_LINEAR, A_EVEN, A_REREAD>;
using GatherB = Gather<OperandB, B_ALONG_K, B_VECTOR, B_LINEAR, B_EVEN, B_REREAD>;

// Stores what both have fetched. Returns whether this thread had floats that it could not split.
INLINE bool deposit(GatherA& a, GatherB& b, char* stage) {
  OutlierCheck outliers;
  if constexpr (SPLIT_FLOATS) a.check(outliers), b.check(outliers);
  a.deposit(stage, outliers.found());
  b.deposit(stage, outliers.found());
  return outliers.found();
}
