#include "core/parse/names.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/limits.hpp"

namespace kernmill {
namespace {

/// Insertions, deletions, substitutions and swaps of neighbours.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min(
          {cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

/// Another case, two neighbours swapped, or one letter missing from a long name.
bool is_slip_for(std::string_view name, std::string_view candidate) {
  const std::string typed = lower_case(name.substr(0, kMaxNameLength));
  const std::string meant = lower_case(candidate);
  return edit_distance(typed, meant) <= 1 &&
         (std::ranges::is_permutation(typed, meant) || (typed.size() >= 4 && typed.size() < meant.size()));
}

std::string unknown(std::string_view kind, std::string_view name, std::optional<std::string_view> hint,
                    const Names& known) {
  const std::string start = fmt::format("unknown {} {}", kind, quote(name));
  if (hint) return fmt::format("{}; did you mean {}?", start, quote(*hint));
  if (known.empty()) return start + "; there are none";
  return fmt::format("{}; expected one of: {}", start, fmt::join(known, ", "));
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

bool is_identifier_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

bool is_identifier(std::string_view text) {
  return !text.empty() && text.size() <= kMaxNameLength && (text[0] < '0' || text[0] > '9') &&
         std::ranges::all_of(text, is_identifier_character);
}

std::string quote(std::string_view text) {
  constexpr size_t kMaxShown = 80;
  return fmt::format("{:?}{}", text.substr(0, kMaxShown), text.size() > kMaxShown ? "..." : "");
}

std::optional<std::string_view> nearest_name(std::string_view name, const Names& known) {
  const std::string typed = lower_case(name.substr(0, kMaxNameLength));
  std::optional<std::string_view> nearest;
  size_t least = std::string::npos;
  for (const std::string_view candidate : known) {
    const std::string meant = lower_case(candidate.substr(0, kMaxNameLength));
    const size_t distance = edit_distance(typed, meant);
    const bool shortened =
        std::min(typed.size(), meant.size()) >= 3 && (meant.starts_with(typed) || typed.starts_with(meant));
    if (distance < least && (shortened || 3 * distance <= std::max(typed.size(), meant.size()))) {
      nearest = candidate;
      least = distance;
    }
  }
  return nearest;
}

std::string unknown_name(std::string_view kind, std::string_view name, const Names& known) {
  return unknown(kind, name, nearest_name(name, known), known);
}

std::string unknown_term(std::string_view kind, std::string_view name, const Names& known) {
  const auto meant =
      std::ranges::find_if(known, [&](std::string_view term) { return is_slip_for(name, term); });
  return unknown(kind, name, meant == known.end() ? std::nullopt : std::optional(*meant), known);
}

}  // namespace kernmill
