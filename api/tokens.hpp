#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/scopes.hpp"

namespace kernmill::api {

/// The contents of a token file. It keeps only digests, and none of its messages quotes the file.
class Tokens {
 public:
  /// Lines of `SCOPE,SCOPE TOKEN`; a word that starts with # begins a comment. Throws
  /// Error(invalid_request) with the line and the cause.
  static Tokens parse(std::string_view text);
  static Tokens read(const std::filesystem::path& file);

  /// Takes the same time whichever token it is, and however near it comes to one.
  std::optional<Scopes> find(std::string_view token) const;
  size_t size() const { return grants_.size(); }

 private:
  struct Grant {
    std::string digest;
    Scopes scopes;
  };

  void add(const std::string& line);

  std::vector<Grant> grants_;
};

}  // namespace kernmill::api
