#include "core/source.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/digest.hpp"

namespace kernmill {

std::string Source::digest() const {
  // Each part has a tag and a length, so that no two sources run together into the same bytes.
  std::string bytes = fmt::format("source 1\nblock {}\nuser {}\n", fmt::join(block, " "), from_user);
  const auto add = [&bytes](std::string_view tag, std::string_view part) {
    bytes += fmt::format("{} {}\n", tag, part.size());
    bytes += part;
  };
  add("kernel", kernel);
  add("text", text);
  for (const auto& [name, header] : headers) {
    add("header", name);
    add("text", header);
  }
  for (const std::string& option : options) add("option", option);
  for (const auto& [position, size] : local_bytes) add("local", fmt::format("{} {}", position, size));
  return sha256(bytes);
}

void to_json(Json& json, const Source& source) {
  json = {{"kernel", source.kernel},   {"text", source.text},   {"headers", source.headers},
          {"options", source.options}, {"block", source.block}, {"from_user", source.from_user}};
  if (!source.local_bytes.empty()) json["local_bytes"] = source.local_bytes;
}

void from_json(const Json& json, Source& source) {
  json.at("kernel").get_to(source.kernel);
  json.at("text").get_to(source.text);
  json.at("headers").get_to(source.headers);
  json.at("options").get_to(source.options);
  json.at("block").get_to(source.block);
  json.at("from_user").get_to(source.from_user);
  if (json.contains("local_bytes")) json.at("local_bytes").get_to(source.local_bytes);
}

}  // namespace kernmill
