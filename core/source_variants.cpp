#include "core/source_variants.hpp"

#include <set>

#include <nlohmann/json.hpp>

#include "core/encoding.hpp"
#include "core/error.hpp"

namespace kernmill {
namespace {

enum class LastNewline { added, removed, kept };

struct Style {
  std::string_view line_end;  ///< Empty to keep each file's own.
  LastNewline last;
};

void restyle(std::string& text, Style style) {
  if (!style.line_end.empty()) text = with_line_ends(text, style.line_end);
  if (style.last == LastNewline::kept) return;
  const bool is_crlf = style.line_end == "\r\n" || text.find("\r\n") != std::string::npos;
  if (text.ends_with('\n')) text.resize(text.size() - (text.ends_with("\r\n") ? 2 : 1));
  if (style.last == LastNewline::added && !text.empty()) text += is_crlf ? "\r\n" : "\n";
}

void restyle_files(Json& kernel, Style style) {
  for (const char* member : {"source", "headers"}) {
    if (!kernel.contains(member)) continue;
    for (Json& text : kernel[member]) restyle(text.get_ref<std::string&>(), style);
  }
  if (kernel.contains("reference")) restyle_files(kernel["reference"], style);
}

}  // namespace

std::vector<Workload> source_variants(const Workload& workload) {
  if (!is_custom(workload)) return {workload};
  const Json original = parse_json(workload.text());
  std::set<Json> seen{original};
  std::vector<Workload> variants{workload};
  for (const std::string_view line_end : {"\n", "\r\n", ""}) {
    for (const LastNewline last : {LastNewline::added, LastNewline::removed, LastNewline::kept}) {
      Json json = original;
      restyle_files(json, {line_end, last});
      try {
        if (seen.insert(json).second) variants.push_back(Workload::parse(json));
      } catch (const Error&) {
        continue;  // It has grown past a source's limit, so it has no plan.
      }
    }
  }
  return variants;
}

}  // namespace kernmill
