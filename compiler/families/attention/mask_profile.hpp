#pragma once

#include "compiler/region/attention.hpp"

namespace kernmill::compiler {

/// What a cost model may expect of a mask before it has seen any data. What is read from memory counts as
/// visible.
struct MaskProfile {
  /// From a grid of pairs.
  static MaskProfile of(const Region& region);

  double share = 1;  ///< Of all pairs, those that are visible.
  double edges = 0;  ///< How often the average query's keys turn from visible to hidden or back.
  /// The largest share of any one query, and of any one key.
  double busiest_query = 1;
  double busiest_key = 1;
  /// Whether corners leave tiles undecided that no edge crosses, as they do for a mask in memory.
  bool is_opaque = false;
  /// For each pair: of the mask, and of the score and dropout. A load counts as what it costs a thread.
  double mask_instructions = 0;
  double score_instructions = 0;
};

}  // namespace kernmill::compiler
