#include "api/tokens.hpp"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>

#include <fmt/format.h>
#include <openssl/crypto.h>

#include "core/digest.hpp"
#include "core/encoding.hpp"
#include "core/error.hpp"

namespace kernmill::api {
namespace {

constexpr size_t kMaxFileBytes = size_t{1} << 20;

[[noreturn]] void refuse(const std::string& why) { throw Error(ErrorCode::invalid_request, why); }

}  // namespace

Tokens Tokens::parse(std::string_view text) {
  Tokens tokens;
  std::istringstream lines(plain_text(text));
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    try {
      tokens.add(line);
    } catch (const Error& error) {
      refuse(fmt::format("line {}: {}", number, error.what()));
    }
  }
  return tokens;
}

Tokens Tokens::read(const std::filesystem::path& file) {
  try {
    std::ifstream stream(file, std::ios::binary);
    std::string text(kMaxFileBytes + 1, '\0');
    if (stream) stream.read(text.data(), std::ssize(text));
    if (stream) refuse(fmt::format("it has more than {} bytes", kMaxFileBytes));
    if (!stream.eof()) refuse(std::generic_category().message(errno));
    text.resize(stream.gcount());
    return parse(text);
  } catch (const Error& error) {
    refuse(fmt::format("cannot use the token file {}: {}", file.string(), error.what()));
  }
}

void Tokens::add(const std::string& line) {
  std::vector<std::string> words;
  std::istringstream stream(line);
  for (std::string word; stream >> word && !word.starts_with('#');) {
    if (!words.empty() && words.back().ends_with(',')) {
      words.back() += word;
    } else {
      words.push_back(word);
    }
  }
  if (words.empty()) return;
  if (words.size() != 2) refuse("expected the scopes and then the token, such as `compile,custom 9f2c41d7`");
  const Scopes scopes = Scopes::parse(words[0]);
  const std::string& token = words[1];
  if (!std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; })) {
    refuse("a token must be printable ASCII");
  }
  if (find(token)) refuse("this token is on an earlier line too");
  grants_.push_back({sha256(token), scopes});
}

std::optional<Scopes> Tokens::find(std::string_view token) const {
  const std::string digest = sha256(token);
  std::optional<Scopes> found;
  for (const Grant& grant : grants_) {
    if (CRYPTO_memcmp(grant.digest.data(), digest.data(), digest.size()) == 0) found = grant.scopes;
  }
  return found;
}

}  // namespace kernmill::api
