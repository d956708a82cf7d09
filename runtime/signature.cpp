#include "runtime/signature.hpp"

#include <cxxabi.h>

#include <cctype>
#include <charconv>
#include <cstdlib>
#include <utility>

#include <fmt/core.h>

#include "runtime/backend.hpp"

namespace kernmill::runtime {
namespace {

/// The types follow, each ended by a comma, with "_2a" for "*" and likewise for all but letters and digits.
constexpr std::string_view kRecordPrefix = "kernmill_signature_";

/// Splits the list in parentheses that opens at `open`, at its outermost commas.
std::vector<std::string> split_list(std::string_view text, size_t open) {
  std::vector<std::string> items;
  std::string item;
  int depth = 0;
  for (const char c : text.substr(open + 1)) {
    if (c == '(' || c == '<') ++depth;
    if (c == ')' || c == '>') --depth;
    if (depth < 0 || (depth == 0 && c == ',')) {
      if (!trimmed(item).empty()) items.push_back(trimmed(item));
      if (depth < 0) break;
      item.clear();
    } else {
      item += c;
    }
  }
  return items;
}

Parameter ptx_parameter(const std::string& declaration) {
  const auto has = [&](std::string_view word) { return declaration.find(word) != std::string::npos; };
  if (has(".ptr")) return {.type = has(".shared") ? "__local void*" : "void*"};
  if (has("[")) return {};
  if (has(".f32 ")) return {.type = "float", .bytes = 4};
  if (has(".f64 ")) return {.type = "double", .bytes = 8};
  if (has(".u32 ") || has(".s32 ")) return {.type = "int", .bytes = 4};
  return {};
}

}  // namespace

std::string signature_instance(const std::string& kernel) {
  return "kernmill_signature<decltype(&" + kernel + ")>";
}

std::optional<std::vector<Parameter>> cubin_parameters(std::string_view cubin) {
  const size_t start = cubin.find("_Z18kernmill_signatureI");
  if (start == std::string_view::npos) return std::nullopt;
  const std::string mangled(cubin.substr(start, cubin.find('\0', start) - start));
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(mangled.c_str(), nullptr, nullptr, nullptr), std::free);
  // "void kernmill_signature<void (*)(float const*, int)>()"
  const std::string_view name = demangled ? demangled.get() : "";
  const size_t pointer = name.find("(*)(");
  if (pointer == std::string_view::npos) return std::nullopt;
  std::vector<Parameter> parameters;
  for (std::string& type : split_list(name, pointer + 3)) parameters.push_back({.type = std::move(type)});
  return parameters;
}

std::string signature_kernel(const std::vector<Parameter>& parameters) {
  std::string name(kRecordPrefix);
  for (const Parameter& parameter : parameters) {
    for (const unsigned char c : parameter.type + ',')
      name += std::isalnum(c) != 0 ? std::string(1, static_cast<char>(c)) : fmt::format("_{:02x}", c);
  }
  return fmt::format("__kernel void {}(int kernmill_unused) {{}}\n", name);
}

std::optional<std::vector<Parameter>> recorded_parameters(std::string_view kernel_names) {
  const size_t start = kernel_names.find(kRecordPrefix);
  if (start == std::string_view::npos) return std::nullopt;
  std::string_view rest = kernel_names.substr(start + kRecordPrefix.size());
  rest = rest.substr(0, rest.find(';'));
  std::vector<Parameter> parameters;
  std::string type;
  for (size_t i = 0; i < rest.size(); ++i) {
    char c = rest[i];
    if (c == '_' && i + 2 < rest.size()) {
      unsigned char code = 0;
      std::from_chars(rest.data() + i + 1, rest.data() + i + 3, code, 16);
      c = static_cast<char>(code);
      i += 2;
    }
    if (c == ',') {
      parameters.push_back({.type = std::exchange(type, {})});
    } else {
      type += c;
    }
  }
  return parameters;
}

std::optional<std::vector<Parameter>> ptx_parameters(std::string_view binary, const std::string& kernel) {
  const std::string head = ".entry " + kernel + "(";
  const size_t start = binary.find(head);
  if (start == std::string_view::npos) return std::nullopt;
  std::vector<Parameter> parameters;
  for (const std::string& declaration : split_list(binary, start + head.size() - 1)) {
    parameters.push_back(ptx_parameter(declaration));
  }
  return parameters;
}

}  // namespace kernmill::runtime
