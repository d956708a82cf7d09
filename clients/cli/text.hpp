#pragma once

// Numbers, tables and foreign text, for people at a terminal.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kernmill::cli {

/// "0.25", "41.7", "1234"
std::string three_digits(double value);
/// "41.7 us", "1.25 ms"
std::string format_time(double microseconds);
/// "16.3 MiB"
std::string format_bytes(int64_t bytes);
/// "1 trial", "2 trials"
std::string count_of(int64_t count, std::string_view noun);
/// "[#####...............]  25%"
std::string progress_bar(double fraction);

/// Reads "1048576", "512M", "1.5 GiB" or "20GB"; every unit is a power of 1024. Throws UsageError.
int64_t parse_bytes(std::string_view text);
/// The same for a limit on plans. One so small that it must be a slip, such as "20", is refused.
int64_t parse_limit(std::string_view text);

/// Puts spaces before each line, and ends the last one.
std::string indent(std::string_view text, int spaces);
/// Lines of cells, in aligned columns.
using Row = std::vector<std::string>;
std::string format_table(const std::vector<Row>& rows);

/// Names, logs and sources come from others, and must not steer the terminal: control characters other than
/// newline and tab are spelled out.
std::string printable(std::string_view text);
/// Write printable() text to standard output and standard error, at once.
void print(std::string_view text);
void print_error(std::string_view text);

}  // namespace kernmill::cli
