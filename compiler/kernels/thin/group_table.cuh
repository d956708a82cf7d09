// The scales and zero points of all groups that a block meets, in shared memory. They are few beside the
// weights, so a block fetches them once, while its first weights are on their way.
//
// Config::W: `group`, the weights along K that share them, and operands(args, column, k, values).

#include "thin/row_copier.cuh"

// For `Columns` columns and `Span` along K, at `Start` bytes into shared memory. Columns c and c + 8 of each
// 16 share an entry, since one lane multiplies both.
template <class Config, class Operands, int Columns, int Span, int Start>
struct GroupTable {
  using W = typename Config::W;
  static constexpr int all_groups = Config::k / W::group;
  static constexpr int met = CEIL_DIV(Span, W::group) + (Span % W::group != 0);
  static constexpr int groups = met < all_groups ? met : all_groups;
  // Odd, so that neighbouring groups lie in different banks.
  static constexpr int pitch = Columns / 2 * Operands::count + 1;
  static constexpr int bytes = W::steps > 0 ? groups * pitch * 4 : 0;

  static_assert(Config::k % W::group == 0 && W::group * W::bits % 32 == 0, "a word lies in one group");

  int first_group;

  INLINE explicit GroupTable(int first_k) : first_group(first_k / W::group) {}

  // `column(c)` is the product's column for one of the block's. `meanwhile()` runs while the loads are under
  // way. A barrier must follow.
  template <class Column, class Meanwhile>
  INLINE void fill(Args args, const Column& column, const Meanwhile& meanwhile) const {
    if constexpr (W::steps == 0) {
      meanwhile();
    } else {
      constexpr int entries = groups * Columns / 2, passes = CEIL_DIV(entries, Config::threads);
      float values[passes][2][W::steps];
      FOR(pass, passes) FOR(half, 2) {
        const int entry = min(THREAD + pass * Config::threads, entries - 1), pair = entry / groups;
        const int group = min(first_group + entry % groups, all_groups - 1);
        W::operands(args, column(pair / 8 * 16 + pair % 8 + 8 * half), group * W::group, values[pass][half]);
      }
      meanwhile();
      FOR(pass, passes) {
        const int entry = THREAD + pass * Config::threads;
        Operands operands;
        FOR(s, W::steps) operands.set(s, values[pass][0][s], values[pass][1][s]);
        if (entry < entries) *at(entry % groups, entry / groups) = operands;
      }
    }
  }

  // This lane's operands in a fragment of 16 columns, at `within` past `k`, which is a multiple of `Stride`.
  template <int Stride>
  INLINE Operands of_lane(int fragment, int k, int within) const {
    if constexpr (W::steps == 0) return {};
    // In these units the compiler sees which words share their group.
    constexpr unsigned unit = common_divisor(W::group, Stride), word_k = 32 / W::bits;
    const unsigned units = k / unit + (within + (unit % (4 * word_k) == 0 ? 0 : THREAD % 4 * word_k)) / unit;
    return *at(all_groups == 1 ? 0 : units / (W::group / unit) - first_group, 8 * fragment + THREAD % 32 / 4);
  }

 private:
  static INLINE Operands* at(int group, int pair) {
    return (Operands*)((unsigned*)(shared + Start) + group * pitch) + pair;
  }
};
