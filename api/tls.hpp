#pragma once

#include <filesystem>
#include <memory>
#include <mutex>

#include <openssl/types.h>

namespace kernmill::api {

/// The server's certificate and key, for TLS 1.2 and later. Thread-safe.
class Tls {
 public:
  /// Both are PEM files, and the first may hold a chain. Throws Error(invalid_request).
  Tls(std::filesystem::path certificate, std::filesystem::path key);

  /// Reads the files again, for the connections to come. If they are broken, the old pair stays and the log
  /// says why.
  void reload();
  /// The state of a new connection, which the caller owns.
  SSL* new_session() const;

 private:
  std::shared_ptr<SSL_CTX> load() const;

  std::filesystem::path certificate_;
  std::filesystem::path key_;
  mutable std::mutex mutex_;
  std::shared_ptr<SSL_CTX> context_;
};

}  // namespace kernmill::api
