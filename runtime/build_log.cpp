#include "runtime/build_log.hpp"

#include <algorithm>
#include <charconv>

#include <fmt/core.h>

namespace kernmill::runtime {
namespace {

/// Takes a number off the start of the text. Zero if there is none.
int take_number(std::string_view& text) {
  int number = 0;
  text.remove_prefix(std::from_chars(text.data(), text.data() + text.size(), number).ptr - text.data());
  return number;
}

/// "kernel.cl:3"
std::string place_of(int physical_line, std::string_view source) {
  constexpr std::string_view kDirective = "#line ";
  std::string_view file = "<kernel>";
  int logical_line = 1;
  for (int line = 1; line < physical_line && !source.empty(); ++line) {
    std::string_view text = source.substr(0, source.find('\n'));
    source.remove_prefix(std::min(text.size() + 1, source.size()));
    ++logical_line;
    if (!text.starts_with(kDirective)) continue;
    text.remove_prefix(kDirective.size());
    if (const int number = take_number(text); number > 0 && number < 1 << 30) logical_line = number;
    if (text.starts_with(" \"")) file = text.substr(2, text.find('"', 2) - 2);
  }
  return fmt::format("{}:{}", file, logical_line);
}

}  // namespace

std::string with_directed_lines(std::string_view log, std::string_view source) {
  constexpr std::string_view kPlace = "<kernel>:";
  std::string directed;
  for (size_t at = log.find(kPlace); at != std::string_view::npos; at = log.find(kPlace)) {
    directed += log.substr(0, at);
    log.remove_prefix(at + kPlace.size());
    const int line = take_number(log);
    directed += line > 0 ? place_of(line, source) : kPlace;
  }
  return directed.append(log);
}

std::string overloaded_kernel(std::string_view name) {
  return fmt::format("'{}' is also the name of a built-in or another function; rename the kernel", name);
}

}  // namespace kernmill::runtime
