#include "api/scopes.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <sstream>

#include <fmt/format.h>

#include "api/local_caller.hpp"
#include "core/error.hpp"
#include "core/parse/names.hpp"

namespace kernmill::api {
namespace {

/// In the order of Scope.
constexpr std::array<std::string_view, 6> kScopeNames{"none",   "read",    "compile",
                                                      "custom", "publish", "admin"};

}  // namespace

std::string_view to_string(Scope scope) { return kScopeNames.at(static_cast<size_t>(scope)); }

Scopes Scopes::parse(std::string_view list) {
  Scopes scopes;
  scopes.bits_ |= bit(Scope::read);
  const std::span names = std::span(kScopeNames).subspan(1);
  std::istringstream words(lower_case(list) + ',');
  for (std::string word; std::getline(words, word, ',');) {
    const auto found = std::ranges::find(names, word);
    if (found == names.end()) {
      throw Error(ErrorCode::invalid_request,
                  fmt::format("a scope must be one of {}", fmt::join(names, ", ")));
    }
    scopes.bits_ |= bit(static_cast<Scope>(found - names.begin() + 1));
  }
  return scopes;
}

Scopes Scopes::held_by(std::shared_ptr<const LocalCaller> caller) const {
  if (caller) caller->note_addresses();
  Scopes held = *this;
  held.caller_ = std::move(caller);
  return held;
}

bool Scopes::sees_custom_kernels() const { return !caller_ || caller_->is_privileged(); }
bool Scopes::is_settled() const { return !caller_ || caller_->is_known(); }

}  // namespace kernmill::api
