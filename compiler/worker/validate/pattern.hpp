#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/dtype.hpp"

namespace kernmill::worker {

/// Test data as a function of the offset in a buffer, so that the host knows any element without holding the
/// tensor. harness.cl computes the same function on the device.
struct Pattern {
  static constexpr uint64_t kKeepAll = uint64_t{1} << 32;
  static constexpr size_t kMaxChoices = 4096;

  /// An element's hash picks one of these; their number is a power of two.
  std::vector<double> choices{0};
  /// Empty, or the same choices with all the digits that a double would lose.
  std::vector<int64_t> integers;
  uint32_t seed = 0;
  /// An element is `rest` instead unless its hash is below `keep`, or it is within `edge` of either end of
  /// a `period`. That thins a long sum out, and keeps its first and last terms.
  uint64_t keep = kKeepAll;
  int64_t period = 0;
  int64_t edge = 0;
  double rest = 0;
  /// A result is also right if it is that of elements that are off by this much of their size, which is what
  /// another order of operations comes to.
  double uncertainty = 0;

  /// What choice() needs, by value, so that a long loop can keep it in registers.
  struct Chooser {
    size_t choices;
    uint32_t seed;
    uint64_t keep;
    int64_t period;
    int64_t edge;

    size_t operator()(int64_t index) const {
      const auto bits = static_cast<uint64_t>(index);
      uint32_t hash = static_cast<uint32_t>(bits) * 0x9E3779B1U;
      hash = ((hash ^ (hash >> 16)) + seed + static_cast<uint32_t>(bits >> 32)) * 0x85EBCA6BU;
      hash = (hash ^ (hash >> 15)) * 0xC2B2AE35U;
      hash ^= hash >> 16;
      return hash < keep || is_on_edge(index) ? hash & (choices - 1) : choices;
    }
    bool is_on_edge(int64_t index) const {
      if (period == 0) return false;
      const int64_t phase = index < period ? index : index % period;
      return phase < edge || phase >= period - edge;
    }
  };

  Chooser chooser() const { return {choices.size(), seed, keep, period, edge}; }
  /// The position in `choices`, or their number for `rest`.
  size_t choice(int64_t index) const { return chooser()(index); }
  double value_of(size_t choice) const { return choice < choices.size() ? choices[choice] : rest; }
  double at(int64_t index) const { return value_of(choice(index)); }
  /// Whether all finite choices are whole numbers.
  bool is_whole() const;

  /// Sets both `choices` and `integers`.
  void set_integers(std::vector<int64_t> values);
  int64_t integer_of(size_t choice) const;
  /// As `dtype` stores it, in the low bytes.
  uint64_t bits_of(size_t choice, DType dtype) const;
  /// The element at an offset, for a message.
  std::string describe(int64_t index, DType dtype) const;
};

using Patterns = std::map<std::string, Pattern, std::less<>>;

// An element's bits are the low bytes of a word.
uint64_t bits_of(DType dtype, double value);
double value_of(DType dtype, uint64_t bits);
/// Of an integer or a truth value, which is as large as its byte says.
int64_t integer_of(DType dtype, uint64_t bits);
/// With all the digits of an integer.
std::string describe_element(DType dtype, uint64_t bits);

}  // namespace kernmill::worker
