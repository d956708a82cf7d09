#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "compiler/families/sweep.hpp"

namespace kernmill::compiler {

/// Writes the statements that compute a region's values at one vector of points. What all of its points share
/// comes first, with the vector loads; then one loop over the lanes, `i`, does the rest.
class VectorCode {
 public:
  struct Assignment {
    std::string target;  ///< May use `i`.
    Expression value;
  };

  /// The writer must outlive it.
  VectorCode(KernelWriter& writer, Sweep sweep) : writer_(writer), sweep_(std::move(sweep)) {}

  /// The kernel has this value already. Its code may use `i` unless it is the same for all lanes.
  void give(const Expression& value, std::string code, bool is_uniform = false);

  /// A block that makes the assignments. `name` begins those of any functions that it adds to the writer.
  std::string assign(std::string_view name, const std::vector<Assignment>& assignments);
  /// The same, which also computes the region's writes that are per row, or else the others, and stores them
  /// if `condition` holds.
  std::string with_stores(std::string_view name, std::vector<Assignment> assignments, bool per_row,
                          std::string_view condition);
  /// A statement that stores an array with a value for each lane.
  std::string store(const Access& access, std::string_view values);

 private:
  struct Named {
    std::string code;
    bool is_uniform = false;
  };
  using Scope = std::unordered_map<uint64_t, Named>;

  void compute(const Expression& node, Scope& scope);
  Named load(const Expression& node, const std::string& name, const std::vector<std::string>& indices,
             bool share_indices);
  std::string read_statement(const Access& read, const std::vector<std::string>& indices,
                             std::string_view lane, int64_t count, std::string_view to);
  void compute_all(std::span<const Expression> values, Scope& scope);
  std::vector<std::string> out_of_line(std::string_view name, const Expressions& values,
                                       const std::function<bool(const Expression&)>& is_ready, Scope& scope);
  std::unordered_set<uint64_t> shared_integers(const Expressions& values) const;
  std::string value_of(const Affine& affine, std::string_view lane);

  KernelWriter& writer_;
  Sweep sweep_;
  Scope given_;
  std::string shared_;  ///< The statements before the loop.
  std::string each_;    ///< And those in it.
};

/// Whether a value is the same at all points of a vector, where nothing is given.
bool is_uniform(const Sweep& sweep, const Expression& value);

/// The declaration of an array `value<k>` for each of the writes that are per row, or each of the others.
std::string result_members(const Region& region, bool per_row, int64_t width);
/// Their assignments, through `prefix` such as "results->", and the statements that store them.
std::vector<VectorCode::Assignment> result_assignments(const Region& region, bool per_row,
                                                       std::string_view prefix);
std::string result_stores(VectorCode& code, const Region& region, bool per_row, std::string_view prefix);

}  // namespace kernmill::compiler
