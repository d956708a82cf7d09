#pragma once

// The integer inputs that name places in other tensors, and test values for them.

#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "compiler/worker/validate/pattern.hpp"
#include "compiler/worker/validate/structure.hpp"

namespace kernmill::worker {

struct IndexInput {
  int64_t extent = 0;    ///< The places that it may name.
  int64_t elements = 0;  ///< Of its buffer.
  bool counts_from_end = false;
  bool is_length = false;    ///< It says how many places count, and so how much work there is.
  bool ends_groups = false;  ///< Each says where a group of places ends, so they should ascend.
  /// A power of two. Few values make a scatter's indices repeat, and a comparison hold often.
  size_t most_values = Pattern::kMaxChoices;
  /// The constants that it is compared with, such as an index to be passed over.
  std::vector<int64_t> marks;
  /// If it says where in a result values go: the axes among which it is a row-major position.
  std::vector<size_t> names_axes;
};

using IndexInputs = std::map<std::string, IndexInput, std::less<>>;

/// Those that reach a load's coordinates or a scatter's indices, or are compared with a position.
IndexInputs find_index_inputs(const Structure& structure);

enum class Indices {
  from_start,
  from_either_end,
  any,  ///< Some lie out of range.
};

/// The choices of a pattern. They include the first and the last place, and cover the rest evenly.
std::vector<int64_t> index_values(const IndexInput& input, DType dtype, Indices which, std::mt19937& random);

}  // namespace kernmill::worker
