#include "compiler/families/attention/mask_profile.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "compiler/families/attention/pairs_config.hpp"
#include "compiler/families/operation_code.hpp"

namespace kernmill::compiler {
namespace {

constexpr int64_t kSamples = 32;

/// Evaluates a bound of a tile of one pair. What is not made of indices and constants is as large as it
/// may be.
class CornerTest {
 public:
  explicit CornerTest(const Expression& test) : nodes_(nodes_of(test)), values_(nodes_.size()) {
    std::unordered_map<uint64_t, size_t> places;
    for (const Expression& node : nodes_) {
      std::array<size_t, 3>& operands = operands_.emplace_back();
      for (size_t k = 0; k < std::min(operands.size(), node.operands().size()); ++k)
        operands.at(k) = places.at(node.operands()[k].id());
      places.emplace(node.id(), places.size());
    }
  }

  bool at(int64_t query, int64_t key) {
    for (size_t n = 0; n < nodes_.size(); ++n) values_[n] = value_of(nodes_[n], operands_[n], query, key);
    return values_.back() != 0;
  }

 private:
  int64_t value_of(const Expression& node, const std::array<size_t, 3>& operands, int64_t query,
                   int64_t key) const {
    if (node.type() == ValueType::real) return 0;
    if (node.op() == Op::constant) return node.size().value();
    if (node.op() == Op::index) {
      if (node.source() == Attention::query || node.source() == Attention::last_query) return query;
      return node.source() == Attention::key || node.source() == Attention::last_key ? key : 0;
    }
    if (node.op() == Op::load || std::ranges::count(node.operands(), ValueType::real, &Expression::type) > 0)
      return node.bounds().high;
    if (node.op() == Op::cast) return cast_to_integer(node.dtype(), values_[operands[0]]);
    return apply_integer(node.op(), values_[operands[0]], values_[operands[1]], values_[operands[2]]);
  }

  Expressions nodes_;
  std::vector<std::array<size_t, 3>> operands_;
  std::vector<int64_t> values_;
};

double instructions_of(const Region& region, const Expressions& values) {
  // A warp's load of one pair each touches eight rows.
  constexpr double kLoadOfPairs = 24;
  const uint64_t both = bits_of({Attention::query, Attention::key});
  double total = 0;
  for (const Expression& node : nodes_of(values)) {
    const uint64_t loops = uses_reduction(node) ? both : region.loops_of(node) & both;
    if (node.op() == Op::load) {
      total += loops == both ? kLoadOfPairs : (loops == 0 ? 0 : 2);
    } else if (loops != 0) {
      total += instruction_count(node);
    }
  }
  return total;
}

}  // namespace

MaskProfile MaskProfile::of(const Region& region) {
  const Attention& attention = *region.attention;
  CornerTest may_see_some(attention.may_see_some);
  CornerTest sees_all(attention.sees_all);
  MaskProfile profile{.share = 0, .busiest_query = 0};
  std::array<double, kSamples> key_shares{};
  for (int64_t i = 0; i < kSamples; ++i) {
    // Half of the queries lie before the sample on their diagonal, and half after.
    const int64_t query = attention.queries.value() * ((4 * i) + 1 + (i % 2 * 2)) / (4 * kSamples);
    double share = 0;
    bool was_seen = false;
    for (int64_t j = 0; j < kSamples; ++j) {
      const int64_t key = attention.keys.value() * ((2 * j) + 1) / (2 * kSamples);
      const bool is_seen = may_see_some.at(query, key);
      profile.is_opaque = profile.is_opaque || (is_seen && !sees_all.at(query, key));
      if (j > 0 && is_seen != was_seen) profile.edges += 1.0 / kSamples;
      was_seen = is_seen;
      if (!is_seen) continue;
      share += 1.0 / kSamples;
      key_shares.at(j) += 1.0 / kSamples;
    }
    profile.share += share / kSamples;
    profile.busiest_query = std::max(profile.busiest_query, share);
  }
  profile.busiest_key = std::ranges::max(key_shares);
  profile.mask_instructions = instructions_of(region, {attention.visible});
  if (!plain_scale(attention))
    profile.score_instructions = instructions_of(region, {attention.score, attention.slope});
  // Four pairs share a run of Philox, whose multiplications are slow.
  if (attention.dropout.op() != Op::constant) profile.score_instructions += 20;
  return profile;
}

}  // namespace kernmill::compiler
