#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct evp_pkey_st;

namespace kernmill::cache {

/// The Ed25519 key that this machine signs with, and those whose signatures it accepts. Immutable.
/// Signatures are 128 hexadecimal digits.
class Keyring {
 public:
  /// Signs nothing, and accepts anything.
  Keyring() = default;
  /// Both are PEM files, and either may be left empty. A machine trusts its own key too. Throws
  /// Error(invalid_request).
  Keyring(const std::filesystem::path& signing_key, const std::filesystem::path& trusted_keys);

  bool can_sign() const { return own_ != nullptr; }
  /// Empty if there is no signing key.
  std::string sign(std::string_view statement) const;
  /// Whether a trusted key signed this, or no keys are set to be trusted.
  bool accepts(std::string_view statement, const std::string& signature) const;

 private:
  using Key = std::shared_ptr<evp_pkey_st>;

  Key own_;
  std::vector<Key> trusted_;
};

}  // namespace kernmill::cache
