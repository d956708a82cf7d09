#include "core/encoding.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>
#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>

#include "core/error.hpp"

namespace kernmill {
namespace {

using UnicodeStream = rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream>;
using ToUtf8 = rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>;

/// RapidJSON's own StringBuffer adds to a null pointer, which is undefined.
// NOLINTBEGIN(readability-identifier-naming): these are RapidJSON's names.
struct StringOutput {
  using Ch = char;
  std::string& text;
  void Put(char byte) { text += byte; }
};
// NOLINTEND(readability-identifier-naming)

std::string to_utf8(std::string_view bytes) {
  rapidjson::MemoryStream raw(bytes.data(), bytes.size());
  UnicodeStream wide(raw);
  std::string text;
  StringOutput output{text};
  bool valid = true;
  while (valid && wide.Peek() != 0) valid = ToUtf8::Transcode(wide, output);
  if (valid && raw.Tell() == bytes.size() && bytes.size() % 2 == 0) return text;
  constexpr std::array kNames{"UTF-8", "UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"};
  throw Error(ErrorCode::invalid_request,
              fmt::format("line {}: the text starts as {}, but this line is not; save it as UTF-8",
                          std::ranges::count(text, '\n') + 1, kNames.at(wide.GetType())));
}

}  // namespace

bool is_wide(std::string_view bytes) {
  rapidjson::MemoryStream raw(bytes.data(), bytes.size());
  return UnicodeStream(raw).GetType() != rapidjson::kUTF8;
}

std::string plain_text(std::string_view bytes) {
  const std::string decoded = is_wide(bytes) ? to_utf8(bytes) : std::string(bytes);
  std::string_view text = decoded;
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  while (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  return with_line_ends(text, "\n");
}

std::string with_line_ends(std::string_view text, std::string_view end) {
  std::string changed;
  changed.reserve(text.size());
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i, 2) == "\r\n") continue;
    changed += text[i] == '\r' || text[i] == '\n' ? end : text.substr(i, 1);
  }
  return changed;
}

}  // namespace kernmill
