#include "cache/keyring.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <system_error>

#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>

#include "core/error.hpp"

namespace kernmill::cache {
namespace {

using Key = std::shared_ptr<EVP_PKEY>;
using File = std::shared_ptr<BIO>;
using Context = std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)>;
using Signature = std::array<unsigned char, 64>;

[[noreturn]] void refuse(const std::filesystem::path& path, std::string_view why) {
  ERR_clear_error();
  throw Error(ErrorCode::invalid_request, fmt::format("the key file {} {}", path.string(), why));
}

File open_keys(const std::filesystem::path& path) {
  BIO* file = BIO_new_file(path.c_str(), "r");
  if (file == nullptr) refuse(path, "cannot be read: " + std::generic_category().message(errno));
  return {file, BIO_free};
}

bool is_ed25519(const Key& key) { return key && EVP_PKEY_id(key.get()) == EVP_PKEY_ED25519; }

Key read_private_key(const std::filesystem::path& path) {
  // Without this, OpenSSL would ask for a passphrase on a terminal that a daemon does not have.
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  Key key(PEM_read_bio_PrivateKey(open_keys(path).get(), nullptr, no_passphrase, nullptr), EVP_PKEY_free);
  if (!is_ed25519(key)) {
    refuse(path, "holds no unencrypted Ed25519 private key; `kernmill keygen` makes one");
  }
  return key;
}

/// The file's next key, which is null if it is not a public one. Nothing once no block can be read.
std::optional<Key> next_public_key(BIO* file) {
  char* name = nullptr;
  char* header = nullptr;
  unsigned char* bytes = nullptr;
  long size = 0;
  if (PEM_read_bio(file, &name, &header, &bytes, &size) != 1) return std::nullopt;
  const unsigned char* unread = bytes;
  Key key(d2i_PUBKEY(nullptr, &unread, size), EVP_PKEY_free);
  OPENSSL_free(name);
  OPENSSL_free(header);
  OPENSSL_free(bytes);
  return key;
}

std::vector<Key> read_public_keys(const std::filesystem::path& path) {
  const File file = open_keys(path);
  std::vector<Key> keys;
  while (auto key = next_public_key(file.get())) keys.push_back(std::move(*key));
  const bool read_to_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  if (keys.empty() || !read_to_end || !std::ranges::all_of(keys, is_ed25519)) {
    refuse(path, "must hold Ed25519 public keys and no others; `kernmill keygen` prints one");
  }
  ERR_clear_error();
  return keys;
}

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

bool has_signed(const Key& key, std::string_view statement, const std::string& digits) {
  Signature signature{};
  size_t size = 0;
  const Context context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  const bool valid =
      OPENSSL_hexstr2buf_ex(signature.data(), signature.size(), &size, digits.c_str(), '\0') == 1 &&
      EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, key.get()) == 1 &&
      EVP_DigestVerify(context.get(), signature.data(), size, bytes_of(statement), statement.size()) == 1;
  ERR_clear_error();
  return valid;
}

}  // namespace

Keyring::Keyring(const std::filesystem::path& signing_key, const std::filesystem::path& trusted_keys) {
  if (!signing_key.empty()) own_ = read_private_key(signing_key);
  if (trusted_keys.empty()) return;
  trusted_ = read_public_keys(trusted_keys);
  if (own_) trusted_.push_back(own_);
}

std::string Keyring::sign(std::string_view statement) const {
  if (!own_) return {};
  Signature signature{};
  size_t size = signature.size();
  const Context context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, own_.get()) != 1 ||
      EVP_DigestSign(context.get(), signature.data(), &size, bytes_of(statement), statement.size()) != 1) {
    throw Error(ErrorCode::unavailable, "OpenSSL cannot sign with the signing key");
  }
  return fmt::format("{:02x}", fmt::join(signature, ""));
}

bool Keyring::accepts(std::string_view statement, const std::string& signature) const {
  const auto signed_it = [&](const Key& key) { return has_signed(key, statement, signature); };
  return trusted_.empty() || std::ranges::any_of(trusted_, signed_it);
}

}  // namespace kernmill::cache
