#pragma once

#include <string>
#include <string_view>

#include <fmt/core.h>

namespace kernmill::log {

enum class Level { debug, info, warning, error, off };

/// Sends the log to stderr from `level` up: a name of Level. Throws Error(invalid_request) for any other.
void start(std::string_view level);

/// Writes one line. Control characters are escaped, so no text of a user's can forge a line or drive
/// a terminal.
void write(Level level, std::string_view text);
std::string escaped(std::string_view text);

template <typename... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::debug, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::info, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::warning, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::error, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace kernmill::log
