#include "log/log.hpp"

#include <algorithm>
#include <array>
#include <memory>

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "core/error.hpp"

namespace kernmill::log {
namespace {

constexpr size_t kMaxLineBytes = 2000;
constexpr std::array<std::string_view, 5> kNames{"debug", "info", "warning", "error", "off"};
constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                             spdlog::level::err, spdlog::level::off};

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("kernmill", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %l: %v");
    made.set_level(spdlog::level::warn);
    return made;
  }();
  return instance;
}

}  // namespace

void start(std::string_view level) {
  const auto index = static_cast<size_t>(std::ranges::find(kNames, level) - kNames.begin());
  if (index == kNames.size()) {
    throw Error(ErrorCode::invalid_request,
                fmt::format("\"{}\" is not a log level; use debug, info, warning, error or off", level));
  }
  logger().set_level(kLevels[index]);
}

void write(Level level, std::string_view text) {
  const auto severity = kLevels[static_cast<size_t>(level)];
  if (!logger().should_log(severity)) return;
  const std::string line =
      escaped(text.substr(0, kMaxLineBytes)) + (text.size() > kMaxLineBytes ? "..." : "");
  logger().log(severity, spdlog::string_view_t(line));
}

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    // UTF-8 writes the controls from U+0080 to U+009F as 0xc2 and the code.
    const bool is_control =
        byte < 0x20 || byte == 0x7f || (byte >= 0x80 && byte < 0xa0 && safe.ends_with('\xc2'));
    if (c == '\n') {
      safe += "\\n";
    } else if (is_control) {
      if (byte >= 0x80) safe.pop_back();
      safe += fmt::format("\\x{:02x}", byte);
    } else {
      safe += c;
    }
  }
  return safe;
}

}  // namespace kernmill::log
