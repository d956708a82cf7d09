#pragma once

#include <string>
#include <string_view>

namespace kernmill {

/// Whether text that starts with an ASCII character or a byte-order mark is in UTF-16 or UTF-32, as
/// PowerShell writes it.
bool is_wide(std::string_view bytes);

/// UTF-8 with Unix line ends, from UTF-8, UTF-16 or UTF-32, with or without a byte-order mark. Throws
/// Error(invalid_request) with the line, and never with its text.
std::string plain_text(std::string_view bytes);

/// With `end` in place of each LF, CRLF and CR.
std::string with_line_ends(std::string_view text, std::string_view end);

}  // namespace kernmill
