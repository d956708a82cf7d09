#pragma once

// Rows whose names are paths and whose values are JSON.

#include <charconv>
#include <exception>
#include <optional>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "cache/database.hpp"
#include "core/json.hpp"
#include "log/log.hpp"

namespace kernmill::cache {

/// The parts, with slashes between them.
template <typename... Parts>
std::string row(std::string_view first, const Parts&... parts) {
  std::string name(first);
  ((name += '/', name += parts), ...);
  return name;
}

inline int64_t number_at_start(std::string_view text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

/// Empty if the text is. Text that is not a T is logged, and reads as absent too.
template <typename T>
std::optional<T> parse_row(std::string_view name, std::string_view text) {
  if (text.empty()) return std::nullopt;
  try {
    return Json::parse(text).get<T>();
  } catch (const std::exception& error) {
    log::warning("the store's row {} is damaged: {}", name, error.what());
    return std::nullopt;
  }
}

template <typename T>
std::optional<T> read_row(const Database& database, std::string_view name) {
  return parse_row<T>(name, database.get(name).value_or(""));
}

inline void write_row(Batch& batch, std::string name, const Json& value) {
  batch.put(std::move(name), dump_json(value));
}

}  // namespace kernmill::cache
