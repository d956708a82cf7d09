#include "clients/cli/settings_file.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include <fmt/format.h>
#include <toml++/toml.h>

#include "clients/cli/files.hpp"

namespace kernmill::cli {
namespace {

[[noreturn]] void refuse(const std::string& path, const toml::source_region& place, std::string_view cause) {
  throw UsageError(fmt::format(R"({}: line {}: {}; a setting looks like `listen = "127.0.0.1:7433"`)",
                               name_of(path), place.begin.line, cause));
}

std::string as_word(const toml::node& value, const std::string& path) {
  if (const auto* text = value.as_string()) return text->get();
  if (const auto* number = value.as_integer()) return std::to_string(number->get());
  if (const auto* flag = value.as_boolean()) return flag->get() ? "true" : "false";
  const toml::array* list = value.as_array();
  if (list == nullptr) refuse(path, value.source(), "expected text, a whole number, true, false or a list");
  std::vector<std::string> words;
  for (const toml::node& item : *list) words.push_back(as_word(item, path));
  return fmt::format("{}", fmt::join(words, ","));
}

}  // namespace

std::string resolve_path(const std::string& value, const std::string& settings_path) {
  // No shell has expanded the tilde.
  const char* home = std::getenv("HOME");
  if (home != nullptr && value.starts_with("~/")) return home + value.substr(1);
  return value.empty() ? value : (std::filesystem::path(settings_path).parent_path() / value).string();
}

std::vector<Setting> read_settings(const std::string& path) {
  toml::table table;
  try {
    table = toml::parse(read_text(path));
  } catch (const toml::parse_error& error) {
    refuse(path, error.source(), error.description());
  }
  std::vector<Setting> settings;
  for (const auto& [name, value] : table) {
    Setting setting{fmt::format("--{}", name.str()), as_word(value, path), value.source().begin.line};
    std::ranges::replace(setting.flag, '_', '-');
    if (std::ranges::count(settings, setting.flag, &Setting::flag) > 0) {
      refuse(path, value.source(), fmt::format("`{}` is set twice", name.str()));
    }
    settings.push_back(std::move(setting));
  }
  return settings;
}

}  // namespace kernmill::cli
