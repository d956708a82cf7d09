#pragma once

#include <memory>
#include <string_view>

namespace kernmill::api {

class LocalCaller;

/// What a route, or a request within it, needs of its caller.
enum class Scope {
  none,     ///< Not even a token.
  read,     ///< Any token. It covers hits.
  compile,  ///< Cause a miss or a tune.
  custom,   ///< The same for a user's kernel, which is code that this machine runs.
  publish,  ///< Send entries, and lend devices.
  admin,    ///< Everything.
};

/// What a caller may do. By default, only what needs no token.
class Scopes {
 public:
  /// Reads "compile,custom". Throws Error(invalid_request), which never repeats the text: it may be a token
  /// in the wrong place.
  static Scopes parse(std::string_view list);

  /// These scopes for a caller without a token, who keeps those past `compile` only as the daemon's user or
  /// root. Linux is asked who it is when that first matters.
  Scopes held_by(std::shared_ptr<const LocalCaller> caller) const;

  bool has(Scope scope) const { return lists(scope) && (scope <= Scope::compile || sees_custom_kernels()); }
  /// Whether users' kernels may be shown to the caller: their source, plans, binaries and compilers' logs.
  bool sees_custom_kernels() const;
  /// Whether those two can answer without asking Linux.
  bool is_settled() const;
  /// Whether the caller would have the scope as the daemon's user.
  bool lists(Scope scope) const { return (bits_ & (bit(scope) | bit(Scope::admin))) != 0; }

 private:
  static constexpr unsigned bit(Scope scope) { return 1U << static_cast<unsigned>(scope); }

  unsigned bits_ = bit(Scope::none);
  std::shared_ptr<const LocalCaller> caller_;  ///< Null for a token's scopes.
};

std::string_view to_string(Scope scope);

}  // namespace kernmill::api
