#include "api/tls.hpp"

#include <system_error>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "core/error.hpp"
#include "log/log.hpp"

namespace kernmill::api {
namespace {

[[noreturn]] void refuse(std::string_view kind, const std::filesystem::path& file, std::string_view wanted) {
  const unsigned long code = ERR_get_error();
  ERR_clear_error();
  const char* reason = ERR_reason_error_string(code);
  const std::string why = ERR_SYSTEM_ERROR(code)
                              ? std::generic_category().message(ERR_GET_REASON(code))
                              : fmt::format("{}; it must be {}", reason ? reason : "unreadable", wanted);
  throw Error(ErrorCode::invalid_request,
              fmt::format("cannot use the TLS {} {}: {}", kind, file.string(), why));
}

}  // namespace

Tls::Tls(std::filesystem::path certificate, std::filesystem::path key)
    : certificate_(std::move(certificate)), key_(std::move(key)), context_(load()) {}

std::shared_ptr<SSL_CTX> Tls::load() const {
  if (certificate_.empty() || key_.empty()) {
    throw Error(ErrorCode::invalid_request, "TLS needs both --tls-certificate and --tls-key");
  }
  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (!context) throw std::bad_alloc();
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  // OpenSSL would ask for a passphrase at the terminal, and a daemon has none.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });
  if (SSL_CTX_use_certificate_chain_file(context.get(), certificate_.c_str()) != 1) {
    refuse("certificate", certificate_, "a PEM file that starts with the server's certificate");
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), key_.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    refuse("key", key_, "the certificate's private key, in PEM and with no passphrase");
  }
  return context;
}

void Tls::reload() {
  try {
    auto context = load();
    const std::scoped_lock lock(mutex_);
    context_ = std::move(context);
    log::info("read {} again", certificate_.string());
  } catch (const Error& error) {
    log::error("{}; the certificate stays as it was", error.what());
  }
}

SSL* Tls::new_session() const {
  const std::scoped_lock lock(mutex_);
  SSL* session = SSL_new(context_.get());
  if (!session) throw std::bad_alloc();
  return session;
}

}  // namespace kernmill::api
