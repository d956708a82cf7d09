#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace kernmill::cli {

/// The command line, or a file that it names, is wrong.
class UsageError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// What messages call a path: "-" is standard input.
std::string name_of(const std::string& path);

/// These throw UsageError, with the path and the cause.
std::string read_bytes(const std::string& path);
/// A file, also behind a link, is replaced whole or not at all, and keeps its mode and owner.
void write_bytes(const std::string& path, std::string_view bytes);
/// UTF-8 with Unix line ends, from UTF-8, UTF-16 or UTF-32, with or without a byte-order mark.
std::string read_text(const std::string& path);

}  // namespace kernmill::cli
