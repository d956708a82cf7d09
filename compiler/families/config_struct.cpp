#include "compiler/families/config_struct.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

namespace kernmill::compiler {

std::string InlineFunction::code(std::string_view prefix) const {
  return fmt::format("INLINE {} {}{}({}) {{ return {}; }}\n", result, prefix, name, parameters, value);
}

ConfigStruct& ConfigStruct::nested(std::string_view name) {
  const auto found = std::ranges::find(nested_, name, &ConfigStruct::name_);
  return found != nested_.end() ? *found : nested_.emplace_back(name);
}

void ConfigStruct::add_type(std::string_view name, std::string_view type) {
  members_.push_back(fmt::format("using {} = {};\n", name, type));
}

void ConfigStruct::add_bool(std::string_view name, bool value) {
  members_.push_back(fmt::format("static constexpr bool {} = {};\n", name, value));
}

void ConfigStruct::add_int(std::string_view name, int64_t value) {
  members_.push_back(fmt::format("static constexpr int {} = {};\n", name, value));
}

void ConfigStruct::add_index(std::string_view name, int64_t value) {
  members_.push_back(fmt::format("static constexpr index_t {} = {};\n", name, value));
}

void ConfigStruct::add_size(std::string_view name, std::string code) {
  add_function({"index_t", std::string(name), "Args args", std::move(code)});
}

void ConfigStruct::add_function(const InlineFunction& function) {
  members_.push_back("static " + function.code());
}

std::string ConfigStruct::code(std::string_view indent) const {
  const std::string deeper = fmt::format("{}  ", indent);
  std::string text = fmt::format("{}struct {} {{\n", indent, name_);
  for (const std::string& member : members_) text += deeper + member;
  for (const ConfigStruct& part : nested_) text += part.code(deeper);
  return text + fmt::format("{}}};\n", indent);
}

}  // namespace kernmill::compiler
