#pragma once

// Names as people type them, and as error messages show them.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kernmill {

using Names = std::vector<std::string_view>;

std::string lower_case(std::string_view text);
bool is_identifier_character(char c);
/// A C identifier of at most kMaxNameLength characters.
bool is_identifier(std::string_view text);

/// In double quotes, with control characters escaped, and cut short if it is long.
std::string quote(std::string_view text);
/// For the name of a tensor, which in a graph may be any text.
inline std::string quote_unless_identifier(std::string_view name) {
  return is_identifier(name) ? std::string(name) : quote(name);
}

/// The known name that `name` is most likely a slip for, if any is close.
std::optional<std::string_view> nearest_name(std::string_view name, const Names& known);
/// `unknown field "strides"; did you mean "stride"?`, or all the known names if none is close.
std::string unknown_name(std::string_view kind, std::string_view name, const Names& known);
/// The same for a name that decides a result, such as a function's or a dtype's. One that looks like another
/// often means something else, as `relu6` and `conv3d` do, so only a plain slip of the keys gets a hint.
std::string unknown_term(std::string_view kind, std::string_view name, const Names& known);

}  // namespace kernmill
