#include "clients/cli/text.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <system_error>

#include <fmt/core.h>

#include "clients/cli/files.hpp"

namespace kernmill::cli {

std::string three_digits(double value) {
  return fmt::format("{:.{}f}", value, value < 10 ? 2 : value < 100 ? 1 : 0);
}

std::string format_time(double microseconds) {
  if (microseconds < 1e3) return three_digits(microseconds) + " us";
  if (microseconds < 1e6) return three_digits(microseconds / 1e3) + " ms";
  return three_digits(microseconds / 1e6) + " s";
}

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{} {}", three_digits(value), kUnits[unit]);
}

std::string count_of(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string progress_bar(double fraction) {
  constexpr int kWidth = 20;
  const int percent = static_cast<int>(100 * std::clamp(fraction, 0.0, 1.0));
  return fmt::format("[{:.<{}}] {:3}%", std::string(percent * kWidth / 100, '#'), kWidth, percent);
}

int64_t parse_bytes(std::string_view text) {
  double number = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  std::string unit;
  for (const unsigned char c : text.substr(end - text.data())) {
    if (c != ' ') unit += static_cast<char>(std::toupper(c));
  }
  if (const size_t power = std::string_view("KMGT").find(unit[0]); power != std::string_view::npos) {
    number = std::ldexp(number, 10 * (static_cast<int>(power) + 1));
    unit.erase(0, unit[1] == 'I' ? 2 : 1);
  }
  if (!(number >= 0 && number < 0x1p63) || !(unit.empty() || unit == "B")) {
    throw UsageError(fmt::format("\"{}\" is not a size, such as 512M or 20G", text));
  }
  return static_cast<int64_t>(number);
}

int64_t parse_limit(std::string_view text) {
  const int64_t bytes = parse_bytes(text);
  const bool has_unit = text.find_first_of("KMGTkmgt") != std::string_view::npos;
  if (bytes == 0) {
    throw UsageError(fmt::format(
        "\"{}\" is 0 bytes, and a limit must be more than 0; write one such as 512M, or leave it out", text));
  }
  if (bytes < (has_unit ? 8 << 10 : 1'000'000)) {
    throw UsageError(fmt::format("\"{}\" is only {}; write the size with its unit, such as 512M or 20G", text,
                                 count_of(bytes, "byte")));
  }
  return bytes;
}

std::string indent(std::string_view text, int spaces) {
  std::string result;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size());
    if (end > start) result.append(spaces, ' ').append(text, start, end - start);
    result += '\n';
    start = end + 1;
  }
  return result;
}

std::string format_table(const std::vector<Row>& rows) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table;
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("{:<{}}  ", row[i], widths[i]);
    table += line.erase(line.find_last_not_of(' ') + 1) + '\n';
  }
  return table;
}

std::string printable(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i, 2) == "\r\n") continue;
    const auto c = static_cast<unsigned char>(text[i]);
    // UTF-8 writes the controls from U+0080 to U+009F as 0xc2 and the code.
    const bool is_c1 = c >= 0x80 && c < 0xA0 && result.ends_with('\xC2');
    if (is_c1) result.pop_back();
    if (is_c1 || (std::iscntrl(c) && c != '\n' && c != '\t')) {
      result += fmt::format("\\u{:04x}", c);  // As JSON spells it, so a document stays valid.
    } else {
      result += text[i];
    }
  }
  return result;
}

void print(std::string_view text) {
  if (std::fputs(printable(text).c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
  }
}

void print_error(std::string_view text) { std::fputs(printable(text).c_str(), stderr); }

}  // namespace kernmill::cli
