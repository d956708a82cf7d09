#include "compiler/families/custom_files.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <sstream>

#include <fmt/core.h>

#include "core/error.hpp"
#include "core/parse/names.hpp"

namespace kernmill::compiler {
namespace {

namespace fs = std::filesystem;

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kRemedy = "give the text of each file in `headers`, so that it is part of the key";

bool leaves_its_folder(const fs::path& path) {
  return path.is_absolute() || std::count(path.begin(), path.end(), "..") > 0;
}

/// What follows the flag in "-I/usr", "-isystem/usr" or "--include-path=/usr", or all of a word with none.
std::string_view operand_of(std::string_view word) {
  const size_t slash = std::min(word.find('/'), word.size());
  if (const size_t mark = word.find_last_of("=,@\"'", slash); mark != kNowhere) return word.substr(mark + 1);
  if (word.starts_with("-I")) return word.substr(2);
  return word.starts_with('-') ? word.substr(std::min(slash, word.find(".."))) : word;
}

void check_options(const std::vector<std::string>& options) {
  for (size_t i = 0; i < options.size(); ++i) {
    std::istringstream words(options[i]);
    bool defines = false;
    for (std::string word; words >> word;) {
      if (word.size() > 1 && word.starts_with('-'))
        defines = word.starts_with("-D") || word.starts_with("--define");
      if (defines || !leaves_its_folder(operand_of(word))) continue;
      throw Error(ErrorCode::invalid_workload,
                  fmt::format("the option {} names a path on the machine that compiles; {}",
                              quote(options[i]), kRemedy),
                  fmt::format("/workload/options/{}", i));
    }
  }
}

/// OpenCL takes headers as files in one folder.
void check_header_files(const std::map<std::string, std::string>& headers) {
  std::map<fs::path, std::string> files;
  for (const auto& [name, text] : headers) files.emplace(fs::path(name).lexically_normal(), name);
  for (const auto& [name, text] : headers) {
    for (fs::path path = fs::path(name).lexically_normal(); !path.empty(); path = path.parent_path()) {
      const auto other = files.find(path);
      if (other == files.end() || other->second == name) continue;
      throw Error(ErrorCode::invalid_workload,
                  fmt::format("the headers {} and {} cannot both be files of one folder; rename one",
                              quote(other->second), quote(name)),
                  "/workload/headers");
    }
  }
}

/// Whether a macro could make a path of a part of this text, and that path would leave the headers' folder.
bool has_outside_path(std::string_view text) {
  constexpr std::string_view kOpeners = " \t\"<(=,";
  for (size_t at = text.find('/'); at != kNowhere; at = text.find('/', at + 1)) {
    const bool opens = at == 0 || kOpeners.find(text[at - 1]) != kNowhere;
    if (opens && at + 1 < text.size() && is_identifier_character(text[at + 1])) return true;
    if (text.substr(0, at).ends_with("..")) return true;
  }
  return false;
}

bool has_outside_path(const CustomKernel& kernel, Backend backend) {
  bool found = has_outside_path(kernel.source.at(backend));
  for (const auto& [name, text] : kernel.headers) found = found || has_outside_path(text);
  for (const std::string& option : kernel.options) found = found || has_outside_path(option);
  for (const auto& [knob, values] : kernel.knobs) {
    for (const KnobValue& value : values) found = found || has_outside_path(to_string(value));
  }
  return found;
}

/// Takes spaces and comments off the start of a line.
void skip_blanks(std::string_view& line) {
  while (true) {
    line.remove_prefix(std::min(line.find_first_not_of(" \t\f\v"), line.size()));
    const size_t end = line.starts_with("/*") ? line.find("*/", 2) : kNowhere;
    if (end == kNowhere) return;
    line.remove_prefix(end + 2);
  }
}

/// What follows `#include`, if the line is such a directive.
std::optional<std::string_view> included_by(std::string_view line) {
  constexpr auto kDirectives =
      std::to_array<std::string_view>({"include", "include_next", "import", "embed"});
  skip_blanks(line);
  if (!line.starts_with('#') && !line.starts_with("%:")) return std::nullopt;
  line.remove_prefix(line.starts_with('#') ? 1 : 2);
  skip_blanks(line);
  const std::string_view word(line.begin(), std::ranges::find_if_not(line, is_identifier_character));
  if (std::ranges::count(kDirectives, word) == 0) return std::nullopt;
  line.remove_prefix(word.size());
  skip_blanks(line);
  return line;
}

class IncludeFilter {
 public:
  IncludeFilter(const CustomKernel& kernel, Backend backend)
      : macros_may_leave_(has_outside_path(kernel, backend)) {
    for (const auto& [name, text] : kernel.headers) headers_.insert(fs::path(name).lexically_normal());
  }

  /// `folder` is where the text lies among the headers.
  std::string operator()(std::string_view text, const fs::path& folder) const {
    std::string filtered;
    while (!text.empty()) {
      const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
      const std::optional<std::string_view> operand = included_by(line);
      if (operand && may_leave(*operand, folder)) {
        // The rest of the line stays, since a comment may open there.
        filtered += fmt::format("#error a file outside the workload; {}: {}", kRemedy, *operand);
      } else {
        filtered += line;
      }
      filtered += text.substr(line.size(), 1);
      text.remove_prefix(std::min(line.size() + 1, text.size()));
    }
    return filtered;
  }

 private:
  bool may_leave(std::string_view operand, const fs::path& folder) const {
    const size_t end = operand.starts_with('"')   ? operand.find('"', 1)
                       : operand.starts_with('<') ? operand.find('>')
                                                  : kNowhere;
    if (end == kNowhere) return macros_may_leave_;
    const fs::path path = operand.substr(1, end - 1);
    return leaves_its_folder(path) && !headers_.contains((folder / path).lexically_normal());
  }

  bool macros_may_leave_;
  std::set<fs::path> headers_;
};

}  // namespace

CustomKernel self_contained(CustomKernel kernel, Backend backend) {
  check_options(kernel.options);
  if (backend == Backend::opencl) check_header_files(kernel.headers);
  const IncludeFilter filter(kernel, backend);
  kernel.source[backend] = filter(kernel.source[backend], {});
  for (auto& [name, text] : kernel.headers) text = filter(text, fs::path(name).parent_path());
  return kernel;
}

}  // namespace kernmill::compiler
