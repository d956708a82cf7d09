#pragma once

#include <openssl/pem.h>

#include "tests/cache/samples.hpp"

namespace kernmill::cache {

/// A new Ed25519 key, as the two files that a Keyring reads.
struct TestKey {
  TestKey() {
    const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
        EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"), EVP_PKEY_free);
    using File = std::unique_ptr<BIO, decltype(&BIO_free)>;
    PEM_write_bio_PrivateKey(File(BIO_new_file(secret.c_str(), "w"), BIO_free).get(), key.get(), nullptr,
                             nullptr, 0, nullptr, nullptr);
    PEM_write_bio_PUBKEY(File(BIO_new_file(known.c_str(), "w"), BIO_free).get(), key.get());
  }

  TemporaryFolder folder;
  std::filesystem::path secret = folder.path() / "secret.pem";
  std::filesystem::path known = folder.path() / "public.pem";
};

}  // namespace kernmill::cache
