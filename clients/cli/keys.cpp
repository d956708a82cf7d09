#include "clients/cli/keys.hpp"

#include <filesystem>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "clients/cli/files.hpp"
#include "clients/cli/report.hpp"

namespace kernmill::cli {
namespace {

constexpr size_t kShortestKey = 6;

}  // namespace

void refuse_as_not_cached(const std::string& detail) {
  throw client::Problem(404, {{"status", 404}, {"code", "not_cached"}, {"detail", detail}});
}

bool is_key(const std::string& word) {
  return word.size() >= kShortestKey && word.find_first_not_of("0123456789abcdef") == std::string::npos &&
         !std::filesystem::exists(word.substr(0, 255));
}

Json entry_with_key(const Context& context, const std::string& start) {
  // Entries come in key order, and a whole key would skip its own entry.
  const std::string before = start.substr(0, start.size() - 1) + static_cast<char>(start.back() - 1) + '~';
  std::vector<Json> entries = context.daemon.get("/v1/entries?limit=2&after=" + before).at("entries");
  std::erase_if(entries, [&](const Json& entry) { return !text_of(entry, "key").starts_with(start); });
  if (entries.empty())
    refuse_as_not_cached(fmt::format("no entry's key starts with {}; `kernmill entries` lists them", start));
  if (entries.size() > 1) throw UsageError(fmt::format("several keys start with {}; give more of it", start));
  return entries.front();
}

}  // namespace kernmill::cli
