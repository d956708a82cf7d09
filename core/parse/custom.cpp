#include "core/parse/custom.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/limits.hpp"

namespace kernmill {
namespace {

/// With a space after each comma and between two words, and no other.
std::string read_kernel_name(const Field& field) {
  constexpr std::string_view kPunctuation = "<>,:*/%+-()";
  std::string name;
  bool spaced = false;
  for (const char c : read_line(field)) {
    if (c == ' ') {
      spaced = true;
      continue;
    }
    const bool in_word = is_identifier_character(c);
    const bool in_template = name.find('<') != std::string::npos;
    const bool new_word = in_word && spaced && !name.empty() && is_identifier_character(name.back());
    const bool allowed = in_template ? in_word || kPunctuation.find(c) != std::string_view::npos
                                     : (in_word && !new_word) || c == ':' || (c == '<' && !name.empty());
    if (!allowed)
      field.must_be(R"(a function's name, or a template's instance such as "stencil<float, TILE>")");
    if (new_word || name.ends_with(',')) name += ' ';
    name += c;
    spaced = false;
  }
  if (name.empty()) field.must_be("a function's name");
  return name;
}

std::string read_code(const Field& field) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string_view code = field.string(kMaxSourceBytes);
  if (code.find('\0') != std::string_view::npos)
    field.fail("the source has a NUL byte; was it saved as UTF-16?");
  while (code.starts_with(kByteOrderMark)) code.remove_prefix(kByteOrderMark.size());
  return std::string(code);
}

std::map<Backend, std::string> read_sources(const Field& field) {
  constexpr std::string_view kForm = R"(an object with "cuda", "opencl" or both)";
  if (field.is_string()) field.must_be(kForm);
  field.allow_only({"cuda", "opencl"});
  std::map<Backend, std::string> sources;
  for (const Backend backend : {Backend::cuda, Backend::opencl}) {
    if (const auto code = field.find(to_string(backend))) sources[backend] = read_code(*code);
  }
  if (sources.empty()) field.fail(fmt::format("\"source\" must be {}", kForm));
  return sources;
}

/// Such a name stays inside any folder that a compiler's headers are written to.
bool is_header_name(std::string_view name) {
  const auto allowed = [](char c) { return is_identifier_character(c) || c == '.' || c == '-' || c == '/'; };
  return !name.empty() && name.size() <= 2 * kMaxNameLength && is_identifier_character(name.front()) &&
         is_identifier_character(name.back()) && std::ranges::all_of(name, allowed) &&
         name.find("..") == std::string_view::npos;
}

std::map<std::string, std::string> read_headers(const Field& field) {
  std::map<std::string, std::string> headers;
  for (const Field& header : field.members(kMaxListLength)) {
    if (!is_header_name(header.name())) {
      header.fail(quote(header.name()) +
                  R"( cannot name a header; use a relative path without "..", such as "util/math.h")");
    }
    headers[header.name()] = read_code(header);
  }
  return headers;
}

std::vector<IntegerExpression> read_extents(const Field& field, Scope& scope) {
  std::vector<IntegerExpression> axes;
  for (const Field& axis : field.one_or_more(3)) axes.push_back(scope.expression(axis));
  while (axes.size() > 1 && axes.back().text() == "1") axes.pop_back();
  return axes;
}

std::vector<Field> optional_list(const Field& workload, std::string_view key) {
  const auto field = workload.find(key);
  if (!field) return {};
  return field->is_string() ? std::vector{*field} : field->items(0, kMaxListLength);
}

}  // namespace

CustomDraft read_custom(const Field& workload, bool is_reference) {
  workload.allow_only({"op", "kernel", "source", "headers", "options", "params", "knobs", "constraints",
                       "args", "dtype", "grid", "block", "shared_bytes", "tolerance", "reference"});
  CustomDraft draft;
  Scope scope(workload);
  CustomKernel kernel{.kernel = read_kernel_name(workload.at("kernel")),
                      .source = read_sources(workload.at("source")),
                      .params = scope.params()};
  const auto dtype = workload.find("dtype");
  read_arguments(workload.at("args"), dtype ? dtype->dtype(&DTypeInfo::for_custom_kernels) : DType::float32,
                 scope, kernel, draft);
  kernel.grid = read_extents(workload.at("grid"), scope);
  kernel.block = read_extents(workload.at("block"), scope);
  if (const auto headers = workload.find("headers")) kernel.headers = read_headers(*headers);
  for (const Field& option : optional_list(workload, "options")) kernel.options.push_back(read_line(option));
  for (const Field& rule : optional_list(workload, "constraints"))
    kernel.constraints.push_back(scope.expression(rule));
  if (const auto bytes = workload.find("shared_bytes")) kernel.shared_bytes = scope.expression(*bytes);
  if (const auto tolerance = workload.find("tolerance")) kernel.tolerance = tolerance->number(0);
  kernel.knobs = scope.knobs();
  if (const auto reference = workload.find("reference")) {
    if (is_reference) reference->fail("a reference cannot have a reference of its own");
    kernel.reference = read_reference(*reference, scope, kernel, draft);
  }
  draft.kernel = std::move(kernel);
  return draft;
}

}  // namespace kernmill
